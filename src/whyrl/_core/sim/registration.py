"""Importing this registers whyrl's own environments with Gymnasium."""

import gymnasium as gym

gym.register("whyrl/CliffWorld-v0", "whyrl._core.sim.cliffworld:CliffWorld", max_episode_steps=100)
gym.register("whyrl/Game-v0", "whyrl._core.loading.games:make_game", order_enforce=False, disable_env_checker=True)
