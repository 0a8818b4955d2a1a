"""Arguments in, calls out."""
