"""Private. Only the names in `whyrl.__all__` are kept stable."""
