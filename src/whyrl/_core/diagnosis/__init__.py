"""Why episodes failed, and what would have saved them."""
