"""Many lanes of one environment, with exact save and restore."""
