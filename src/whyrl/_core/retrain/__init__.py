"""Repair, guided by an explainer."""
