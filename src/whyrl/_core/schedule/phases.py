"""Every share of a budget.

Measuring can stop at any point, so its goals have only weights, and the scheduler does the rest. Training and the
attacks' searches must know their length before they start, so they run in phases. A phase's share is of what the
enclosing phase has left when it starts.
"""

import math
from typing import NamedTuple


class Phase(NamedTuple):
    share: float
    title: str | None = None
    most: float = math.inf  # Steps.


# The weights of the goals. What is reported comes first.
NAMED_EPISODES = 4.0
DEFAULT_EPISODES = 0.5
MOMENTS = 0.55
SURVEY = 0.4
CONTROLS = 0.08
VALUE_TRACE = 0.06
AUDIT = 0.25
SPAN = 1.2
NETWORK = 0.25
STATE_MAP = 0.02
LATE_EFFECTS = 0.04
CONTRAST = 1.0
HUNT = 3.0
RESCUE = 1.0  # For each failure, as the next is.
RISK = 0.08
PATTERNS = 0.6
HANDOVERS = 1.0  # For all broken episodes together.
REGIONS = 0.5
OVERRIDE_OF_DEFAULT = 0.02  # The most that racing one override takes, of the default budget.

# Any command.
ALL = Phase(1.0)
AUDITING = Phase(0.2)
REPLAYS = 0.01  # Of a comparison's steps, to replay some of its rollouts from the reset.
REPLAYS_OF_REPORTED = 0.07

# Choosing the span.
CHOOSING_SPAN = Phase(0.2, "Choosing the span", 1_000_000)
SPAN_OF_DEFAULT = 0.12  # In an anytime run, the longest attempt takes this share of the default budget.
SPAN_EPISODES = Phase(0.125, most=12_000)
SPAN_SCREENING = Phase(0.6)
SPAN_RETEST = Phase(0.5)


def training_before_check(effort: float) -> Phase:
    """In `explain` with a method that trains. `effort` is 1 for five episodes, and more of them need more checking."""
    return Phase(min(0.85, 0.8 / effort))


MEASURING_LENGTH = Phase(0.05)  # Of `fit` or `calibrate`, before either plans its episodes.

# The explainers' fits.
BRANCH_EPISODES = Phase(0.1)
POSITION_EPISODES = Phase(0.1)
POSITION_ROLLOUTS = Phase(0.85)
MASK_REFERENCE = Phase(0.08)
MASK_TRAINING = Phase(0.76)
MASK_EPISODES = Phase(0.12)  # Of a round with branches.
MASK_CALIBRATION = Phase(0.6)
MASK_TEST_ARM = Phase(0.45)
VALUE_FIT = Phase(0.6)
VALUE_EPISODES = Phase(0.8, most=400_000)
VALUE_SIGN_ARM = Phase(0.285)
LAZY_VALUE = Phase(0.5)
LAZY_ROLLOUTS = Phase(0.7)
LAZY_EPISODES = Phase(0.2)
EDGE_EPISODES = Phase(0.8)

# `attack`.
ATTACK_TEST_ARM = Phase(0.04)
ATTACK_TESTS = Phase(0.5)
ATTACK_FIT = Phase(0.445)
ATTACK_SCORES = Phase(0.05, "Calibrating the threshold", 200_000)
ATTACK_THRESHOLD = Phase(0.6)
THRESHOLD_GRID = Phase(0.2)
THRESHOLD_NARROWING = Phase(0.35)
WORST_ACTION = Phase(0.45, "Searching for the worst action")
WORST_ACTION_EPISODES = Phase(0.15)
WORST_ACTION_ROLLOUTS = Phase(0.75)


def compared_fit(usual_fit: float, usual_total: float) -> Phase:
    """Each fit in `compare` keeps its usual share of any budget, less a tenth for choosing the span."""
    return Phase(0.9 * usual_fit / usual_total)


# The tests of `compare`.
LEAST_FIDELITY = Phase(0.2)
MOST_FIDELITY = Phase(0.8)
PAPER_FIDELITY = Phase(0.25)
AGREEMENT = Phase(0.25, "Measuring effects")
AGREEMENT_EPISODES = Phase(0.2)
AGREEMENT_ROLLOUTS = Phase(0.8)
MASK_TESTS = Phase(0.15)
COMPARED_ATTACK_SCORES = Phase(0.06, most=200_000)
COMPARED_ATTACK_TESTS = Phase(0.3)

# `calibrate`.
MARGIN_EPISODES = Phase(0.15)
MARGIN_ROLLOUTS = Phase(0.8)
MARGIN_FIRST_LOOK = Phase(0.6)

# `why` and `why_map`.
ADVERSARY_FIT = Phase(0.6, "Fitting an adversary", 120_000)
ADVERSARY_BRANCHES = Phase(0.5)
BEST_ALTERNATIVE = Phase(0.4, "Trying the alternatives")
LATE_SCREENING = Phase(0.05, "Checking the whole episode")
LATE_CONFIRMING = Phase(0.3)
CONTRAST_ALONE = Phase(0.75)
CONTRAST_DISTURBED = Phase(0.3)
CONTRAST_UNDISTURBED = Phase(0.35)
OWN_WORST_SEARCH = Phase(0.4)
CONTRAST_OWN_WORST = Phase(0.8)
MAP_STATES = Phase(0.5)
MAP_ROLLOUTS = Phase(0.9)

# `repair`, as shares of one arm's steps or of one period's.
REPAIR_TRAINING = Phase(0.5)
REPAIR_TESTS = Phase(0.1)
REPAIR_EXPLAINING = 0.15
REPAIR_SELECTING = 0.03  # For each checkpoint.
REPAIR_SELECTING_ON_ARRAYS = 0.3  # Such steps are cheap, and it takes many episodes to see a rare failure.
FINDING_RESTARTS = Phase(0.1)
MOST_FINDING = Phase(0.5)  # For amendments, and for restarts where episodes are long.
COUNTING_FAILURES = Phase(0.5)
RECOUNTING_FAILURES = Phase(0.05)

# `train`, as shares of one seed's steps.
TRAIN_EVALUATION = 0.1
TRAIN_VALIDATION = 0.15
