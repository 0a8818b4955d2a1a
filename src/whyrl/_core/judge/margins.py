"""Safety margins (Grushin et al., 2024): from a score, how many random actions the agent can afford."""

from dataclasses import replace

import numpy as np
from scipy.special import betaincinv

from whyrl._core.importance.explainer import Explainer
from whyrl._core.records import EffectSettings, Margins
from whyrl._core.rollout.effects import Effects, sample_steps
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import generator
from whyrl._core.stats import return_scale

CONFIDENCE = 0.95
_RUNS = (1, 2, 4, 8, 16, 32)
_TOLERANCE = 0.05  # Of the return's scale.
_STATES_PER_BIN = (60, 300)  # Fewer than 59 could not prove 95%, even without one violation.
_MOST_BINS = 8
_REPEATS = (8, 64)
_EXPECTED_RUNS = 4  # A bin drops out at the first run that it cannot afford.


def violation_bound(violations: int, states: int) -> float:
    """Clopper and Pearson's one-sided 95% bound on the share of violations."""
    return float(betaincinv(violations + 1, states - violations, 0.95)) if violations < states else 1.0


def calibrate_margins(manager: RolloutManager, explainer: Explainer, tolerance: float | None) -> Margins:
    settings = explainer._description.settings
    samples = manager.budget.share(phases.MARGIN_ROLLOUTS) / sample_steps(manager, settings.horizon) / _EXPECTED_RUNS
    bins = int(np.clip(samples / (1.2 * _STATES_PER_BIN[0] * 2 * _REPEATS[0]), 1, _MOST_BINS))
    states = bins * int(np.clip(samples / (bins * 4 * _REPEATS[0]), 1.2 * _STATES_PER_BIN[0], _STATES_PER_BIN[1]))
    if samples < states * _REPEATS[0]:
        raise BudgetTooSmall("to calibrate safety margins")
    snapshots, scores = _own_states(manager, explainer, states)
    bins = int(np.clip(len(snapshots) / (1.2 * _STATES_PER_BIN[0]), 1, bins))
    if tolerance is None:
        tolerance = _TOLERANCE * _scale(manager, snapshots[:: max(1, len(snapshots) // 32)], settings)
    edges = np.unique(np.quantile(scores, np.arange(1, bins + 1) / bins, method="inverted_cdf"))
    owners = np.searchsorted(edges, scores)
    margins = np.zeros(len(edges), int)
    runs = [0, *_RUNS]
    for done, run in enumerate(run for run in _RUNS if run <= settings.horizon):
        tested = np.flatnonzero(margins[owners] == runs[done])
        effects = Effects(manager, [snapshots[i] for i in tested], replace(settings, span=run), f"margin {run}")
        with manager.budget.equal_part(max(1, _EXPECTED_RUNS - done)):
            with manager.budget.phase(phases.MARGIN_FIRST_LOOK):
                effects.sample_within(_REPEATS[1])
            first = effects.estimates
            in_doubt = np.abs(first.mean - tolerance) < 2 * np.sqrt(first.variance)
            effects.sample_within(4 * _REPEATS[1] * in_doubt)
        # Noise must not hide a violation, so a state counts as safe only with a standard error to spare.
        means = effects.estimates
        safe = (means.count >= _REPEATS[0] // 2) & (means.mean + np.sqrt(means.variance) <= tolerance)
        for own in np.unique(owners[tested]):
            inside = owners[tested] == own
            if violation_bound(int((~safe[inside]).sum()), int(inside.sum())) <= 1 - CONFIDENCE:
                margins[own] = run
    # A network's rounding depends on the batch, and must not push a score on an edge into the next bin.
    return Margins(float(tolerance), CONFIDENCE, (edges + 1e-5 * np.abs(scores).max()).tolist(), margins.tolist())


def _own_states(manager: RolloutManager, explainer: Explainer, states: int) -> tuple[list[Snapshot], np.ndarray]:
    """From as many episodes as the budget allows, so that the states are nearly independent."""
    count = manager.episodes_within(manager.budget.share(phases.MARGIN_EPISODES), 2, states)
    # Saved in excess, since the typical length may rest on a single episode so far.
    episodes = manager.play_saving("margins", count, 3 * states, observations=True)
    snapshots = [snapshot for episode in episodes for snapshot in episode.snapshots]
    if violation_bound(0, len(snapshots)) > 1 - CONFIDENCE:  # Every margin would be 0, whatever the agent can afford.
        raise BudgetTooSmall("to calibrate safety margins")
    scores = np.concatenate([explainer.score(e)[[snapshot.step for snapshot in e.snapshots]] for e in episodes])
    kept = generator(manager.seed, "margins").permutation(len(snapshots))[:states]
    return [snapshots[i] for i in kept], scores[kept]


def _scale(manager: RolloutManager, snapshots: list[Snapshot], settings: EffectSettings) -> float:
    all_random = Effects(manager, snapshots, replace(settings, span=settings.horizon), "margin scale")
    all_random.sample_within(2)
    own = all_random.agent_returns.mean()
    return return_scale(own, own - all_random.estimates.mean.mean())
