"""Seats the agent and its opponents at a game, which from then on is one environment like any other."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym

from whyrl._core.catalog.game_specs import GAMES, GameSpec, game_spec, is_game, is_listed_opponent, needs_assets
from whyrl._core.errors import InputError, did_you_mean
from whyrl._core.games.opponents import Opponent, View
from whyrl._core.games.pong import make_pong
from whyrl._core.games.table import Seating, seat_number
from whyrl._core.loading import agents
from whyrl._core.loading.formats.base import BuildOptions
from whyrl._core.loading.imports import names_attribute
from whyrl._core.rollout.task import Task
from whyrl._core.sim import env_factory as sources
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.storage import PathLike


class Players(NamedTuple):
    """What the user said of a game's players."""

    seat: int | str | None = None
    opponent: Any = None
    assets: PathLike | None = None
    view: View = "own"

    def refuse(self, game: Any, name: str) -> None:
        """Settings that this environment does not take."""
        if self.assets is not None and not needs_assets(game):
            raise InputError(f"--assets is for you-shall-not-pass and kick-and-defend, not for {name}. Drop it.")
        if not is_game(game) and (self.seat is not None or self.opponent is not None):
            raise InputError(f"--seat and --opponent are for games with several players, and {name} has one.")


def open_game(game: Any, players: Players, make: Callable[[], Any] | None = None) -> tuple[str, EnvFactory, list[str]]:
    """Its name, its factory, and sentences that say who plays."""
    spec = game_spec(game, players.assets, make)
    players.refuse(game, spec.name)
    empty = spec.table(Seating(None if players.seat is None else str(players.seat), players.view))
    others = [seat for seat in range(len(empty.seats)) if seat != empty.seat]
    if spec.opponent is None and players.opponent is not None:
        raise InputError(f"The other players of {spec.name} cannot be changed. Drop --opponent.")
    chosen = _by_seat(spec.opponent if players.opponent is None else players.opponent, others, empty.seats)
    chosen = {seat: opponent for seat, opponent in chosen.items() if opponent is not None}
    # An agent is tried on a first observation, and reaching one may take moves by the others.
    stand_ins = {seat: Opponent(None, spec.table(Seating(seat))) for seat in ([*chosen, empty.seat] if chosen else ())}
    opponents = {seat: _opponent(spec, seat, opponent, stand_ins) for seat, opponent in chosen.items()}
    notes = []
    if len(empty.seats) > 1:
        notes.append(f"The agent has seat {empty.seats[empty.seat]}.")
    if players.opponent is not None:
        names = dict.fromkeys(map(agents.name_of, chosen.values()))
        notes.append(f"The other players are {', '.join(names)}.")
    elif others:
        notes.append(spec.note or "The other players move at random. Name one with --opponent.")
    seating = Seating(empty.seat, players.view, opponents)
    env_factory = EnvFactory(spec.table(seating), (lambda *_: spec.table(seating)) if spec.is_fresh else None)
    return spec.name, env_factory, notes


def _by_seat(opponent: Any, others: list[int], names: tuple[str, ...]) -> dict[int, Any]:
    if not isinstance(opponent, Mapping):
        return dict.fromkeys(others, opponent)
    chosen = {seat_number(seat, names): one for seat, one in opponent.items()}
    if missing := [names[seat] for seat in others if chosen.get(seat) is None]:
        raise InputError(f"opponent names nobody for {', '.join(missing)}. Give an agent for each, or 'random'.")
    return {seat: chosen[seat] for seat in others}


def _opponent(spec: GameSpec, seat: int, opponent: Any, stand_ins: dict[int, Opponent]) -> Opponent:
    if isinstance(opponent, Task):
        raise InputError("An opponent is given as an agent is, not as a task. Pass what you would pass to whyrl.load.")
    if isinstance(opponent, str) and opponent == "random":
        return Opponent(None, spec.table(Seating(seat, "own", stand_ins)), "own")
    found = agents.read_agent(opponent)
    env = spec.table(Seating(seat, found.view, stand_ins))
    return Opponent(found.build(sources.from_instance(env), BuildOptions()).agent, env, found.view)


def make_game(
    game: Any, seat: Any = None, opponent: Any = None, assets: PathLike | None = None, render_mode: str | None = None
) -> gym.Env:
    """The entry point of `whyrl/Game-v0`, for users' own scripts."""
    named = opponent.values() if isinstance(opponent, Mapping) else [opponent]
    if any(isinstance(one, str) and names_attribute(one) and not is_listed_opponent(one) for one in named):
        # A saved agent may record these arguments, and a file must never make whyrl import anything.
        raise InputError("whyrl/Game-v0 imports no opponent by name. Pass the object itself, or use --opponent.")
    if game == "pong":
        Players(seat, opponent, assets).refuse(game, game)
        return make_pong(render_mode)
    if not is_game(game):
        raise InputError(
            f"Unknown game {game!r}.{did_you_mean(str(game), GAMES)} Give pong, {', '.join(GAMES)} or openspiel/NAME."
        )
    env = open_game(game, Players(seat, opponent, assets))[1].first
    env.render_mode = render_mode
    return env
