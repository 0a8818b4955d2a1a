"""Games with other players: OpenSpiel, PettingZoo, and what all of them share."""

import json
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

import whyrl
from game_tree import exact_effects
from restoring import assert_restores_exactly
from whyrl._core.importance.tally import Tally
from whyrl._core.records import EffectSettings
from whyrl._core.sim.simulator import Outcome

pyspiel = pytest.importorskip("pyspiel")
pettingzoo = pytest.importorskip("pettingzoo")


def scores(actions):
    """A policy that prefers later actions; whyrl takes the best legal one."""
    return whyrl.Policy(lambda seen: np.arange(actions, dtype=float))


@pytest.mark.parametrize("name", ["tic-tac-toe", "connect-four", "breakthrough"])
@pytest.mark.thorough
def test_the_catalogs_boards_restore_exactly(name):
    task = whyrl.load(name)
    assert (task.subject.restore.method, task.subject.restore.chance) == ("copy", "redrawn")
    assert_restores_exactly(task, snapshots=50, most_each=10, window=12)


def test_a_bot_whose_generator_cannot_be_reached_restores_exactly():
    game = pyspiel.load_game("tic_tac_toe")
    bots = [pyspiel.MCTSBot(game, pyspiel.RandomRolloutEvaluator(1, i), 2.0, 10, 10, False, i, False) for i in (0, 1)]
    task = whyrl.load(bots[0], game, opponent=bots[1], seat=1)
    assert_restores_exactly(task, snapshots=50)
    result = whyrl.explain(task, episodes=6, budget=4000)
    assert len({tuple(episode.actions) for episode in result.episodes}) > 3
    assert result.episodes[0].observations["history"][0, 0] >= 0  # The opponent moved first.


def test_a_compiled_bot_at_the_wrong_seat_is_refused():
    with pytest.raises(whyrl.InputError, match="failed at seat 1"):
        whyrl.check(whyrl.load("tic-tac-toe", opponent=pyspiel.make_uniform_random_bot(0, 1)))


def test_chance_nodes_are_drawn_by_their_odds_and_hidden_cards_are_redrawn():
    """In Kuhn poker a bet wins 1 if the other folds, and 2 or −2 if it calls: a half, against random play."""
    task = whyrl.load(scores(2), "openspiel/kuhn_poker")
    assert_restores_exactly(task, snapshots=50)
    assert whyrl.check(task, episodes=600).mean_return == pytest.approx(0.5, abs=0.2)
    assert "hidden from the agent is resampled" in str(whyrl.explain(task, "random", episodes=3, budget=2000))


@pytest.mark.slow
def test_branch_agrees_with_the_game_tree():
    task = whyrl.load("tic-tac-toe-weak", opponent="random")
    result = whyrl.explain(task, episodes=6, budget=80_000)
    exact = exact_effects(task, result.episodes)
    assert spearmanr(np.concatenate([episode.importance for episode in result.episodes]), exact).statistic >= 0.95
    assert (result.settings.gamma, result.settings.span, result.verdict.status) == (1, 1, "better")


def test_a_tally_gives_the_effects_worked_by_hand():
    """From position 0, move 0 leads to position 1 and move 1 to a coin toss. In position 1, only move 0 wins."""
    tally, settings = Tally(), EffectSettings(1, 5, 1, False)
    for before, move, at_random, reward, after in [
        *[(0, 0, False, 0, 1), (0, 1, True, 1, None), (0, 1, True, 0, None)],
        *[(1, 0, False, 1, None), (1, 1, True, -1, None), (2, 0, False, 1, None)],
    ]:
        batch = SimpleNamespace(
            observations=np.array([[before]]), actions=np.array([move]), overridden=np.array([at_random])
        )
        moves = tally.for_job()
        moves(
            batch,
            Outcome(np.array([reward]), np.array([after is None]), np.array([False]), []),
            np.array([[after or 0]]),
        )
        tally.add(moves)
    snapshots = [SimpleNamespace(observation=np.array([[position]]), legal=np.ones(2, bool)) for position in range(3)]
    np.testing.assert_allclose(tally.effects(snapshots, settings), [1 - (1 + 0.5) / 2, 1, np.nan])


def saving_moves(task, seed):
    """Steps at which the agent played the one move that does not let the opponent win at once."""
    env = task.env_factory.another()
    env.reset(seed=seed)
    for step, action in enumerate(whyrl.check(task, episodes=1, seed=seed).episodes[0].actions.tolist()):
        after = {move: env._state.child(move) for move in env.move_names()}
        safe = [
            move for move, s in after.items() if all(s.child(reply).returns()[0] >= 0 for reply in s.legal_actions())
        ]
        if safe == [action] and len(after) > 1 and not after[action].is_terminal():
            yield seed, step, action, next(move for move in after if move != action)
        env.step(action)


def test_why_says_that_all_but_the_saving_move_lose(tmp_path):
    task = whyrl.load("connect-four")
    seed, step, saving, other = next(found for seed in range(20) for found in saving_moves(task, seed))
    result = whyrl.why(task, seed=seed, step=step, instead_of=f"X{other}", budget=2000)
    assert (result.status, result.action, result.instead_of) == ("explained", saving, other)
    assert f"the agent's x{saving} beats x{other}" in result.sentence
    assert "the alternative loses every time" in result.sentence
    result.save(tmp_path)
    assert whyrl.read(tmp_path).prospects[1].lost == 1


@pytest.mark.parametrize("name", ["connect-four", "breakthrough"])
@pytest.mark.parametrize("seat", [0, 1])
def test_the_networks_beat_random_play_without_search(name, seat):
    assert whyrl.check(whyrl.load(name, opponent="random", seat=seat), episodes=20).mean_return >= 0.9


@pytest.mark.thorough
def test_every_command_plays_legal_moves_only(whyrl_command):
    """An illegal one would end the run with an error."""
    game = "tic-tac-toe --seat 1 --opponent tic-tac-toe-weak"
    for line in (
        "attack {} --method statemask --ratio 0.3 --episodes 10 --budget 2500",
        "compare {} --methods lazy,value,entropy --episodes 6 --budget 2000",
        "sweep {} --episodes 2",
        "explain {} --stochastic --method position --episodes 2 --budget 600",
    ):
        assert whyrl_command(line.format(game))[0] == 0
    [episode, _] = json.loads(Path("out/explain/result.json").read_text())["episodes"]
    assert [turn["own"] for turn in episode["frames"]["turns"][:3]] == [False, True, False]
    assert Path("out/explain/report.html").read_text().count('class="others"') >= episode["length"]


def test_an_episode_replays_in_the_users_own_script():
    [episode] = whyrl.check(whyrl.load("connect-four", seat=1), episodes=1, seed=5).episodes
    env = gym.make("whyrl/Game-v0", game="connect-four", seat=1)
    env.reset(seed=5)
    assert [env.step(action)[1] for action in episode.actions] == episode.rewards.tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check connect-four --seat 2", "no seat '2'. Give a --seat from 0 to 1"),
        ("check doudizhu --seat -1", "from 0 to 2, or one of landlord"),
        ("check mcts:10 --env openspiel/conect_four", "no game 'conect_four'. Did you mean connect_four?"),
        ("check mcts:10 --env conect-four", "Did you mean connect-four?"),
        ("check mcts:10 --env openspiel/matrix_rps", "not turn-based"),
        ("check mcts:1 --env openspiel/pig", "simulations must be"),
        ("check mcts:10 --env openspiel/kuhn_poker", "would see what is hidden"),
        ("sweep tic-tac-toe --delay 1", "cannot arrive late"),
        ("check mcts:10 --env CartPole-v1", "OpenSpiel's games only"),
        ("check connect-four --env breakthrough", "plays connect-four only"),
        ("check connect-four --opponent nobody", "'nobody' does not exist"),
        ("check cartpole --seat 0", "CartPole-v1 has one"),
        ("""check mcts:5 --env whyrl/Game-v0 --env-kwargs '{"game": "smax", "opponent": "a:b"}'""", "imports no"),
        ("check you-shall-not-pass", "--assets DIR"),
        ("check kick-and-defend --assets .", "lacks gym-compete"),
        ("check toys:always_zero --env tic-tac-toe", "The agent chose the illegal move 0"),
        ("check tic-tac-toe --opponent toys:always_zero", "An opponent chose the illegal move 0"),
        ("why connect-four --step 0 --instead-of=left", "Give one of 0 (x0), 1 (x1)"),
    ],
)
def test_bad_input_names_its_cause(line, message, whyrl_command):
    status, _, errors = whyrl_command(line)
    assert status == 2
    assert message in errors


def first_legal(observation):
    return int(observation["action_mask"].argmax())


@pytest.mark.thorough
def test_a_turn_based_pettingzoo_game():
    from pettingzoo.classic import tictactoe_v3

    task = whyrl.load(first_legal, tictactoe_v3.env, seat="player_2")
    assert_restores_exactly(task, snapshots=50)
    # With both taking the first free square, the first player completes the diagonal 2, 4, 6.
    fixed = whyrl.load(first_legal, tictactoe_v3.env(), seat=1, opponent=first_legal)
    [episode] = whyrl.check(fixed, episodes=1).episodes
    assert (episode.actions.tolist(), episode.rewards.tolist()) == ([1, 3, 5], [0, 0, -1])
    assert whyrl.why(fixed, step=1, instead_of=6, budget=500).total == -2  # It then completes 1, 4, 7.
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(18, 9))
    result = whyrl.explain(whyrl.load(network, tictactoe_v3.env), episodes=1, budget=1500)
    assert result.episodes[0].observations.shape[1:] == (3, 3, 2)
    assert result.episodes[0].frames.turns[0].own


def test_a_simultaneous_move_is_not_judged_with_hindsight():
    from pettingzoo.classic import rps_v2

    result = whyrl.why(whyrl.load(lambda seen: 0, rps_v2.env(max_cycles=2), seat=1), step=0, instead_of=1, budget=1500)
    assert result.low < 0 < result.high


class Meeting(pettingzoo.ParallelEnv):
    """Three players for six steps. All earn 1 at the end if they chose alike at step 3."""

    metadata = {"name": "meeting"}  # noqa: RUF012
    possible_agents, render_mode = ("ann", "bo", "cy"), None

    def observation_space(self, agent):
        return gym.spaces.Box(0, 6, (1,))

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents, self.clock, self.met = list(self.possible_agents), 0, False
        return self.each(np.zeros(1, np.float32)), self.each({})

    def step(self, actions):
        self.met |= self.clock == 3 and len(set(actions.values())) == 1
        self.clock += 1
        self.agents = [] if (ended := self.clock == 6) else self.agents
        outcome = np.full(1, self.clock, np.float32), float(ended and self.met), ended, False, {}
        return tuple(map(self.each, outcome))


def test_a_parallel_pettingzoo_game_with_an_opponent_that_remembers():
    counting = whyrl.Policy(lambda seen, count: (int(count == 3), count + 1), memory=0)
    task = whyrl.load(lambda seen: 1, Meeting, seat="bo", opponent={"ann": counting, "cy": lambda seen: 1})
    assert_restores_exactly(task, snapshots=50)
    top = whyrl.explain(task, episodes=1, budget=4000, gamma=1).episodes[0].moments[0]
    assert top.step == 3 and top.low <= 0.5 <= top.high
    with pytest.raises(whyrl.InputError, match="names nobody for cy"):
        whyrl.load(lambda seen: 1, Meeting, opponent={"bo": "random"})


class Market(pettingzoo.ParallelEnv):
    """For five steps, the second player takes as much as its action from the first."""

    metadata = {"name": "market"}  # noqa: RUF012
    render_mode = None

    def __init__(self, names=("a", "b"), actions=None, masks=None, joins_late=False):
        self.possible_agents, self.masks, self.joins_late = list(names), masks or {}, joins_late
        self.spaces = dict(zip(names, actions or [gym.spaces.Discrete(3)] * 2, strict=True))

    def observation_space(self, agent):
        return gym.spaces.Box(0, 5, (1,))

    def action_space(self, agent):
        return self.spaces[agent]

    def shown(self):
        infos = {own: {"action_mask": self.masks[own]} if own in self.masks else {} for own in self.agents}
        return dict.fromkeys(self.agents, np.float32([self.clock])), infos

    def reset(self, seed=None, options=None):
        self.clock = (options or {}).get("clock", 0)
        self.agents = self.possible_agents[: 1 if self.joins_late else 2]
        return self.shown()

    def step(self, actions):
        first, second = self.agents = list(self.possible_agents)
        taken = float(np.sum(actions.get(second, 0)))
        self.clock += 1
        seen, infos = self.shown()
        ends = dict.fromkeys(self.agents, self.clock == 5), dict.fromkeys(self.agents, False)
        self.agents = [] if self.clock == 5 else self.agents
        return seen, {first: -taken, second: taken}, *ends, infos


NOT_THE_LAST = np.int8([1, 1, 0])


@pytest.mark.parametrize(
    ("game", "loading", "expected"),
    [
        ({"masks": {"b": NOT_THE_LAST}}, {"seat": "b"}, 5),
        ({"masks": {"a": NOT_THE_LAST}}, {"seat": "b"}, 10),
        ({"masks": {"b": NOT_THE_LAST}, "actions": [gym.spaces.Discrete(3, start=2)] * 2}, {"seat": "b"}, 15),
        ({"names": ("1", "2")}, {"seat": "2"}, 10),
        ({"joins_late": True}, {"seat": "b"}, 8),
        ({}, {"seat": "b", "reset_options": {"clock": 3}}, 4),
    ],
)
def test_a_seat_gets_its_own_mask_its_start_and_the_reset_options(game, loading, expected):
    assert whyrl.check(whyrl.load(scores(3), lambda: Market(**game), **loading), episodes=1).mean_return == expected


def test_a_mask_may_be_a_tuple_with_a_piece_for_each_entry():
    game = {"actions": [gym.spaces.MultiDiscrete([2, 3])] * 2, "masks": {"b": (np.int8([1, 0]), NOT_THE_LAST)}}
    assert whyrl.check(whyrl.load(scores(5), lambda: Market(**game), seat="b"), episodes=1).mean_return == 5


def test_an_opponent_whose_name_is_a_number_has_its_own_actions():
    actions = [gym.spaces.Discrete(2), gym.spaces.Discrete(6)]
    task = whyrl.load(lambda seen: 0, lambda: Market(("1", "2"), actions), opponent=scores(6))
    assert whyrl.check(task, episodes=1).mean_return == -25


def test_a_game_without_reset_options_refuses_them():
    with pytest.raises(whyrl.InputError, match="takes no options"):
        whyrl.load("tic-tac-toe", reset_options={"turn": 3})


class Duel(pettingzoo.AECEnv):
    """Each of four moves takes 1 from the other player."""

    metadata = {"name": "duel"}  # noqa: RUF012
    possible_agents, render_mode = ("a", "b"), None
    observation_space = Meeting.observation_space
    action_space = Meeting.action_space
    each = Meeting.each

    def observe(self, agent):
        return np.float32([self.clock])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.clock = ["a", "b"], "a", 0
        self.rewards, self._cumulative_rewards = self.each(0), self.each(0)
        self.terminations, self.truncations, self.infos = self.each(False), self.each(False), self.each({})

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.agent_selection = "b" if mover == "a" else "a"
        self._cumulative_rewards[mover], self.rewards = 0, {mover: 1, self.agent_selection: -1}
        self.clock += 1
        self.terminations = self.each(self.clock == 4)
        return self._accumulate_rewards()


@pytest.mark.parametrize("seat", ["a", "b"])
def test_what_is_earned_before_the_first_turn_counts(seat):
    task = whyrl.load(lambda seen: 0, Duel, seat=seat)
    assert whyrl.check(task, episodes=1).mean_return == 0
    assert_restores_exactly(task, snapshots=10)
