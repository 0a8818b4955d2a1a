"""The other players of a game. Games that are played side by side put their questions to each one in a batch."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeVar

import gymnasium as gym
import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.errors import InputError
from whyrl._core.layout import Layout

T = TypeVar("T")

# What a seat is shown: the game's own observation, that with the moves so far, or that without its action mask.
View = Literal["own", "history", "bare"]


class Question(NamedTuple):
    opponent: "Opponent"
    observation: Any
    memory: np.ndarray | None
    legal: np.ndarray | None
    key: int


Answer = tuple[Any, np.ndarray | None]  # An action and the next memory.
Playing = Generator[Question, Answer, T]  # A stretch of a game, which pauses for each move of an opponent.


class Opponent:
    """Holds no state, so all copies of a game share it. Slots keep the search for generators out of its networks."""

    __slots__ = ("_actions", "_layout", "agent", "view")

    def __init__(self, agent: Agent | None, env: gym.Env, view: View = "own") -> None:
        """`env` is the game as seen from its seat. Without an agent it plays at random."""
        self.agent = agent and agent.quick
        self.view = view
        self._layout = Layout.of(env.observation_space)
        self._actions = ActionSet(env.action_space)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def question(
        self,
        observe: Callable[[View], Any],
        memory: np.ndarray | None,
        legal: np.ndarray | None,
        rng: np.random.Generator,
    ) -> Question:
        agent = self.agent
        # A game whose players never draw must be seen to involve no randomness.
        key = 0 if agent and agent.repeatable else rng.bit_generator.random_raw()
        if not agent:
            return Question(self, None, None, legal, key)
        return Question(self, observe(self.view), agent.blank_memory(1)[0] if memory is None else memory, legal, key)

    def answers(self, questions: Sequence[Question]) -> list[Answer]:
        _, observations, memories, masks, drawn = zip(*questions, strict=True)
        legal = None if masks[0] is None else np.array(masks)
        keys = np.array(drawn, np.uint64)
        remembered: Any = memories
        if self.agent:
            seen = self._layout.stack(observations)
            actions, remembered = self.agent.act_as_alone(seen, np.array(memories), legal, keys)
        else:
            actions = self._actions.random(keys, legal)
        actions = self._actions.checked(actions)
        if not (allowed := self._actions.allows(actions, legal)).all():
            raise illegal("An opponent", actions[allowed.argmin()])
        return list(zip(self._actions.layout.unstack(actions), remembered, strict=True))

    def seconds(self, lanes: int) -> float:
        """The nominal time of a move, in a batch of so many."""
        agent = self.agent
        return agent.row_seconds + agent.call_seconds / (lanes if agent.batches_as_alone else 1) if agent else 0.0


def play_together(stretches: Sequence[Playing[T]]) -> list[T]:
    """Each one's result."""
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(stretches)))
    while answers:
        waiting: dict[Opponent, dict[int, Question]] = defaultdict(dict)
        for lane, answer in answers.items():
            try:
                question = stretches[lane].send(answer)
            except StopIteration as end:
                results[lane] = end.value
            else:
                waiting[question.opponent][lane] = question
        answers = {}
        for opponent, questions in waiting.items():
            answers.update(zip(questions, opponent.answers(list(questions.values())), strict=True))
    return [results[lane] for lane in range(len(stretches))]


def play_alone(stretch: Playing[T]) -> T:
    return play_together([stretch])[0]


def illegal(who: str, action: Any) -> InputError:
    return InputError(
        f"{who} chose the illegal move {action}. Have it give a score for every action, as a torch.nn.Module or "
        "through whyrl.Policy, and whyrl takes the best legal one."
    )
