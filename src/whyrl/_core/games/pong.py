"""One round of Atari's Pong, with sticky actions: reward 1 for winning it and 0 for losing it."""

from typing import Any

import gymnasium as gym

from whyrl._core.errors import import_extra
from whyrl._core.sim.engines.atari import import_emulator
from whyrl._core.sim.traits import Traits

LONGEST_ROUND = 500
_MOST_NOOPS = 7  # Of four frames each, so the ball has not been served yet.


class OneRound(gym.Wrapper):
    traits = Traits(decided_within=LONGEST_ROUND, stakes=(0, 1))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed)
        # The first ball goes to the opponent and later ones to the last loser, so half the episodes skip a round.
        skipping = self.np_random.random() < 0.5
        while skipping:
            observation, reward, _, _, info = self.env.step(self.np_random.integers(6))
            skipping = reward == 0
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, float(reward == 1), reward != 0, truncated, info


def make_pong(render_mode: str | None = None) -> gym.Env:
    ale_py = import_emulator()
    import_extra("cv2", "atari")
    # Pong does not flicker, so the emulator may skip frames itself, which is quicker.
    game = ale_py.AtariEnv("pong", obs_type="grayscale", frameskip=4, render_mode=render_mode)
    screens = gym.wrappers.AtariPreprocessing(game, noop_max=_MOST_NOOPS, frame_skip=1)
    return gym.wrappers.TimeLimit(gym.wrappers.FrameStackObservation(OneRound(screens), 4), LONGEST_ROUND)
