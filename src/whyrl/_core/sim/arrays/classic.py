"""Classic control, and CliffWorld. Operations keep Gymnasium's precision, so that results agree to rounding."""

from typing import Any

import numpy as np

from whyrl._core.sim import cliffworld

Stepped = tuple[np.ndarray, np.ndarray, np.ndarray]


class _Classic:
    draws = False

    def __init__(self, env: Any) -> None:
        self.env = env

    def read(self, env: Any) -> np.ndarray:
        return np.array(env.state, np.float64)

    def observe(self, states: np.ndarray) -> np.ndarray:
        return _rows(*states)


def _rows(*columns: np.ndarray) -> np.ndarray:
    return np.stack(columns, axis=1, dtype=np.float32)


class CartPole(_Classic):
    def step(self, states: np.ndarray, actions: np.ndarray, draws: Any) -> Stepped:
        env = self.env
        position, speed, angle, spin = states
        sin = np.sin(angle)
        cos = np.cos(angle)
        push = (
            np.where(actions == 1, env.force_mag, -env.force_mag) + env.polemass_length * spin**2 * sin
        ) / env.total_mass
        arm = env.length * (4 / 3 - env.masspole * cos**2 / env.total_mass)
        spin_rate = (env.gravity * sin - cos * push) / arm
        next_speed = speed + env.tau * (push - env.polemass_length * spin_rate * cos / env.total_mass)
        next_spin = spin + env.tau * spin_rate
        explicit = env.kinematics_integrator == "euler"
        position = position + env.tau * (speed if explicit else next_speed)
        angle = angle + env.tau * (spin if explicit else next_spin)
        fallen = (np.abs(position) > env.x_threshold) | (np.abs(angle) > env.theta_threshold_radians)
        rewards = np.where(fallen, -1.0, 0.0) if env._sutton_barto_reward else np.ones(len(actions))
        return np.stack([position, next_speed, angle, next_spin]), rewards, fallen


class Pendulum(_Classic):
    def step(self, states: np.ndarray, actions: np.ndarray, draws: Any) -> Stepped:
        env = self.env
        angle, spin = states
        torque = actions[:, 0].clip(-env.max_torque, env.max_torque)
        cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        acceleration = 3 * env.g / (2 * env.l) * np.sin(angle) + 3 / (env.m * env.l**2) * torque
        spin = (spin + acceleration * env.dt).clip(-env.max_speed, env.max_speed)
        return np.stack([angle + spin * env.dt, spin]), -cost, np.zeros(len(actions), bool)

    def observe(self, states: np.ndarray) -> np.ndarray:
        return _rows(np.cos(states[0]), np.sin(states[0]), states[1])


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi


class Acrobot(_Classic):
    def step(self, states: np.ndarray, actions: np.ndarray, draws: Any) -> Stepped:
        env = self.env
        torque = np.array(env.AVAIL_TORQUE, float)[actions]
        dt = env.dt
        k1 = self._rates(states, torque)
        k2 = self._rates(states + dt / 2 * k1, torque)
        k3 = self._rates(states + dt / 2 * k2, torque)
        k4 = self._rates(states + dt * k3, torque)
        states = states + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        limits = np.array([[env.MAX_VEL_1], [env.MAX_VEL_2]])
        states = np.vstack([_wrapped(states[:2]), states[2:].clip(-limits, limits)])
        above_bar = -np.cos(states[0]) - np.cos(states[0] + states[1]) > 1
        return states, np.where(above_bar, 0.0, -1.0), above_bar

    def _rates(self, states: np.ndarray, torque: np.ndarray) -> np.ndarray:
        """The two-link equations of motion, with the mass matrix [[whole, cross], [cross, outer]]."""
        env = self.env
        shoulder, elbow, shoulder_spin, elbow_spin = states
        mass1 = env.LINK_MASS_1
        mass2 = env.LINK_MASS_2
        length = env.LINK_LENGTH_1
        center1 = env.LINK_COM_POS_1
        center2 = env.LINK_COM_POS_2
        coupling = mass2 * length * center2
        outer = mass2 * center2**2 + env.LINK_MOI
        cross = outer + coupling * np.cos(elbow)
        whole = mass1 * center1**2 + mass2 * length**2 + env.LINK_MOI + 2 * cross - outer
        swing = coupling * np.sin(elbow)
        elbow_load = mass2 * center2 * 9.8 * np.sin(shoulder + elbow)
        shoulder_load = (
            (mass1 * center1 + mass2 * length) * 9.8 * np.sin(shoulder)
            - swing * elbow_spin * (elbow_spin + 2 * shoulder_spin)
            + elbow_load
        )
        if env.book_or_nips != "nips":
            elbow_load = elbow_load + swing * shoulder_spin**2
        elbow_rate = (torque + cross / whole * shoulder_load - elbow_load) / (outer - cross**2 / whole)
        return np.stack([shoulder_spin, elbow_spin, -(cross * elbow_rate + shoulder_load) / whole, elbow_rate])

    def observe(self, states: np.ndarray) -> np.ndarray:
        shoulder, elbow, *spins = states
        return _rows(np.cos(shoulder), np.sin(shoulder), np.cos(elbow), np.sin(elbow), *spins)


class MountainCar(_Classic):
    def step(self, states: np.ndarray, actions: np.ndarray, draws: Any) -> Stepped:
        states, arrived = self._drive(states, (actions - 1) * self.env.force, self.env.gravity)
        return states, np.full(len(actions), -1.0), arrived

    def _drive(self, states: np.ndarray, push: np.ndarray, gravity: float) -> tuple[np.ndarray, np.ndarray]:
        env = self.env
        position, speed = states
        speed = (speed + (push - gravity * np.cos(3 * position))).clip(-env.max_speed, env.max_speed)
        position = (position + speed).clip(env.min_position, env.max_position)
        speed = np.where((position == env.min_position) & (speed < 0), 0, speed)
        return np.stack([position, speed]), (position >= env.goal_position) & (speed >= env.goal_velocity)


class ContinuousMountainCar(MountainCar):
    def step(self, states: np.ndarray, actions: np.ndarray, draws: Any) -> Stepped:
        env = self.env
        throttle = actions[:, 0]
        states, arrived = self._drive(states, throttle.clip(env.min_action, env.max_action) * env.power, 0.0025)
        rewards = 100.0 * arrived - 0.1 * throttle.astype(np.float64) ** 2
        return states.astype(np.float32).astype(np.float64), rewards, arrived


class CliffWorld(_Classic):
    def step(self, states: np.ndarray, actions: np.ndarray, draws: Any) -> Stepped:
        states = cliffworld.advance(states, actions.T, self.env.mass, self.env.friction, self.env.vertical_thrust)
        return states, np.sum(list(cliffworld.reward_parts(states).values()), axis=0), cliffworld.ended(states)
