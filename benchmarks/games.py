"""The catalog's games: each agent's strength, `explain` with its defaults, and two checks against known answers.

python benchmarks/games.py [strength] [explain] [tree]
"""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import WORDS, measured, zoo
from explain_cost import run
from scipy.stats import spearmanr

import whyrl

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from game_tree import exact_effects
from pong_ball import ball_speeds

OUT = Path(__file__).parents[1] / "out/games"
EPISODES = 200
BOARDS = ("tic-tac-toe", "connect-four", "breakthrough")
HUMANOIDS = ("you-shall-not-pass", "kick-and-defend")
AGAINST_RANDOM = (*BOARDS, *(f"{name}-weak" for name in BOARDS), "doudizhu")
AGENTS = (*AGAINST_RANDOM, "smax", *HUMANOIDS, "kick-and-defend-v2", "kick-and-defend-v3", "pong", "pong-weak")


def assets(name):
    return zoo("").parent / "competition" if name.startswith(HUMANOIDS) else None


def strength(name):
    def shares(task):
        returns = np.array([episode.return_ for episode in whyrl.check(task, episodes=EPISODES).episodes])
        won = returns > (1.5 if name == "smax" else 0)  # SMAX also pays up to 1 for damage.
        return {"won": won.mean(), "drawn": np.mean(returns == 0) if name.startswith(BOARDS) else 0}

    against_random = shares(whyrl.load(name, opponent="random")) if name in AGAINST_RANDOM else None
    return shares(whyrl.load(name, assets=assets(name))) | {"against_random": against_random}


def random_landlord():
    env, rng, won = gym.make("whyrl/Game-v0", game="doudizhu", opponent="random"), np.random.default_rng(0), 0
    for seed in range(EPISODES):
        env.reset(seed=seed)
        while not (outcome := env.step(rng.integers(env.action_masks().sum())))[2]:
            pass
        won += outcome[1]
    return won / EPISODES


def ball():
    """Importance by the ball's direction, in the episodes that `explain pong` has explained."""
    episodes = whyrl.read(OUT / "pong").episodes
    by_episode = [[e.importance[np.sign(ball_speeds(e)) == way] for way in (1, -1)] for e in episodes]
    coming, leaving = map(np.concatenate, zip(*by_episode, strict=True))
    return {
        "approaching": coming.mean(),
        "leaving": leaving.mean(),
        "episodes_higher": sum(int(a.mean() > b.mean()) for a, b in by_episode),
        "episodes": len(episodes),
    }


def explained(name):
    arguments = [name, *(["--assets", str(assets(name))] if assets(name) else [])]
    return measured("games", f"explain/{name}", partial(run, arguments, OUT / name, None))


def tree(name, seed):
    """Every game opens in the same position, so that one is a third of the steps."""
    task = whyrl.load(name, opponent="random")
    episodes = whyrl.explain(task, episodes=20, seed=seed, budget=300_000).episodes
    exact, found = exact_effects(task, episodes), np.concatenate([episode.importance for episode in episodes])
    _, firsts = np.unique(np.concatenate([episode.observations for episode in episodes]), axis=0, return_index=True)
    return {
        "by_position": spearmanr(found[firsts], exact[firsts]).statistic,
        "by_step": spearmanr(found, exact).statistic,
        "largest_miss": np.abs(found - exact).max(),
    }


if __name__ == "__main__":
    wanted = WORDS or ["strength", "explain", "tree"]
    names = [word for word in wanted if word in AGENTS] or AGENTS
    for name in names if "strength" in wanted else ():
        measured("games", f"strength/{name}", partial(strength, name))
        if name == "doudizhu":
            measured("games", "random landlord", random_landlord)
    for name in names if "explain" in wanted else ():
        if not name.endswith(("-weak", "-v2", "-v3")):
            explained(name)
        if name == "pong":
            measured("games", "ball", ball)
    for seed in (0, 1000, 2000) if "tree" in wanted else ():
        measured("games", f"tree/tic-tac-toe/{seed}", partial(tree, "tic-tac-toe", seed))
