"""One episode a game, as StateMask explains it: the fifth best of 20, or for a weak agent the worst.

python benchmarks/statemask_gallery.py [--full] [GAME...]
"""

import io
from functools import partial

import numpy as np
from common import RESULTS, WORDS, measured
from PIL import Image
from statemask_games import CHEAP, SLOW, WEAK, Case, cases

import whyrl

_FRAMES, _HEIGHT, _EPISODES_OF_BUDGET = 6, 160, 300


def explain(case: Case) -> dict:
    task = case.load()
    played = whyrl.check(task, episodes=20).episodes
    return_ = sorted(episode.return_ for episode in played)[0 if case.game in WEAK else -5]
    chosen = next(episode for episode in played if episode.return_ == return_)
    budget = max(20_000, _EPISODES_OF_BUDGET * chosen.length)
    result = whyrl.explain(task, case.fitted(task, "statemask"), seeds=[chosen.seed], budget=budget)
    [episode] = result.episodes
    images = episode.frames.images()
    spread = np.linspace(0, episode.length, _FRAMES)
    wanted = np.where(
        np.arange(_FRAMES) == np.abs(spread - episode.moments[0].step).argmin(), episode.moments[0].step, spread
    )
    steps = sorted({min(images, key=lambda step: abs(step - own)) for own in wanted})
    save_strip([images[step] for step in steps], case.game)
    return {
        "seed": episode.seed,
        "return": episode.return_,
        "frames": steps,
        "importance": episode.importance.round(2).tolist(),
        "moments": [[moment.step, moment.effect, moment.low, moment.high] for moment in episode.moments],
    }


def save_strip(images: list[bytes], game: str) -> None:
    frames = [Image.open(io.BytesIO(image)).convert("RGB") for image in images]
    size = (frames[0].width * _HEIGHT // frames[0].height, _HEIGHT)
    (RESULTS / "frames").mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.hstack([frame.resize(size) for frame in frames])).save(RESULTS / f"frames/{game}.webp")


if __name__ == "__main__":
    for case in cases(CHEAP + SLOW + WEAK, WORDS):
        if not case.number:
            measured("statemask_gallery", case.game, partial(explain, case))
