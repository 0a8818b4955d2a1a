"""The hyperparameters that users do not set. Which of the two sets applies depends on the discount alone."""

from dataclasses import dataclass

_LONG_FROM_GAMMA = 0.98


@dataclass(frozen=True)
class Tuning:
    critic_rate: float
    actor_rate: float
    adversary_rate: float
    # On the input of each player's tanh: a saturated one neither explores nor changes its mind.
    actor_penalty: float
    adversary_penalty: float
    tau: float
    n_step: int  # The steps that a target spans while learning.
    noise_memory: float  # The correlation of exploration noise from one step to the next.
    # Huber's threshold for settling critics. Without randomness a target's median is its mean, and fitting medians
    # keeps a cliff's edge sharp. Over a long horizon it leaves stray values unchecked, and they grow without bound.
    huber_delta: float | None = None


# A nimble adversary, or the actor learns to cancel its habits instead of withstanding it.
SHORT = Tuning(
    critic_rate=3e-3,
    actor_rate=3e-4,
    adversary_rate=1.5e-3,
    actor_penalty=1e-4,
    adversary_penalty=2e-3,
    tau=0.02,
    n_step=1,
    noise_memory=0,
    huber_delta=0.02,
)
# Against a nimble adversary and with quick critics, a walker settles for standing still or for one lunge.
LONG = Tuning(
    critic_rate=1e-3,
    actor_rate=3e-4,
    adversary_rate=3e-4,
    actor_penalty=2e-3,
    adversary_penalty=1e-4,
    tau=0.01,
    n_step=4,
    noise_memory=0.75,
)


def tuning_for(gamma: float) -> Tuning:
    return LONG if gamma >= _LONG_FROM_GAMMA else SHORT
