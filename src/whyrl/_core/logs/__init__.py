"""Recorded episodes: reading them, replaying them, and holding them against the simulator and the agent."""
