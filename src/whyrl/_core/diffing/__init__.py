"""Two agents in one environment: what changed, where, and which disagreement decided it."""
