"""Trains the catalog's `pong` and `pong-weak`, in about an hour on one core.

A teacher learns by DQN from the positions in the console's memory. A network that sees only pixels then plays, and
learns the teacher's action and value at every state that it reaches (DAgger). `pong-weak` is that pupil half-trained.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy

from whyrl._core.games.pong import OneRound, make_pong
from whyrl._core.games.pong_net import POLICY_ARGUMENTS
from whyrl._core.sim.engines.atari import import_emulator

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "src/whyrl/_core/catalog/agents"
BALL_X, BALL_Y, PADDLE_Y, OPPONENT_Y = 49, 54, 51, 50  # Addresses in RAM.
BALL_SPEED = 58  # Above 128 while it comes towards the agent.
CEILING, FLOOR, PADDLE_X = 44, 207, 188
MOVES = np.array([0, 2, 3])  # Stay, up and down. The other three actions also press a button that does nothing.
GAMMA, TEMPERATURE = 0.99, 0.02
# What the teacher pays for a lost round, and for each return by the opponent: a flat rally can go on for ever.
LOSS, RETURNED = 1.5, 0.3
ROUNDS, STEPS_A_ROUND, UPDATES_A_ROUND, BATCH = 30, 8_000, 600, 128
LANES, FIRST_SEED = 16, 10**6  # Reports start from seed 0.
WEAK_WIN_RATE, POLISHING_ROUNDS = 0.5, 7


class Positions(gym.Wrapper):
    """Shows positions and speeds, and puts the game's own observation into `info`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (15,))

    def reset(self, **arguments):
        seen, _ = self.env.reset(**arguments)
        self.trail = [self.read()] * 3
        return self.features(), {"seen": seen}

    def step(self, action):
        seen, *outcome, _ = self.env.step(action)
        self.trail = [*self.trail[1:], self.read()]
        return self.features(), *outcome, {"seen": seen}

    def read(self):
        return self.unwrapped.ale.getRAM()[[BALL_X, BALL_Y, PADDLE_Y, OPPONENT_Y]].tolist()

    def features(self):
        oldest, before, (x, y, paddle, opponent) = self.trail
        across, down = np.clip([x - before[0], y - before[1]], -20, 20)
        wait = min((PADDLE_X - x) / across, 30) if across > 0 else 30
        height = FLOOR - CEILING
        landing = FLOOR - abs((y + down * wait - CEILING) % (2 * height) - height) if across > 0 else 128
        miss = landing - paddle - 6
        places = (x - 128) / 40, (y - 128) / 40, (paddle - 128) / 40, (opponent - 128) / 40, (landing - 128) / 40
        speeds = across / 4, down / 8, (paddle - before[2]) / 10, (before[2] - oldest[2]) / 10
        nearness = wait / 15, 3 / (1 + max(wait, 0)), miss / 40, 2 * np.tanh(miss / 12), np.tanh((y - paddle - 6) / 20)
        return np.array([*places, *speeds, *nearness, (y - opponent) / 30], np.float32)


class Drill(gym.Wrapper):
    """For the teacher: three moves, costs of its own, and starts from a stock of them, which is quicker."""

    action_space = gym.spaces.Discrete(len(MOVES))

    def __init__(self, env):
        super().__init__(env)
        self.starts = []

    def reset(self, **arguments):
        ale = self.unwrapped.ale
        if len(self.starts) < 20:
            self.env.reset(**arguments)
            self.starts.append(ale.cloneState())
        ale.restoreState(self.starts[self.np_random.integers(len(self.starts))])
        return ale.getRAM(), {}

    def step(self, action):
        before = self.unwrapped.ale.getRAM()
        seen, reward, terminated, truncated, info = self.env.step(MOVES[action])
        returned = before[BALL_SPEED] < 128 < seen[BALL_SPEED]
        return seen, (reward or -LOSS) if terminated else -RETURNED * returned, terminated, truncated, info


def train_teacher():
    if not (path := ROOT / "out/pong/teacher.zip").exists():
        game = import_emulator().AtariEnv
        env = make_vec_env(lambda: Positions(Drill(OneRound(game("pong", obs_type="ram")))), LANES, seed=FIRST_SEED)
        model = DQN(
            "MlpPolicy",
            env,
            learning_rate=lambda left: 8e-4 * left,
            buffer_size=400_000,
            batch_size=256,
            gamma=GAMMA,
            train_freq=1,
            n_steps=6,
            target_update_interval=4_000,
            exploration_fraction=0.12,
            exploration_final_eps=0.01,
            policy_kwargs={"net_arch": [128, 128, 128]},
            seed=0,
            verbose=1,
        )
        model.learn(900_000, log_interval=500).save(path)
    return DQN.load(path).q_net


@torch.no_grad()
def play(choose, envs, steps, rng, noise):
    """Pixels, the teacher's positions, and the outcome of every round that ended."""
    shown, pixels, positions, outcomes = [env.reset() for env in envs], [], [], []
    for _ in range(steps // len(envs)):
        positions.append(np.stack([features for features, _ in shown]))
        pixels.append(np.stack([info["seen"] for _, info in shown]))
        for lane, action in enumerate(choose(pixels[-1], positions[-1])):
            features, reward, *ended, info = envs[lane].step(rng.integers(6) if rng.random() < noise else action)
            shown[lane] = envs[lane].reset() if any(ended) else (features, info)
            outcomes += [reward] * any(ended)
    return np.concatenate(pixels), np.concatenate(positions), outcomes


def imitate(pupil, teacher, pixels, positions, left):
    with torch.no_grad():
        worth, wanted = teacher(torch.from_numpy(positions)), torch.zeros(len(pixels), 6)
    wanted[:, MOVES] = (worth / TEMPERATURE).softmax(dim=1)
    stakes = 0.3 + (worth.amax(dim=1) - worth.amin(dim=1)).clamp(max=0.5) * 4
    features = pupil.extract_features(torch.from_numpy(pixels))
    loss = stakes @ torch.nn.functional.cross_entropy(pupil.action_net(features), wanted, reduction="none") / BATCH
    pupil.optimizer.zero_grad()
    (loss + 4 * (pupil.value_net(features)[:, 0] - (worth.amax(dim=1) + LOSS) / (1 + LOSS)).square().mean()).backward()
    pupil.optimizer.param_groups[0]["lr"] = 1e-3 * left
    pupil.optimizer.step()


def save(path, pupil, win_rate):
    weights = {key: value.contiguous() for key, value in pupil.state_dict().items() if key[:3] not in ("pi_", "vf_")}
    save_file(weights, path, {"format": "1", "gamma": str(GAMMA), "return": f"{win_rate:.2f}"})


class School:
    def __init__(self, teacher, seed):
        self.teacher, self.rng = teacher, np.random.default_rng(seed)
        self.envs = [Positions(make_pong()) for _ in range(LANES)]
        for lane, env in enumerate(self.envs):
            env.reset(seed=FIRST_SEED + (1 + seed) * LANES + lane)
        torch.manual_seed(0)
        spaces = self.envs[0].env.observation_space, self.envs[0].action_space
        self.pupil = ActorCriticPolicy(*spaces, lambda _: 1e-3, **POLICY_ARGUMENTS).to(
            memory_format=torch.channels_last
        )
        self.pixels = np.zeros((ROUNDS * STEPS_A_ROUND, 4, 84, 84), np.uint8)
        self.positions, self.count = np.zeros((len(self.pixels), 15), np.float32), 0

    def by_teacher(self, _, positions):
        return MOVES[self.teacher(torch.from_numpy(positions)).argmax(dim=1).numpy()]

    def by_pupil(self, pixels, _):
        return self.pupil.predict(pixels, deterministic=True)[0]

    def win_rate(self, choose, steps):
        return np.mean(play(choose, self.envs, steps, self.rng, 0)[2])

    def collect(self, choose):
        new, self.count = slice(self.count, self.count + STEPS_A_ROUND), self.count + STEPS_A_ROUND
        self.pixels[new], self.positions[new], won = play(choose, self.envs, STEPS_A_ROUND, self.rng, 0.03)
        print(f"{self.count:,} steps: won {np.mean(won):.0%} under noise", flush=True)
        return np.mean(won)

    def study(self, rows, lr_scale):
        imitate(self.pupil, self.teacher, self.pixels[rows], self.positions[rows], lr_scale)


def train_pupil(teacher):
    if (path := ROOT / "out/pong/pupil.safetensors").exists():
        return load_file(path)
    school, weak_is_saved = School(teacher, seed=0), False
    print(f"The teacher won {school.win_rate(school.by_teacher, 16_000):.0%}")
    for number in range(ROUNDS):
        won = school.collect(school.by_pupil if number else school.by_teacher)
        if number > 1 and not weak_is_saved and (weak_is_saved := won >= 0.8 * WEAK_WIN_RATE):
            save(FOLDER / "pong-weak.safetensors", school.pupil, school.win_rate(school.by_pupil, 16_000))
        for update in range(UPDATES_A_ROUND):
            school.study(
                school.rng.integers(school.count, size=BATCH), 1 - (number + update / UPDATES_A_ROUND) / ROUNDS
            )
    save(path, school.pupil, school.win_rate(school.by_pupil, 32_000))
    return load_file(path)


def polish(teacher, weights):
    """Goes on with new states, drawn by how much the teacher sees at stake in each."""
    school = School(teacher, seed=1)
    school.pupil.load_state_dict(weights, strict=False)  # The other names are aliases.
    for number in range(POLISHING_ROUNDS):
        for _ in range(2 if number else 8):
            school.collect(school.by_pupil)
        with torch.no_grad():
            stakes = 0.02 + np.ptp(teacher(torch.from_numpy(school.positions[: school.count])).numpy(), axis=1).clip(
                0, 1
            )
        for update, rows in enumerate(school.rng.choice(school.count, (1000, BATCH), p=stakes / stakes.sum())):
            school.study(rows, 0.4 * (1 - (number + update / 1000) / POLISHING_ROUNDS))
    save(FOLDER / "pong.safetensors", school.pupil, school.win_rate(school.by_pupil, 32_000))


if __name__ == "__main__":
    torch.set_num_threads(1)
    polish(teacher := train_teacher(), train_pupil(teacher))
