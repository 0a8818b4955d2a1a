"""What any comparison of rollouts takes for granted, so that every command says it in the same words."""

from whyrl._core.records import Subject
from whyrl._core.report import words

UNRESTORED_MEMORY = "the agent may keep a memory that cannot be restored"


def hindsight(subject: Subject, mark: str = ", with hindsight") -> str:
    """To put into the very sentence that judges the agent."""
    return mark if subject.hindsight else ""


def caveats(subject: Subject) -> list[str]:
    sentences = []
    if subject.restored_variables:
        names = words.listed([repr(name) for name in subject.restored_variables])
        sentences.append(f"The agent keeps state in {names}, and this memory is restored with the simulator.")
    if subject.hindsight:
        sentences.append(
            f"This is judged with hindsight: the environment {subject.hindsight}. A choice that was right on what "
            "the agent knew can then look wrong. To avoid that, give the environment a resample_hidden(rng) method."
        )
    elif subject.hidden_state == "redrawn":
        sentences.append("What is hidden from the agent is resampled for each rollout.")
    elif subject.restore.chance == "given-seed":
        sentences.append(
            "These figures are conditional on each episode's seed: no random generator was found to reseed."
        )
    elif subject.hidden_state == "unknown":
        sentences.append("These figures hold given whatever the environment had already drawn and kept hidden.")
    return sentences
