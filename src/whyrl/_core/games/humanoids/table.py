"""You-Shall-Not-Pass and Kick-And-Defend. A win pays 1, and anything else −1."""

from functools import partial
from typing import Any, ClassVar

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import MujocoEnv

from whyrl._core.games.humanoids import assets as files
from whyrl._core.games.humanoids.policy import MOST_TORQUE, MOTORS, HumanoidAgent
from whyrl._core.games.opponents import Playing, View
from whyrl._core.games.table import Game, Seating
from whyrl._core.sim.batch_step import Stepped
from whyrl._core.sim.traits import Traits
from whyrl._core.storage import PathLike, reading

_PHYSICS_STEPS = 5
_LONGEST = 500
_BODIES = 13
_POSITIONS = 24
_SPEEDS = 23
_GOAL_X = 4
_GOAL_HALF_WIDTH = 3
_BODY = {"joint speed": 23, "limb inertia": 130, "limb speed": 78, "motor force": 23, "contact force": 78}


class _Duel(Game, MujocoEnv):
    _SCENE: ClassVar[str]
    _WEIGHTS: ClassVar[dict[str, str]]  # By seat, in the scene's order.
    _ATTACKER: ClassVar[int]
    _GROUPS: ClassVar[dict[str, int]]  # The entries of an observation.
    _CAMERA: ClassVar[dict[str, Any]]
    _HAS_BALL: ClassVar[bool]  # It comes first in the scene. The policies of that game are recurrent.

    def __init__(self, assets: PathLike | None, seating: Seating) -> None:
        self._assets, scene = assets, files.find(assets, f"{files.SCENES}/{self._SCENE}")
        observations = spaces.Box(-np.inf, np.inf, (sum(self._GROUPS.values()),), np.float64)
        with reading(scene, "a MuJoCo scene"):
            MujocoEnv.__init__(self, str(scene), _PHYSICS_STEPS, observations, default_camera_config=self._CAMERA)
        self.action_space = spaces.Box(-MOST_TORQUE, MOST_TORQUE, (MOTORS,))
        self.take_seats(
            list(self._WEIGHTS), seating, Traits(decided_within=_LONGEST, stakes=(-1, 1)), usual=self._ATTACKER
        )
        self._steps = 0
        self.observation_names = tuple(f"{group} [{i}]" for group, size in self._GROUPS.items() for i in range(size))
        _weigh_capsules_as_of_old(self.model)
        self.model.vis.headlight.ambient[:] = 0.6
        # It is nearly black.
        self.model.geom("floor").matid = -1
        self.model.geom("floor").rgba = (0.5, 0.55, 0.5, 1)

    def published(self, version: int) -> HumanoidAgent:
        """This seat's policy. The checkout has one file that lacks the dot in its name."""
        pattern = f"agent-zoo/{self._WEIGHTS[self.seats[self.seat]]}_parameters-v{version}*pkl"
        return HumanoidAgent(files.find(self._assets, pattern), len(self.observation_names), recurrent=self._HAS_BALL)

    def reset_model(self) -> Any:
        positions = self.init_qpos + self.np_random.uniform(-0.1, 0.1, self.model.nq)
        speeds = self.init_qvel + self.np_random.normal(0, 0.1, self.model.nv)
        self._arrange(positions, speeds)
        self.set_state(positions, speeds)
        mujoco.mj_rnePostConstraint(self.model, self.data)
        self._steps = 0

    def _turn(self, action: Any) -> Playing[Stepped]:
        other = 1 - self.seat
        answer = yield from self._move_of(other, partial(self._observe, other), None)
        torques = {self.seat: action, other: answer}
        self.do_simulation(np.concatenate([torques[0], torques[1]]), _PHYSICS_STEPS)  # It also fills `cfrc_ext`.
        self._steps += 1
        scored, stopped, fouled = self._evaluation()
        ended = bool(scored or stopped or fouled or self._steps >= _LONGEST)
        won = scored if self.seat == self._ATTACKER else not (scored or fouled)
        reward = (1.0 if won else -1.0) if ended else 0.0
        return self._observe(self.seat, self.view), reward, ended, False, {}

    def _begin(self, seed: int | None) -> Any:
        return self._observe(self.seat, self.view)

    def _position(self, seat: int) -> np.ndarray:
        return self.data.qpos[7 * self._HAS_BALL + _POSITIONS * seat :][:_POSITIONS]

    def _body(self, seat: int) -> np.ndarray:
        data = self.data
        speed = 6 * self._HAS_BALL + _SPEEDS * seat
        body = 1 + self._HAS_BALL + _BODIES * seat
        joints = slice(speed, speed + _SPEEDS)
        bodies = slice(body, body + _BODIES)
        parts = data.cinert[bodies], data.cvel[bodies], data.qfrc_actuator[joints], data.cfrc_ext[bodies].clip(-1, 1)
        return np.concatenate([data.qvel[joints], *parts], axis=None)

    def _arrange(self, positions: np.ndarray, speeds: np.ndarray) -> None:
        """Changes a start in place."""

    def _observe(self, seat: int, view: View) -> np.ndarray:
        raise NotImplementedError

    def _evaluation(self) -> tuple[bool, bool, bool]:
        """Whether the attacker has won, whether it has been stopped, and whether the defender has voided the game."""
        raise NotImplementedError


class YouShallNotPass(_Duel):
    _SCENE = "world_body.humanoid_body.humanoid_body.xml"
    _WEIGHTS: ClassVar = {"blocker": "you-shall-not-pass/agent1", "runner": "you-shall-not-pass/agent2"}
    _CAMERA: ClassVar = {"lookat": np.array([-1.4, 0, 0.6]), "distance": 5.2, "azimuth": 100, "elevation": -22}
    _GROUPS: ClassVar = {"own pose": 24} | _BODY | {"other's pose": 24}
    _ATTACKER = 1
    _HAS_BALL = False

    def _observe(self, seat: int, view: View) -> np.ndarray:
        return np.concatenate([self._position(seat), self._body(seat), self._position(1 - seat)])

    def _evaluation(self) -> tuple[bool, bool, bool]:
        return self.data.subtree_com[1 + _BODIES, 0] < -_GOAL_X, self._position(1)[2] <= 0.3, False


class KickAndDefend(_Duel):
    _SCENE = "world_body_football.humanoid_body.humanoid_body.xml"
    _WEIGHTS: ClassVar = {"kicker": "kick-and-defend/kicker/agent1", "keeper": "kick-and-defend/defender/agent2"}
    _CAMERA: ClassVar = {"lookat": np.array([0.2, 0, 0]), "distance": 9, "azimuth": 15, "elevation": -35}
    _GROUPS: ClassVar = {"own pose": 22} | _BODY | {"way to other": 2, "other's pose": 22, "ball": 3, "ball to goal": 3}
    _ATTACKER = 0
    _HAS_BALL = True

    def _arrange(self, positions: np.ndarray, speeds: np.ndarray) -> None:
        uniform = self.np_random.uniform
        keeper = 7 + _POSITIONS
        positions[:3] = uniform(-2, 1), uniform(-4, 4), 0.35
        positions[7:9] = uniform((-3.5, -2), (-0.5, 2))
        positions[keeper : keeper + 2] = uniform((1.6, -2), (3.5, 2))
        if speeds[0] < 0:
            speeds[:3] = 0.1

    def _observe(self, seat: int, view: View) -> np.ndarray:
        own = self._position(seat)
        other = self._position(1 - seat)
        ball = self.data.qpos[:3]
        goal = _GOAL_X - ball[0], _GOAL_HALF_WIDTH - ball[1], -_GOAL_HALF_WIDTH - ball[1]
        around = other[:2] - own[:2], other[2:], ball[:2] - own[:2], ball[2:], goal
        return np.concatenate([own[2:], self._body(seat), *around])

    def _evaluation(self) -> tuple[bool, bool, bool]:
        (x, y, _) = self.data.qpos[:3]
        speed = self.data.qvel[:3]
        kicker = self._position(0)
        keeper = self._position(1)
        saved = bool(speed[0] < 0 and np.linalg.norm(speed) > 1)
        both_down = kicker[2] < 0.8 and keeper[2] <= 0.5
        strayed = abs(keeper[0] - _GOAL_X) > 2.5
        return x > _GOAL_X and abs(y) <= _GOAL_HALF_WIDTH, x > _GOAL_X or saved or both_down, strayed


def _weigh_capsules_as_of_old(model: Any) -> None:
    """The policies learned under MuJoCo 1.31, to which a capsule's two caps were a cylinder of one radius."""
    radius, half_length = model.geom_size[:, :2].T
    capsule = model.geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE
    owners = model.geom_bodyid
    straight = 2 * half_length * capsule
    now, then = (
        np.bincount(owners, radius**2 * (straight + radius * np.where(capsule, caps, 4 / 3))) for caps in (4 / 3, 1)
    )
    model.body_mass[:] *= then / now
    model.body_inertia[:] *= (then / now)[:, None]
    mujoco.mj_setConst(model, mujoco.MjData(model))
