"""Finds the worst action at the states that an attack strikes, by trying candidates in the simulator."""

import numpy as np

from whyrl._core.judge.attack import Attacker, Strike
from whyrl._core.networks import Scorer, regress
from whyrl._core.records import EffectSettings
from whyrl._core.rollout.interventions import StepBatch
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.trials import try_each, usual_choices
from whyrl._core.rollout.worker import Measure
from whyrl._core.schedule import phases
from whyrl._core.seeds import generator, private_episode_seeds

_CANDIDATES = 8
_MOST_STATES = 3000


def worst_strike(manager: RolloutManager, attacker: Attacker, share: float, settings: EffectSettings) -> Strike | None:
    """A network learns each candidate's return, for use online. None if the budget is too small."""
    task = manager.task
    budget = manager.budget
    actions = task.actions.extremes(_CANDIDATES)
    steps = usual_choices(manager, actions) * manager.typical_branch_steps(settings.horizon)
    states = int(min(_MOST_STATES, manager.world.most_states / 3, budget.share(phases.WORST_ACTION_ROLLOUTS) / steps))
    seeds = private_episode_seeds(
        manager.seed,
        "worst action",
        manager.episodes_within(budget.share(phases.WORST_ACTION_EPISODES), high=max(states, 1)),
    )
    saved = 3 * states / (len(seeds) * manager.typical_length * max(share, 0.01))
    attack = attacker.attacking(seeds, np.full(len(seeds), max(share, 0.01)), attacker.perturb)
    episodes = manager.play(
        seeds,
        "worst action",
        attack,
        save=lambda batch: batch.overridden & (batch.coin("save") < saved),
        observations=False,
    )
    snapshots = [snapshot for episode in episodes for snapshot in episode.snapshots]
    snapshots = [snapshots[i] for i in generator(manager.seed, "worst action").permutation(len(snapshots))[:states]]
    returns = try_each(
        manager, snapshots, actions, settings.span, Measure(settings.horizon, settings.gamma), "worst action"
    )
    if not (reached := np.isfinite(returns).any(axis=1)).any():
        return None
    seen = np.concatenate([snapshot.observation for snapshot in snapshots])[reached]
    advantages = returns[reached] - np.nanmean(returns[reached], axis=1, keepdims=True)
    # Only the order of the candidates matters, so states with large stakes must not drown out the others.
    targets = advantages / (np.nanstd(advantages, axis=1, keepdims=True) + 0.1 * np.nanstd(advantages) + 1e-12)
    model = Scorer(task.layout, len(actions))
    model.standardize_to(seen)
    regress(
        model, seen, targets.squeeze(1) if len(actions) == 1 else targets, updates=int(np.clip(len(seen), 200, 1000))
    )

    def strike(batch: StepBatch, where: np.ndarray) -> None:
        if where.any():
            predicted = model.predict(batch.observations[where]).reshape(-1, len(actions))
            masks = [None] * len(predicted) if batch.legal is None else batch.legal[where]
            allowed = task.actions.allowed_among(actions, masks)
            chosen = actions[np.where(allowed, predicted, np.inf).argmin(axis=1)]
            none_legal = ~allowed.any(axis=1)
            chosen[none_legal] = batch.actions[where][none_legal]
            batch.replace(where, chosen)

    return strike
