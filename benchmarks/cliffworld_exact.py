"""CliffWorld solved by minimax value iteration, for several vertical thrusts. v1's thrust was chosen from this table.

python benchmarks/cliffworld_exact.py

A state is a position and the drift that its velocity adds to the next step, on a lattice. The two axes move
independently, and on the lattice a force is a shift of the step. So the adversary's answer is a minimum filter, and
the agent's choice a maximum filter.
"""

import itertools
from functools import partial

import numpy as np
from common import OUT, measured
from scipy.ndimage import maximum_filter, minimum_filter

import whyrl
from whyrl._core.sim import cliffworld as world

GAMMA, ALPHA = 0.97, 0.1  # As `train` has them here.
THRUSTS = (16, 48)
_RETAINED = 1 - world.DRAG * world.TIME_STEP  # Of the velocity, after a step.
_CONVERGED = 1e-3
_EPISODES = 20


class Axis:
    def __init__(self, length: float, thrust: float, cells_of_a_push: int) -> None:
        push = thrust * world.TIME_STEP**2
        self.cell, self.push = push / cells_of_a_push, cells_of_a_push
        self.positions = np.arange(int(length / self.cell + 1e-6) + 1) * self.cell
        self.most_step = round(min(push / (1 - _RETAINED), world.TOP_SPEED * world.TIME_STEP) / self.cell)
        self.most_drift = round(_RETAINED * self.most_step)
        self.drifts = 2 * self.most_drift + 1
        # Where each step from each position leads. Steps beyond the top speed are there to be clipped.
        reach = self.most_drift + self.push
        steps = np.arange(-reach, reach + 1).clip(-self.most_step, self.most_step)
        free = np.arange(len(self.positions))[:, None] + steps
        arrival = free.clip(0, len(self.positions) - 1)
        drift = np.rint(_RETAINED * steps).astype(int) * (arrival == free)
        self.successors = arrival * self.drifts + drift + self.most_drift

    def states(self, positions: np.ndarray, velocities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest on the lattice."""
        drifts = np.rint(_RETAINED * world.TIME_STEP * velocities / self.cell).clip(-self.most_drift, self.most_drift)
        cells = np.rint(positions / self.cell).clip(0, len(self.positions) - 1)
        return cells.astype(int), drifts.astype(int) + self.most_drift


class Solution:
    def __init__(self, thrust: int, alpha: float) -> None:
        self.thrust, self.alpha = thrust, alpha
        # Each axis has cells so fine that the adversary's share is a whole number of them.
        self.axes = Axis(world.WIDTH, world.HORIZONTAL_THRUST, 10), Axis(world.HEIGHT, thrust, 10 * (thrust // 16))
        path = OUT / "cliffworld_exact" / f"{thrust}-{alpha}.npy"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, self._solve())
        self.values = np.load(path)  # By x, its drift, y, and its drift.

    def _solve(self) -> np.ndarray:
        x, y = self.axes
        places = np.array(np.meshgrid(x.positions, y.positions, indexing="ij")).round(9)
        rewards = sum(world.reward_parts(places).values()).astype(np.float32)[:, None, :, None]
        discounts = (GAMMA * ~world.ended(places)).astype(np.float32)[:, None, :, None]
        answer, choice = (
            [size for axis in self.axes for size in (1, 2 * round(share * axis.push) + 1)]
            for share in (self.alpha, 1 - self.alpha)
        )
        values = np.zeros((len(x.positions), x.drifts, len(y.positions), y.drifts), np.float32)
        while True:
            arriving = (rewards + discounts * values).reshape(len(x.positions) * x.drifts, -1)
            by_step = arriving.take(y.successors, axis=1).take(x.successors, axis=0)
            best = maximum_filter(minimum_filter(by_step, answer), choice)[:, x.push : -x.push, :, y.push : -y.push]
            if np.abs(best - values).max() < _CONVERGED:
                return best
            values = best

    def value(self, states: np.ndarray) -> np.ndarray:
        """`states` are `[x, y, vx, vy]` down the first axis."""
        x, y = (axis.states(states[i], states[2 + i]) for i, axis in enumerate(self.axes))
        return self.values[(*x, *y)]

    def act(self, observation: np.ndarray) -> np.ndarray:
        """The best action against the corners of the adversary's box, by one step of the real dynamics."""
        actions = np.array(list(itertools.product(np.linspace(-1, 1, 11), np.linspace(-1, 1, 121))))
        corners = np.array(list(itertools.product((-1, 1), repeat=2)))
        executed = ((1 - self.alpha) * actions[:, None] + self.alpha * corners).reshape(-1, 2)
        after = world.advance(np.repeat(observation[:, None], len(executed), axis=1), executed.T, 1, 1, self.thrust)
        returns = sum(world.reward_parts(after).values()) + GAMMA * ~world.ended(after) * self.value(after)
        return actions[returns.reshape(len(actions), -1).min(axis=1).argmax()].astype(np.float32)


def clearance(episodes) -> float:
    """The mean height above the first cliff."""
    paths = [episode.observations for episode in episodes]
    heights = [path[(path[:, 0] >= world.CLIFF_FROM) & (path[:, 0] < world.GOAL_FROM), 1] for path in paths]
    return float(np.mean([own.mean() for own in heights if len(own)] or [np.nan]) - world.EDGE)


def figures(task, episodes: int, sweep_episodes: int) -> dict[str, float]:
    played = whyrl.check(task, episodes=episodes).episodes
    cells = whyrl.sweep(task, episodes=sweep_episodes, action_noise=[], observation_noise=[], delay=[], workers=1).grid
    return {
        "goal": float(np.mean([episode.terminated and episode.rewards[-1] > 0 for episode in played])),
        "return": float(np.mean([episode.return_ for episode in played])),
        "clearance": clearance(played),
        "sweep": float(np.mean([cell.mean for cell in cells])),
    }


def solved(thrust: int, alpha: float) -> dict[str, float]:
    solution = Solution(thrust, alpha)
    task = whyrl.load(solution.act, "whyrl/CliffWorld-v0", env_kwargs={"vertical_thrust": thrust})
    return figures(task, _EPISODES, 2) | {"value": float(solution.value(np.array([*world.START, 0, 0])))}


if __name__ == "__main__":
    for thrust, alpha in itertools.product(THRUSTS, (0.0, ALPHA)):
        measured("cliffworld_exact", f"{thrust}/{alpha:g}", partial(solved, thrust, alpha))
