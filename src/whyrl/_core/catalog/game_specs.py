"""The games by name, each with its usual opponent, and the adapter for any other."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from whyrl._core.catalog.agent_specs import BOARDS, CATALOG, AgentSpec, board_agent
from whyrl._core.errors import import_extra
from whyrl._core.games.doudizhu.table import DouDizhu
from whyrl._core.games.petting import is_petting_zoo, petting_game
from whyrl._core.games.smax import Smax
from whyrl._core.games.spiel.bots import is_bot
from whyrl._core.games.spiel.table import PREFIX, SpielGame, load_game
from whyrl._core.games.starcraft import StarCraft, is_starcraft
from whyrl._core.games.table import Game, Seating
from whyrl._core.storage import PathLike


class GameSpec(NamedTuple):
    name: str
    table: Callable[[Seating], Game]
    opponent: Any = "random"  # None where the others cannot be changed.
    note: str | None = None
    is_fresh: bool = True  # Whether each table is an instance of its own.


_HUMANOIDS = {"you-shall-not-pass": "YouShallNotPass", "kick-and-defend": "KickAndDefend"}
GAMES = (*BOARDS, "doudizhu", "smax", *_HUMANOIDS)


def needs_assets(game: Any) -> bool:
    return isinstance(game, str) and game in _HUMANOIDS


def is_listed_opponent(opponent: Any) -> bool:
    """Whether it is a name that stands for no file and no code."""
    return isinstance(opponent, str) and (opponent == "random" or opponent in CATALOG or is_bot(opponent))


def is_game(env: Any) -> bool:
    if isinstance(env, str):
        return env in GAMES or env.startswith(PREFIX)
    return _is_spiel(env) or is_petting_zoo(env) or is_starcraft(env)


def _is_spiel(env: Any) -> bool:
    return "pyspiel" in sys.modules and isinstance(env, sys.modules["pyspiel"].Game)


def game_spec(game: Any, assets: PathLike | None, make: Callable[[], Any] | None = None) -> GameSpec:
    """`make` gives further instances of a game that came as an object."""
    if isinstance(game, str) and game in GAMES:
        return _listed(game, assets)
    if isinstance(game, str) or _is_spiel(game):
        loaded = load_game(game.removeprefix(PREFIX)) if isinstance(game, str) else game
        name = f"{PREFIX}{str(loaded).removesuffix('()')}"
        twin = next((listed for listed, own in BOARDS.items() if name == PREFIX + own), None)
        return GameSpec(name, partial(_named, twin, partial(SpielGame, loaded)))
    if is_starcraft(game):
        return GameSpec("StarCraft II", partial(StarCraft, game), None, is_fresh=False)
    name = str(getattr(game, "metadata", {}).get("name", type(game.unwrapped).__name__))
    return GameSpec(name, lambda seating: petting_game(make() if make else game, seating), is_fresh=bool(make))


def _listed(name: str, assets: PathLike | None) -> GameSpec:
    if name in BOARDS:
        table = partial(_named, name, partial(SpielGame, load_game(BOARDS[name])))
        if name == "breakthrough":  # A search of any strength takes ten times as long as all the rest of a step.
            sampling = AgentSpec(partial(board_agent, name, stochastic=True))
            return GameSpec(name, table, sampling, "The opponent is the bundled network, which samples its moves.")
        simulations = 20 if name == "tic-tac-toe" else 100
        return GameSpec(
            name, table, f"mcts:{simulations}", f"The opponent is a tree search of {simulations} simulations."
        )
    if name == "doudizhu":
        return GameSpec(name, partial(_named, name, DouDizhu), name, "The other two players are the bundled networks.")
    if name == "smax":
        note = "Every other unit follows JaxMARL's heuristic policy."
        return GameSpec("SMAX 2s3z, a stand-in for StarCraft II", partial(_named, name, Smax), None, note)
    import_extra("mujoco", "mujoco")
    duel = getattr(import_extra("whyrl._core.games.humanoids.table", "mujoco"), _HUMANOIDS[name])
    note = "This is a port to today's MuJoCo, and the opponent is the published v1 policy."
    return GameSpec(name, partial(_named, name, partial(duel, assets)), name, note)


def _named(name: str | None, table: Callable[[Seating], Game], seating: Seating) -> Game:
    game = table(seating)
    game.catalog_name = name
    return game
