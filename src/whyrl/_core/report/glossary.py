"""What the terms mean. A page ends with those that it uses."""

import re
from collections.abc import Iterable

_MARKUP = re.compile(r"<script.*?</script>|<code.*?</code>|<[^>]*>", re.DOTALL)

# The term, a pattern for its forms, and its meaning.
_TERMS = (
    (
        "adversary",
        "adversary|disturbance",
        "A second policy that is trained to lower the return. Its action, the disturbance, is mixed into the agent's.",
    ),
    (
        "blinded",
        r"blind(s|ed|ing)?|masks?",
        "A mask is a network that learns where the agent's action can be replaced at little loss of return. "
        "A step at which it does so is blinded. The steps that it leaves alone are the important ones.",
    ),
    ("broken", "broken|and breaks", "An episode in which the earlier agent succeeds and the later one fails."),
    (
        "control",
        "controls|the control",
        "A simpler way of training, with as many simulator steps. It shows whether the strategy itself helped.",
    ),
    (
        "deciding disagreement",
        "disagreements?",
        "A step of a broken episode at which the two agents act differently, such that the old agent succeeds if it "
        "takes over there, and does worse if it takes over just after.",
    ),
    (
        "expected return",
        "(?<!-)expected return",
        "The agent's mean discounted return from a step on, estimated from rollouts: its true value function.",
    ),
    ("explainer", "explainers?", "A method that gives each step an importance."),
    ("fixed", "fixed|fixes", "An episode in which the earlier agent fails and the later one succeeds."),
    ("gate", "the gate", "The pass or fail that sets the command's exit status, for use in CI."),
    ("held-out", "held-out", "Episodes that took no part in choosing the rule that is tested on them."),
    (
        "hindsight",
        "hindsight",
        "The rollouts keep what the environment had already drawn and hidden, which the agent could not have known.",
    ),
    ("importance", "importance", "An explainer's estimate of how much the action at a step matters to the return."),
    ("jitter", "jitter(ed)?", "Tiny noise on the actions. It shows whether a deterministic result is fragile."),
    ("last chance", "last chance", "The latest step found from which an override still saves the episode."),
    (
        "moment",
        "moments?",
        "A step, or a few in a row, picked for its importance. Its effect is how much the return changes when the "
        "agent's actions there are replaced.",
    ),
    ("nominal", "nominal", "The environment as it was loaded, with nothing varied."),
    ("override", "overrid(es?|ing)", "Actions that replace the agent's own for some steps."),
    ("points", r"\d+ points(?! checked)|in points", "Percentage points: from 30% to 20% is −10 points."),
    ("rescue", "rescues?", "An override that turns a failed episode into a success, confirmed on fresh rollouts."),
    ("restore", "restored?", "To put the simulator back into an earlier state, so that rollouts can branch from it."),
    ("reward component", "components?", "One of the named terms that add up to the reward."),
    ("risk of failing", "risk of failing", "The share of rollouts from a step in which the agent, left alone, fails."),
    (
        "rollout",
        "rollouts?",
        "One simulated continuation from a saved state. Fresh ones took no part in choosing what they test.",
    ),
    ("side signal", "side signals?", "A quantity that is tracked beside the reward, and is no part of it."),
    ("warning sign", "warning signs?", "A condition on the observation that tends to hold before a failure."),
    ("worst tenth", "worst tenth", "The mean of the lowest 10% of the returns, also known as CVaR at 10%."),
)

# Most of these names are ordinary words too, so a page says which it means.
_EXPLAINERS = {
    "branch": "branches the simulator at a step, replaces the agent's actions there, and measures the drop in return",
    "statemask": "trains a mask to blind as many steps as it can while the return stays the same (StateMask)",
    "statemask-forward": "trains StateMask's mask by PPO on whole episodes, without branching the simulator",
    "ppomask": "trains a mask to maximise the return, with a small bonus for each blinded step",
    "rice": "trains a mask by PPO with a bonus for each blinded step, as in RICE",
    "edge": "weighs each time step by how well it predicts the episode's outcome (EDGE)",
    "value": "takes the value V(s) of the state, or its magnitude",
    "lazy": "takes the gap between the best action's Q-value and the mean one",
    "entropy": "rates a step higher the lower the policy's entropy is",
    "position": "takes the mean effect at each time step, whatever the state",
    "random": "gives every step a random importance, as a baseline",
}
_STRATEGIES = {
    "rescue": "collects failures, and trains the agent on what saves them",
    "patch": "fine-tunes the agent on episodes that start at important steps",
    "rice": "fine-tunes the agent with half the episodes starting at an important step, and an exploration bonus",
    "correct": "learns where another action gains clearly, and overrides the agent there",
    "table": "stores actions that won a lost episode, and plays them in states that are nearly the same",
    "plain": "fine-tunes the agent from the usual starts, or if it cannot be trained, learns an override from "
    "every step",
    "random-starts": "fine-tunes the agent with half the episodes starting at a random step, or if it cannot be "
    "trained, learns an override from random steps",
}


def used_in(html: str, explainers: Iterable[str | None], strategies: Iterable[str]) -> list[tuple[str, str]]:
    """Each term with its meaning, those that the meanings use included."""
    methods = [
        (f"{name} ({kind})", f"It {known[name]}.")
        for kind, known, names in (("explainer", _EXPLAINERS, explainers), ("strategy", _STRATEGIES, strategies))
        for name in names
        if name in known
    ]
    terms = _found_in(" ".join([_MARKUP.sub(" ", html), *(" ".join(method) for method in methods)]))
    return sorted({*methods, *terms, *_found_in(" ".join(meaning for _, meaning in terms))})


def _found_in(text: str) -> list[tuple[str, str]]:
    return [(term, meaning) for term, forms, meaning in _TERMS if re.search(rf"\b({forms})\b", text, re.IGNORECASE)]
