"""Records episodes as a user's script would, with an operator who steps in."""

import warnings

import gymnasium as gym
import numpy as np

LIMIT = 100
PUSH = dict.fromkeys(range(40, 60), 1)  # It topples the pole.


def cartpole(**arguments):
    env = gym.make("CartPole-v1", max_episode_steps=LIMIT, **arguments)
    env.unwrapped.metadata = {}  # Frames take longer than all the rest.
    return env


def balancer(seen):
    return int(seen[2] + 0.5 * seen[3] + 0.01 * seen[0] + 0.1 * seen[1] > 0)


def record(env, agent, seed, operator=None, options=None):
    """`operator` holds an action for some steps, or a function of the agent's. Also gives the steps that it changed."""
    seen, _ = env.reset(seed=seed, options=options)
    log = {"observations": [seen], "actions": [], "rewards": [], "terminations": [], "truncations": []}
    changed = []
    while not any(log["terminations"][-1:] + log["truncations"][-1:]):
        own = agent(seen)
        action = (operator or {}).get(step := len(log["actions"]), own)
        action = action(own) if callable(action) else action
        changed += [] if np.array_equal(action, own) else [step]
        seen, reward, terminated, truncated, _ = env.step(action)
        for values, value in zip(log.values(), (seen, action, reward, terminated, truncated), strict=True):
            values.append(value)
    return {name: np.array(values) for name, values in log.items()}, changed


def saved(folder, log, **changes):
    """A change to None leaves that array out."""
    np.savez(path := folder / "log.npz", **{name: own for name, own in (log | changes).items() if own is not None})
    return path


def dataset(folder, monkeypatch, env, agent, episodes, data_format="hdf5"):
    """`episodes` holds the arguments of `record` after the agent. Gives the dataset's folder and their results."""
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collector = minari.DataCollector(env, data_format=data_format)
        recorded = [record(collector, agent, *arguments) for arguments in episodes]
        collector.create_dataset("ops/incident-v0")
    return folder / "ops/incident-v0", recorded


def rescued_by_hand(env, agent, actions, failure, options=None):
    """The return of the log's actions up to the rescue, then the rescue's, and then the agent's."""
    given = [*actions[: failure.rescue.step], *failure.rescue.actions.astype(env.action_space.dtype)]
    return record(env, agent, failure.seed, dict(enumerate(given)), options)[0]["rewards"].sum()
