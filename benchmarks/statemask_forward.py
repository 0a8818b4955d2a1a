"""The paper's own training, on whole episodes: how the gap in return moves, and how much the mask blinds in the end.

python benchmarks/statemask_forward.py [--full] [GAME...]
"""

from functools import partial

from common import WORDS, measured
from statemask_games import CHEAP, FORWARD, SLOW, Case, cases


def train(case: Case) -> dict:
    training = case.fitted(case.load(), FORWARD).training
    curves = {name: [round(value, 3) for value in training.curves[name]] for name in ("gap", "blinded")}
    return training.figures | {"steps": training.steps, "curves": curves}


if __name__ == "__main__":
    for case in cases(CHEAP + SLOW, WORDS):
        measured("statemask_forward", str(case), partial(train, case))
