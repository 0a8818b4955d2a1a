"""Policies: a batch of observations and memory in, actions out."""
