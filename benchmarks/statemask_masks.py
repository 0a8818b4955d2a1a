"""StateMask's training on each game: how the gap in return moves, and how much the mask blinds in the end.

python benchmarks/statemask_masks.py [--full] [usual] [GAME...]

`usual` leaves out the longer training.
"""

from functools import partial

from common import FULL, WORDS, measured
from statemask_games import CHEAP, SLOW, WEAK, Case, cases

import whyrl

ENOUGH = 0.1  # Of the steps. A mask that blinds less is trained again, for longer and with a wider tolerance.
_LONGER, _WIDER_TOLERANCE = 5, 0.025


def train(case: Case) -> dict:
    training = case.fitted(case.load(), "statemask").training
    curves = {name: [round(value, 3) for value in training.curves[name]] for name in ("gap", "blinded")}
    return training.figures | {"steps": training.steps, "curves": curves}


def train_longer(case: Case, steps: int) -> dict:
    asked = {"seed": case.seed, "span": 1, "budget": _LONGER * steps, "tolerance": _WIDER_TOLERANCE}
    training = whyrl.fit(case.load(), "statemask", **asked).training
    return training.figures | {"steps": training.steps}


if __name__ == "__main__":
    for case in cases(CHEAP + SLOW + WEAK, [word for word in WORDS if word != "usual"]):
        usual = measured("statemask_masks", str(case), partial(train, case))
        if usual["blinded"] < ENOUGH and case.game not in WEAK and not FULL and "usual" not in WORDS:
            measured("statemask_longer", str(case), partial(train_longer, case, usual["steps"]))
