"""The ball's motion in a round of the catalog's Pong, read from the console's memory."""

import gymnasium as gym
import numpy as np

BALL_X = 49


def ball_speeds(episode):
    """Positive towards the agent's paddle, which is on the right. Zero while the ball is not in play."""
    env = gym.make("whyrl/Game-v0", game="pong")
    env.reset(seed=episode.seed)
    places = [env.unwrapped.ale.getRAM()[BALL_X]]
    for action in episode.actions:
        env.step(action)
        places.append(env.unwrapped.ale.getRAM()[BALL_X])
    speeds = np.diff(np.array(places, int))
    return np.where(np.abs(speeds) < 20, speeds, 0)
