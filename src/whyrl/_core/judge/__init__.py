"""Tests of an explainer against the simulator."""
