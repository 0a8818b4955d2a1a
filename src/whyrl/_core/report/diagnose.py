"""The page of `diagnose`."""

from whyrl._core.diagnosis_records import DiagnoseSettings, Failure, Pattern
from whyrl._core.log_records import LogSummary
from whyrl._core.records import FailureSummary, Subject
from whyrl._core.report import diagnose_findings, links, player, words
from whyrl._core.report.log_findings import entry_of, overridden_spans
from whyrl._core.report.pages import render
from whyrl._core.report.player import Player

_DETAILED_FAILURES = 12
_RISK = "risk of failing"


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
    places = links.places(findings)
    signs = [bound.name for pattern in patterns for bound in pattern.conditions]
    players = {own: _player(own, subject, signs, links.steps_of(places, words.episode(own)), log) for own in detailed}
    return render(
        "diagnose.html",
        findings=findings,
        warnings=warnings,
        subject=subject,
        settings=settings,
        summary=summary,
        failures=failures,
        players=players,
        reach={words.episode(failure): own.reach for failure, own in players.items()},
        patterns=patterns,
        code={f: replay_code(subject, settings, f, failures.index(f), log) for f in detailed if f.rescue},
        undiagnosed=[seed for seed in summary.seeds if seed not in {failure.seed for failure in failures}],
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


def _player(
    failure: Failure, subject: Subject, signs: list[str], named_steps: list[int], log: LogSummary | None
) -> Player:
    """`signs` are the entries of the observation that the warning signs name."""
    rescue = failure.rescue
    marked = [*named_steps, *failure.risk_steps, *([rescue.step, failure.last_chance or 0] if rescue else [])]
    ending = player.outcome(subject, failure.playback, failure.ending)
    risk = {_RISK: failure.risk} if len(failure.risk) else {}
    runs = [player.whole_run("bad", "What happened", subject, failure.playback, ending, marked, risk)]
    bands = player.logged_bands(overridden_spans(entry_of(log, failure.log_episode)))
    if rescue:
        title = "With the agent left alone" if failure.cause == "override" else "With the rescue"
        ending = player.outcome(subject, rescue.playback, "no failure")
        runs.append(player.whole_run("good", title, subject, rescue.playback, ending, marked))
        if failure.cause != "override":
            bands.append({"first": rescue.step, "last": rescue.step + len(rescue.actions) - 1, "kind": "good"})
    cued = [cue.name for cue in failure.cues]
    telling = [*cued, *[_RISK] * (len(set(failure.risk)) > 1), *signs, player.RETURN]
    chart = player.choice(runs, telling[0])
    chart["shares"] = [_RISK]
    return Player(runs, [chart], runs[0]["steps"][-1], bands, player.readout(runs[0], subject, cued + signs))
