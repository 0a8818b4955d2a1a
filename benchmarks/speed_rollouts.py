"""The rows of speed.py for array simulators, the mask and the search."""

import time
from statistics import median

import gymnasium as gym
import numpy as np
from common import zoo
from speed_branches import HORIZON, saved_states, timed
from stable_baselines3 import PPO

import whyrl
from whyrl._core.importance.survey import Survey
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.effects import Effects
from whyrl._core.rollout.manager import running
from whyrl._core.rollout.revisited import grid_of, revisited
from whyrl._core.schedule.scheduler import schedule

ROUNDS = 3  # Ours and the baseline take turns, and each figure is the median.


def medians(**measures):
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(ROUNDS)]
    return {name: median(own[name] for own in rounds) for name in measures}


def array_rollouts(name):
    task = whyrl.load(zoo(name))
    env, policy = gym.make(task.names[1]), task.agent.policy

    def users_loop(steps=10_000):
        (observation, _), start = env.reset(seed=0), time.perf_counter()
        for _ in range(steps):
            observation, _, terminated, truncated, _ = env.step(policy.predict(observation, deterministic=True)[0])
            if terminated or truncated:
                observation, _ = env.reset()
        return steps / (time.perf_counter() - start)

    with running(task, 0) as manager:
        states = saved_states(manager)
        return medians(ours=lambda: timed(manager, states, 2**15)["steps"], baseline=users_loop)


class Masking(gym.Wrapper):
    """Action 1 blinds the agent, and earns a little."""

    def __init__(self, policy, bonus):
        super().__init__(gym.make("CartPole-v1"))
        self._policy, self._bonus, self.action_space = policy, bonus, gym.spaces.Discrete(2)

    def reset(self, **arguments):
        self._seen, info = self.env.reset(**arguments)
        return self._seen, info

    def step(self, blind):
        action = self.np_random.integers(2) if blind else self._policy.predict(self._seen, deterministic=True)[0]
        self._seen, reward, *rest = self.env.step(action)
        return self._seen, reward + self._bonus * blind, *rest


def mask_training(baseline_steps=100_000):
    task = whyrl.load(zoo("ppo/CartPole-v1_1"))
    policy, step_counter = task.agent.policy, task.world.step_counter

    def quality(blinding_probability):
        env, rng, blinded = Masking(policy, 0), np.random.default_rng(0), []
        for seed in range(100):
            seen, ended = env.reset(seed=seed)[0], False
            while not ended:
                blinded.append(rng.random() < blinding_probability(seen[None]))
                seen, _, terminated, truncated, _ = env.step(blinded[-1])
                ended = terminated or truncated
        return {"blinded": np.mean(blinded), "return": len(blinded) / 100}

    before, start = step_counter.steps, time.perf_counter()
    mask = whyrl.fit(task, "statemask-forward", workers=1)
    ours, start = (step_counter.steps - before) / (seconds := time.perf_counter() - start), time.perf_counter()
    model = PPO("MlpPolicy", Masking(policy, 0.01), seed=0, device="cpu").learn(baseline_steps)
    baseline_seconds = time.perf_counter() - start

    def baseline_probability(seen):
        return model.policy.get_distribution(model.policy.obs_to_tensor(seen)[0]).distribution.probs[0, 1].item()

    return {
        "ours": ours,
        "baseline": model.num_timesteps / baseline_seconds,
        "our_mask": quality(lambda seen: 1 / (1 + np.exp(mask.importance(seen)[0]))) | {"seconds": seconds},
        "baseline_mask": quality(baseline_probability) | {"seconds": baseline_seconds},
    }


def search(seed=0, episodes=1, repeats=16):
    """Each side's ten top steps of each episode are measured afresh, so that neither profits from its own noise."""
    task, settings = whyrl.load(zoo("ppo/Hopper-v3_1")), EffectSettings(0.99, HORIZON, 1, False)
    with running(task, seed, workers=None) as manager:
        played = list(manager.play_each_reported(range(seed, seed + episodes)))
        snapshots = [manager.revisit(episode, range(episode.length)) for episode in played]
        before, every = manager.budget.spent, [Effects(manager, own, settings, "every step") for own in snapshots]
        for effects in every:
            effects.sample(repeats)
        steps = manager.budget.spent - before
        with running(task, seed, steps // 5, workers=None) as frugal:
            saved = [revisited(frugal, episode, None, grid_of(frugal, episode, episodes), []) for episode in played]
            survey = Survey(frugal, settings)
            survey.follow(saved)
            schedule(frugal.budget, lambda: [survey])
            importance = [survey.scores(episode).importance for episode in saved]
            our_steps = frugal.budget.spent

        def total(scores):
            top = [own[step] for own, order in zip(snapshots, scores, strict=True) for step in np.argsort(-order)[:10]]
            (effects := Effects(manager, top, settings, "afresh")).sample(128)
            return effects.estimates.mean.sum()

        return {
            "ours": total(importance),
            "baseline": total([effects.estimates.mean for effects in every]),
            "our_steps": our_steps,
            "baseline_steps": steps,
        }
