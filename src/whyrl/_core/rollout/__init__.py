"""Plays episodes and branches under an intervention."""
