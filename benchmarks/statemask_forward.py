"""The paper's own training, on whole episodes: how the gap in return moves, and how much the mask blinds in the end.

python benchmarks/statemask_forward.py [--full] [GAME...]
"""

from functools import partial

from common import WORDS, measured
from statemask_games import CHEAP, FORWARD, SLOW, Case, cases
from statemask_masks import held_out


def train(case: Case) -> dict:
    task = case.load()
    mask = case.fitted(task, FORWARD)
    curves = {name: [round(value, 3) for value in mask.training.curves[name]] for name in ("gap", "blinded")}
    return held_out(case, task, mask) | {"curves": curves}


if __name__ == "__main__":
    for case in cases(CHEAP + SLOW, WORDS):
        measured("statemask_forward", str(case), partial(train, case))
