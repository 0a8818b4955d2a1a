"""Pages and plots, from records alone."""
