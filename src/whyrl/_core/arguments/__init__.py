"""From the arguments of the public functions to checked settings."""
