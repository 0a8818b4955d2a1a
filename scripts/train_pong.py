"""Trains the catalog's `pong` and `pong-weak`, in under an hour on one core.

A teacher learns by DQN from the positions in the console's memory. A network that sees only pixels then plays, and
learns the teacher's action and value at every state that it reaches (DAgger). `pong-weak` is that pupil half-trained.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from safetensors.torch import save_file
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy

from whyrl._core.games.pong import OneRound, make_pong
from whyrl._core.games.pong_net import POLICY_ARGUMENTS
from whyrl._core.sim.atari import import_emulator

ROOT = Path(__file__).parents[1]
BALL_X, BALL_Y, PADDLE_Y, OPPONENT_Y = 49, 54, 51, 50  # Addresses in RAM.
BALL_SPEED = 58  # Above 128 while it comes towards the agent.
CEILING, FLOOR, PADDLE_X = 44, 207, 188
MOVES = np.array([0, 2, 3])  # Stay, up and down. The other three actions also press a button that does nothing.
GAMMA, TEMPERATURE = 0.99, 0.02
# What the teacher pays for a lost round, and for each return by the opponent: a flat rally can go on for ever.
LOSS, RETURNED = 1.5, 0.3
ROUNDS, STEPS_A_ROUND, UPDATES_A_ROUND, BATCH = 30, 8_000, 600, 128
LANES, FIRST_SEED = 16, 10**6  # Reports start from seed 0.
WEAK_WIN_RATE = 0.5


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


def save(name, pupil, win_rate):
    weights = {key: value for key, value in pupil.state_dict().items() if not key.startswith(("pi_", "vf_"))}
    metadata = {"format": "1", "gamma": str(GAMMA), "return": f"{win_rate:.2f}"}
    save_file(
        {key: value.contiguous() for key, value in weights.items()},
        ROOT / f"src/whyrl/_core/catalog/agents/{name}.safetensors",
        metadata,
    )


def train_pupil(teacher):
    rng, envs = np.random.default_rng(0), [Positions(make_pong()) for _ in range(LANES)]
    for lane, env in enumerate(envs):
        env.reset(seed=FIRST_SEED + LANES + lane)
    torch.manual_seed(0)
    pupil = ActorCriticPolicy(envs[0].env.observation_space, envs[0].action_space, lambda _: 1e-3, **POLICY_ARGUMENTS)
    pupil.to(memory_format=torch.channels_last)

    def by_teacher(_, positions):
        return MOVES[teacher(torch.from_numpy(positions)).argmax(dim=1).numpy()]

    def by_pupil(pixels, _):
        return pupil.predict(pixels, deterministic=True)[0]

    print(f"The teacher won {np.mean(play(by_teacher, envs, 16_000, rng, 0)[2]):.0%}")
    pixels = np.zeros((ROUNDS * STEPS_A_ROUND, 4, 84, 84), np.uint8)
    positions, weak_is_saved = np.zeros((len(pixels), 15), np.float32), False
    for number in range(ROUNDS):
        new = slice(number * STEPS_A_ROUND, (number + 1) * STEPS_A_ROUND)
        pixels[new], positions[new], won = play(by_pupil if number else by_teacher, envs, STEPS_A_ROUND, rng, 0.03)
        print(f"round {number}: won {np.mean(won):.0%} under noise", flush=True)
        if number > 1 and not weak_is_saved and (weak_is_saved := np.mean(won) >= 0.8 * WEAK_WIN_RATE):
            save("pong-weak", pupil, np.mean(play(by_pupil, envs, 16_000, rng, 0)[2]))
        for update in range(UPDATES_A_ROUND):
            rows = rng.integers(new.stop, size=BATCH)
            imitate(pupil, teacher, pixels[rows], positions[rows], 1 - (number + update / UPDATES_A_ROUND) / ROUNDS)
    save("pong", pupil, np.mean(play(by_pupil, envs, 32_000, rng, 0)[2]))


if __name__ == "__main__":
    torch.set_num_threads(1)
    train_pupil(train_teacher())
