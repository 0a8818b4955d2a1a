"""What a log held and how far the simulator bore it out, in plain sentences."""

from collections import Counter
from collections.abc import Sequence

from whyrl._core.log_records import LogEntry, LogSummary, runs
from whyrl._core.report import words

_TOLD_EPISODES = 3
_TOLD_RUNS = 6
_STATUSES = {
    "verified": ("matches its replay", "match their replays"),
    "unverified": ("holds nothing to verify its replay by", "hold nothing to verify their replays by"),
    "departed": ("departs from its replay", "depart from their replays"),
    "none": ("was not replayed", "were not replayed"),
}


def opening(log: LogSummary, about: Sequence[int]) -> list[str]:
    """`about` are the positions of the episodes that the result speaks of, which are told first."""
    entries = sorted(log.episodes, key=lambda entry: entry.episode not in about)
    doubtful = [replay(entry) for entry in entries if entry.replay != "verified"]
    sentences = [] if len(entries) == 1 else [_overview(log)]
    if len(entries) == 1 and not doubtful:
        sentences.append(replay(entries[0]))
    if len({entry.reason for entry in entries if entry.replay in ("none", "unverified")}) == 1:
        doubtful = [replay(entry) for entry in entries if entry.replay == "departed"][:_TOLD_EPISODES]
        doubtful += [replay(entry) for entry in entries if entry.replay in ("none", "unverified")][:1]
    return sentences + doubtful[: _TOLD_EPISODES + 1]


def _overview(log: LogSummary) -> str:
    counts = Counter(entry.replay for entry in log.episodes)
    listed = words.listed([f"{count:,} {_STATUSES[status][count > 1]}" for status, count in counts.most_common()])
    read = "" if len(log.episodes) == log.total else f" Of the {len(log.episodes):,} read (see --log-episodes),"
    return f"The log holds {words.count(log.total, 'episode')}, numbered from 0{'.' if read else ':'}{read} {listed}."


def replay(entry: LogEntry) -> str:
    which = f"Episode {entry.episode} of the log"
    if entry.replay == "verified":
        return f"{which} was replayed from the seed {entry.seed}, and matches at all its {entry.length:,} steps."
    if entry.replay == "unverified":
        return (
            f"{which} was replayed from the seed {entry.seed}, but could not be verified: {entry.reason}. "
            "What follows is about that replay, which may not be what happened. To verify it, log the observations."
        )
    if entry.replay == "none":
        return f"{which} was not replayed: {entry.reason}."
    remedy = "Check --env-kwargs, the environment's version and wrappers, and that the log holds the actions as played"
    if not entry.departs_at:
        remedy = "Check the seed, --env and --reset-options, and log the observations before any normalising"
    return f"{which} departs from its replay at step {entry.departs_at}: {entry.reason}. {remedy}."


def overrides(log: LogSummary, about: Sequence[int]) -> list[str]:
    entries = [entry for entry in log.episodes if entry.episode in about]
    sentences = [
        f"In episode {entry.episode} the logged action is not the agent's at {steps(entry.overrides)}."
        for entry in entries
        if entry.overrides
    ]
    if entries and all(entry.overrides == [] for entry in entries):
        which = f"episode {entries[0].episode}" if len(entries) == 1 else "these episodes"
        return [f"Every logged action of {which} is the agent's own."]
    more = len(sentences) - _TOLD_EPISODES
    return sentences[:_TOLD_EPISODES] + [f"The report lists the overrides of {more:,} more."] * (more > 0)


def _spans(overridden: Sequence[int]) -> list[tuple[int, int]]:
    """The first and the last step of each run."""
    return [(run[0], run[-1]) for run in runs(overridden)]


def overridden_spans(entry: LogEntry | None) -> list[tuple[int, int]]:
    return _spans(entry.overrides or []) if entry else []


def steps(overridden: Sequence[int]) -> str:
    named = [str(first) if first == last else f"{first}–{last}" for first, last in _spans(overridden)]
    if len(named) > _TOLD_RUNS:
        return f"{len(overridden):,} steps from step {overridden[0]} to {overridden[-1]}"
    return f"{'step' if len(overridden) == 1 else 'steps'} {words.listed(named)}"


def notes(log: LogSummary) -> list[str]:
    return list(dict.fromkeys(note for entry in log.episodes for note in entry.notes))


def entry_of(log: LogSummary | None, position: int | None) -> LogEntry | None:
    return next((entry for entry in log.episodes if entry.episode == position), None) if log else None
