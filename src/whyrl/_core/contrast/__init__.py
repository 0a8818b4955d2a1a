"""Why: the difference between two actions, by reward part."""
