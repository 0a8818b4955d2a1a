"""What `why` and `why_map` share: from the user's words to states of the simulator and a question about them."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.arguments import typed
from whyrl._core.arguments.explainer_request import MAX_HORIZON
from whyrl._core.cautions import horizon_warnings, late_warning, task_warnings
from whyrl._core.contrast.best import alternatives, best_of, lists_all
from whyrl._core.contrast.estimate import Critic, OwnCritic
from whyrl._core.contrast.measure import late_effect
from whyrl._core.contrast.question import Alternative, Question, first_actions
from whyrl._core.errors import InputError, did_you_mean, require_int, require_number
from whyrl._core.loading import agents
from whyrl._core.records import Episode
from whyrl._core.robust import frozen
from whyrl._core.robust.model import Model
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.interventions import Intervention
from whyrl._core.rollout.late_effects import Lengthening
from whyrl._core.rollout.manager import RolloutManager, remembered
from whyrl._core.rollout.recording import Snapshot
from whyrl._core.rollout.task import Task
from whyrl._core.rollout.worker import Measure
from whyrl._core.schedule import phases
from whyrl._core.sim.parts import WHOLE
from whyrl._core.sim.physics import require_factor
from whyrl._core.sim.placing import Place
from whyrl._core.why_records import Design, QuestionSettings

BEST = "best"
_UNSEEN_TAIL = 0.01  # The discount at which a measurement may stop, and still be held against a critic.
_FEWEST_LONG_ROLLOUTS = 12  # At each state: three repeats of both actions, and room for their checks.
_FITTED = Design(False, True, 0, False, False, ensemble=2, gamma=0, width=64, batch=128)


@dataclass(frozen=True)
class QueryState:
    """A step of a played episode, or a given state."""

    observation: np.ndarray  # A batch of one.
    episode: Episode | None = None
    step: int = 0

    @property
    def logged_action(self) -> np.ndarray:
        assert self.episode
        return self.episode.actions[self.step]


class CounterfactualQuery:
    """Refuses what it can before any work."""

    def __init__(
        self,
        task: Task,
        instead_of: Any,
        along: Any,
        span: int,
        alpha: float | None,
        gamma: float | None,
        horizon: int | None,
        physics: dict[str, float],
        simulate: bool,
    ) -> None:
        self._trained = trained = task.agent.robust_model
        self._alpha = alpha = (trained.design.alpha if trained else 0.0) if alpha is None else alpha
        require_number("alpha", alpha, 0, 1)
        self._lengthening = Lengthening(gamma or 1.0, allowed=horizon is None)
        self._gamma = gamma = (trained.design.gamma if trained else task.gamma) if gamma is None else gamma
        require_number("gamma", gamma, 0, 1, above_low=True)
        self.fits_adversary = bool(alpha) and not (trained and trained.design.alpha == alpha)
        if horizon is None:
            as_critics = (trained or self.fits_adversary) and gamma < 1
            horizon = min(math.ceil(math.log(_UNSEEN_TAIL, gamma)), MAX_HORIZON) if as_critics else task.horizon
        require_int("horizon", horizon, 1, MAX_HORIZON)
        require_int("span", span, 1, horizon)
        for name, factor in physics.items():
            require_factor(name, factor)
        spoken = instead_of.strip().lower() if isinstance(instead_of, str) else None
        named = {
            name.lower(): value for value, name in task.action_names.items() if task.actions.layout.kind == "discrete"
        }
        instead_of = named.get(spoken, instead_of) if spoken and not spoken.isdecimal() else instead_of
        self.seeks_best = spoken == BEST and spoken not in named and not agents.is_agent(instead_of)
        if self.seeks_best:
            instead_of = [None] * task.actions.width  # Until the search has found it.
        worded = isinstance(instead_of, str) and not (instead_of.strip().isdecimal() or agents.is_agent(instead_of))
        self._move = instead_of.strip() if worded and task.has_simulator and task.world.names_moves else None
        self._values = typed.action(instead_of, task.actions) if self._move is None else None
        if worded and self._values is None and self._move is None and named:
            raise InputError(
                f"The alternative {instead_of!r} is neither an agent nor an action.{did_you_mean(instead_of, named)} "
                f"Give one of {', '.join(task.action_names.values())}, or {BEST}."
            )
        self.warnings = list(task.warnings)
        self._other = self._companion(task, instead_of) if self._values is None and self._move is None else None
        self.alternative_name = agents.name_of(instead_of) if self._other else None
        self.move_names: dict[int, str] = {}
        self._guide = task.agent if along is None else self._companion(task, along)
        self._along = None if along is None else agents.name_of(along)
        self._span = int(span)
        self.horizon = int(horizon)
        self._physics = physics
        self.task = task.with_physics({name: factor for name, factor in physics.items() if factor != 1})
        self.unmeasured = None if simulate else "simulation was turned off"
        self._disturbed = False
        self.follows_log = False  # If so, the state's episode may not be the agent's own, nor whole.

    def afresh(self) -> "CounterfactualQuery":
        """A copy for one run, which may change it."""
        twin = copy.copy(self)
        twin.warnings = list(self.warnings)
        return twin

    def default_steps(self, effort: float) -> float:
        fitting = min(phases.ADVERSARY_FIT.most, default_budget(self.task)) if self.fits_adversary else 0
        return default_budget(self.task, effort) + fitting

    def play(self, manager: RolloutManager, seed: int, intervene: Intervention | None = None) -> Episode:
        self._disturbed = intervene is not None
        return manager.noted(manager.play_alone(seed, manager.world.single, self._guide, intervene).episode())

    def check_simulator(self, placed: np.ndarray | None) -> None:
        """Decides whether anything can be measured. `placed` holds the states that no episode leads to."""
        task = self.task
        if not self.unmeasured and not task.has_simulator:
            self.unmeasured = "the agent does not record its environment, so name it with --env"
        if not self.unmeasured and not task.world.can_restore:
            self.unmeasured = f"the environment cannot be restored exactly ({task.world.restore.rejected[-1]})"
        if not self.unmeasured and placed is not None and (fault := task.world.placing_fault):
            self.unmeasured = f"the environment cannot be put into a given state ({fault}), so use --step"
        if not self.unmeasured and placed is not None:
            typed.require_possible(placed, task)
        if placed is not None and task.agent.memory_size:
            self.warnings.append("The agent has a memory, and a given state starts it blank.")
        if self.unmeasured and (lack := self._critic_lack()):
            raise InputError(f"The actions cannot be compared: {self.unmeasured}, and {lack}.")
        if self.unmeasured:
            self.warnings.append(f"Nothing was measured, as {self.unmeasured}. This is the critic's estimate alone.")

    def snapshots(self, manager: RolloutManager | None, query_states: Sequence[QueryState]) -> list[Snapshot]:
        """States of one episode come together. Without a measurement the snapshots hold no simulator state."""
        if manager is None or self.unmeasured:
            return [
                Snapshot(s.episode.seed if s.episode else 0, s.step, None, memory, s.observation, _legal(s))
                for s, memory in zip(query_states, _memories(self.task.agent, query_states), strict=True)
            ]
        snapshots = []
        for episode, steps in _by_episode(query_states).items():
            snapshots += manager.revisit(episode, steps)
        return snapshots or [manager.place(manager.seed, self.placing(query_state)) for query_state in query_states]

    def placing(self, query_state: QueryState) -> Place:
        return Place(self.task.layout.unstack(query_state.observation)[0])

    def question(
        self, manager: RolloutManager | None, query_states: Sequence[QueryState], snapshots: list[Snapshot]
    ) -> tuple[Question, Critic | None]:
        if self._move is not None and len(snapshots) > 1:
            raise InputError(
                f"A move's name, such as {self._move!r}, is read in one position. Give the action's number."
            )
        if len(snapshots) == 1 and not self.unmeasured:  # `snapshots` has left the simulator there.
            self.move_names = self.task.world.move_names()
        model = self._trained if self._trained and self._trained.design.alpha == self._alpha else None
        if self.fits_adversary and manager:
            model = self._fit(manager, snapshots)
        if self._move is not None:
            self._values = np.array(float(self._numbered(self._move)))
        if self.seeks_best:
            self._values = self._best(manager, snapshots, checks_late_rewards=model is None)
        critic = self._critic(model, query_states)
        self._critic_gamma = model.design.gamma if model else self.task.origin.gamma if critic else None
        alternative = Alternative(
            self._values, self._other, _memories(self._other, query_states) if self._other else ()
        )
        self._adversary = model if self._alpha else None
        own, other, legal = first_actions(self.task, snapshots, alternative)
        if not legal.any():
            raise InputError(f"The alternative is not legal there. {self._legal_moves()}")
        if not legal.all():
            self.warnings.append(
                f"At {(~legal).sum():,} states the alternative is illegal, so the shares leave them out."
            )
        question = Question(alternative, (own, other), self._span, float(self._gamma), self.horizon, self._adversary)
        if manager and not self.unmeasured:
            episodes = list(_by_episode(query_states))
            self._caution(episodes)
            # An adversary and its critics are defined by their own discount.
            if model or not self._check_whole_episode(manager, snapshots, question):
                played = episodes or self.task.world.start.probes[:1]
                self.warnings += horizon_warnings(self.task, played, self._gamma, self.horizon)
        return replace(question, gamma=float(self._gamma), horizon=self.horizon), critic

    def _check_whole_episode(self, manager: RolloutManager, snapshots: list[Snapshot], question: Question) -> bool:
        """Whether late rewards change the answer. The horizon is then lengthened, if it is open and affordable."""
        if self.horizon >= manager.longest - min(snapshot.step for snapshot in snapshots):
            return False
        if not (late := late_effect(manager, snapshots, question, self._lengthening)):
            return False
        asked = self.horizon
        needed = _FEWEST_LONG_ROLLOUTS * len(snapshots) * manager.typical_branch_steps(manager.longest)
        if late.proven and self._lengthening.allowed and needed <= manager.budget.allowance:
            self._gamma = self._lengthening.gamma
            self.horizon = manager.longest
        choice = "the agent's action"
        if question.alternative.by_point:
            choice += ", against one of the alternatives tried,"
        elif len(snapshots) > 1:
            choice += f" at step {late.step} of episode {late.seed}"
        self.warnings.append(late_warning(choice, late, asked, self.horizon, manager.longest))
        return True

    def settings(self, by_chance: bool, seed: int, budget: int) -> dict[str, Any]:
        probabilistic = bool(self._adversary and self._adversary.design.probabilistic)
        question = float(self._gamma), self.horizon, self._span, float(self._alpha), probabilistic
        physics = float(self._physics["mass"]), float(self._physics["friction"])
        return vars(
            QuestionSettings(
                *question,
                self._critic_gamma,
                self.fits_adversary,
                by_chance,
                self._along,
                *physics,
                int(seed),
                int(budget),
            )
        )

    def _companion(self, task: Task, other: Any) -> Agent:
        agent, warnings = agents.companion(task, other)
        self.warnings += warnings
        return agent

    def _best(self, manager: RolloutManager | None, snapshots: list[Snapshot], checks_late_rewards: bool) -> np.ndarray:
        if len(snapshots) > 1:
            raise InputError(f"The {BEST} alternative is searched for in one state. Give an action or an agent.")
        if manager is None or self.unmeasured:
            raise InputError(f"The {BEST} alternative is searched for in the simulator, but {self.unmeasured}.")
        [snapshot] = snapshots
        own, candidates = alternatives(self.task, snapshot, self._span)
        if not lists_all(self.task.actions):
            self.warnings.append(
                f"The alternative is the best of {len(candidates):,} actions tried, so a better one may exist."
            )
        if checks_late_rewards:  # One that pays off late would lose the search, and then never be checked.
            each = Alternative(candidates, by_point=True)
            first = own[None].repeat(len(candidates), axis=0), candidates
            question = Question(each, first, self._span, float(self._gamma), self.horizon, None)
            self._check_whole_episode(manager, snapshots * len(candidates), question)
        with manager.budget.phase(phases.BEST_ALTERNATIVE):
            return best_of(manager, snapshot, candidates, self._span, Measure(self.horizon, float(self._gamma)))

    def _numbered(self, move: str) -> int:
        numbers = {name.lower(): number for number, name in self.move_names.items()}
        if move.lower() not in numbers:
            raise InputError(f"The alternative {move!r} is neither an agent nor a legal move. {self._legal_moves()}")
        return numbers[move.lower()]

    def _legal_moves(self) -> str:
        listed = ", ".join(f"{number} ({name})" for number, name in self.move_names.items())
        return f"Give one of {listed}." if listed else "Give the number of an action that action_masks() allows."

    def _critic_lack(self) -> str | None:
        if self._span > 1:
            return "a critic estimates the value of one action, not of a --span"
        if self.fits_adversary or (self._trained and self._trained.design.alpha != self._alpha):
            return "the agent has no critic for this --alpha"
        return (
            None if self.task.agent.offers("action_values") else "the agent has no critic of action values (Q-function)"
        )

    def _critic(self, model: Model | None, query_states: Sequence[QueryState]) -> Critic | None:
        critic: Critic | None = model
        if not model and not self._critic_lack():
            visited = [e.observations for e in _by_episode(query_states) if self._guide is self.task.agent]
            probed = [self.task.world.start.probes[0].observations] if self.task.has_simulator else []
            critic = OwnCritic(self.task, np.concatenate([*probed, *visited]))
        if critic and not self.fits_adversary and set(self._physics.values()) != {1}:
            self.warnings.append("The critic has only seen the nominal mass and friction, and ignores the change.")
        if critic and not self.unmeasured and critic.parts[0] not in (WHOLE, *self.task.world.parts.names):
            self.warnings.append("The critic was trained on other reward components. Give the --parts of its training.")
        return critic

    def _caution(self, episodes: list[Episode]) -> None:
        usual = (
            self._guide is self.task.agent
            and set(self._physics.values()) == {1}
            and not (self._disturbed or self.follows_log)
        )
        cautions = task_warnings(self.task, [episode.return_ for episode in episodes if usual])
        self.warnings = list(dict.fromkeys(self.warnings + cautions))

    def _fit(self, manager: RolloutManager, snapshots: list[Snapshot]) -> Model:
        actions = self.task.actions
        if snapshots[0].legal is not None or not (actions.continuous or actions.layout.kind == "discrete"):
            raise InputError(
                "An adversary needs a Box of actions, or Discrete ones that are all legal. Leave --alpha out."
            )
        if self._gamma == 1:
            raise InputError("Critics for an adversary need a --gamma below 1.")
        design = replace(
            _FITTED, alpha=float(self._alpha), gamma=float(self._gamma), probabilistic=not actions.continuous
        )
        with manager.budget.phase(phases.ADVERSARY_FIT):
            return frozen.fit_to_frozen(manager, design, snapshots)


def _by_episode(query_states: Sequence[QueryState]) -> dict[Episode, list[int]]:
    steps: dict[Episode, list[int]] = {}
    for query_state in query_states:
        if query_state.episode:
            steps.setdefault(query_state.episode, []).append(query_state.step)
    return steps


def _memories(agent: Agent, query_states: Sequence[QueryState]) -> list[np.ndarray]:
    along = {
        episode: list(remembered(agent, episode, max(steps))) for episode, steps in _by_episode(query_states).items()
    }
    return [
        (along[query_state.episode][query_state.step] if query_state.episode else agent.blank_memory(1))[0]
        for query_state in query_states
    ]


def _legal(query_state: QueryState) -> np.ndarray | None:
    return (
        None
        if query_state.episode is None or query_state.episode.legal is None
        else query_state.episode.legal[query_state.step]
    )
