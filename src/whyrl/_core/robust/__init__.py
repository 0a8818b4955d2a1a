"""Action-robust training and its critics."""
