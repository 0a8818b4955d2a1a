"""The page of `diagnose`."""

from typing import Any

import numpy as np

from whyrl._core.diagnosis_records import DiagnoseSettings, Failure, Pattern, Playback
from whyrl._core.log_records import LogSummary
from whyrl._core.records import FailureSummary, Subject
from whyrl._core.report import diagnose_findings
from whyrl._core.report.log_findings import entry_of, overridden_spans
from whyrl._core.report.pages import frame_urls, render, short_numbers

_DETAILED_FAILURES = 12
_PLOTTED_STEPS = 500
_MOST_NUMBERS = 20_000  # Of one episode's observations. With many entries, fewer steps are plotted.


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: DiagnoseSettings,
    summary: FailureSummary,
    failures: list[Failure],
    patterns: list[Pattern],
    steps_used: int,
    log: LogSummary | None = None,
) -> str:
    detailed = diagnose_findings.telling_first(failures)[:_DETAILED_FAILURES]
    return render(
        "diagnose.html",
        findings=findings,
        warnings=warnings,
        subject=subject,
        settings=settings,
        summary=summary,
        failures=failures,
        detailed=detailed,
        patterns=patterns,
        code={f: replay_code(subject, settings, f, failures.index(f), log) for f in detailed if f.rescue},
        data=[_data(failure, subject.observation_names, log) for failure in detailed],
        steps_used=steps_used,
        log=log,
        sentences=diagnose_findings,
    )


def replay_code(
    subject: Subject, settings: DiagnoseSettings, failure: Failure, index: int, log: LogSummary | None = None
) -> str:
    """It needs neither whyrl nor the agent: `replay` holds the agent's actions around the override."""
    assert failure.rescue
    given = subject.conditions.get("reset_options")
    entry = entry_of(log, failure.log_episode)
    options = " | ".join(filter(None, [repr(given) if given else None, entry.reset_options if entry else None]))
    is_number = failure.rescue.replay.ndim == 1 and failure.rescue.replay.dtype.kind != "f"
    action = "action" if is_number else "np.array(action, env.action_space.dtype)"
    return "\n".join(
        [
            "import json",
            *([] if is_number else ["import numpy as np"]),
            settings.setup_code,
            f'rescue = json.load(open("result.json"))["failures"][{index}]["rescue"]',
            f"env.reset(seed={failure.seed}{f', options={options}' if options else ''})",
            f'print(sum(float(env.step({action})[1]) for action in rescue["replay"]))  # {failure.rescue.return_:.6g}',
        ]
    )


def _data(failure: Failure, names: list[str], log: LogSummary | None) -> dict[str, Any]:
    """What the page's script needs."""
    rescue = failure.rescue
    marked = [rescue.step] if rescue else []
    own = plotted_run(failure.playback, names, marked)
    if len(failure.risk):
        own["series"] = {"risk of failing": short_numbers(failure.risk[own["steps"]])} | own["series"]
    cued = [cue.name for cue in failure.cues]
    return {
        "runs": [own, plotted_run(rescue.playback, names, marked)] if rescue else [own],
        "override": [rescue.step, rescue.step + len(rescue.actions)]
        if rescue and failure.cause != "override"
        else None,
        "logged": overridden_spans(entry_of(log, failure.log_episode)),
        "opening": cued[0] if cued else "risk of failing" if len(set(failure.risk)) > 1 else "return so far",
    }


def plotted_run(playback: Playback, names: list[str], marked: list[int]) -> dict[str, Any]:
    """A long episode is thinned, but keeps the `marked` steps that it reaches."""
    length = len(playback.rewards)
    count = min(_PLOTTED_STEPS, _MOST_NUMBERS // max(len(names), 1))
    steps = sorted({*range(0, length, -(-length // count)), length - 1, *(step for step in marked if step < length)})
    series = {"return so far": np.cumsum(playback.rewards), "reward": playback.rewards}
    series |= {f"reward: {name}": values for name, values in playback.parts.items()}
    series |= dict(zip(names, playback.observations.T, strict=False))  # A log may hold none.
    return {
        "length": length,
        "steps": steps,
        "series": {name: short_numbers(values[steps]) for name, values in series.items()},
        "frames": frame_urls(playback.frames),
    }
