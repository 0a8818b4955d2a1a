"""Trains the catalog's agents and writes their weights into the package.

python scripts/train_catalog.py cartpole cartpole-fragile pendulum cliffworld cliffworld-naive
"""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import whyrl

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "src/whyrl/_core/catalog/agents"


def cartpole() -> PPO:
    env = make_vec_env("CartPole-v1", 8, seed=0)
    model = PPO(
        "MlpPolicy", env, n_steps=64, batch_size=256, gae_lambda=0.9, learning_rate=lambda left: 1e-3 * left, seed=0
    )
    return model.learn(150_000)


def fragile_cartpole() -> PPO:
    """Stopped at the first update after which it fails in only about one episode of five."""
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8, seed=0), n_steps=32, batch_size=256, n_epochs=4, seed=0)
    env = make_vec_env("CartPole-v1", 50, seed=1)
    while True:
        model.learn(512, reset_num_timesteps=False)
        _, lengths = evaluate_policy(model, env, n_eval_episodes=100, return_episode_rewards=True)
        if 10 <= sum(length < 500 for length in lengths) <= 30:
            return model


def pendulum() -> PPO:
    env = make_vec_env("Pendulum-v1", 8, seed=0)
    model = PPO(
        "MlpPolicy", env, n_steps=256, batch_size=128, gamma=0.95, learning_rate=lambda left: 2e-3 * left, seed=0
    )
    return model.learn(400_000)


def with_ppo(name: str, recipe: Callable[[], PPO]) -> None:
    model = recipe()
    mean, _ = evaluate_policy(model, model.get_env(), n_eval_episodes=100)
    metadata = {"format": "1", "gamma": str(model.gamma), "return": f"{mean:.1f}"}
    save_file(model.policy.state_dict(), FOLDER / f"{name}.safetensors", metadata)
    print(name, metadata)


def with_whyrl(name: str, algo: str) -> None:
    """It shares its run with benchmarks/cliffworld.py."""
    run = ROOT / "out/cliffworld" / algo / "0"
    print(whyrl.train("whyrl/CliffWorld-v0", algo, out=run, resume=True))
    (FOLDER / name).mkdir(exist_ok=True)
    for file in run.glob("agent.*"):
        shutil.copy(file, FOLDER / name)


RECIPES = {
    "cartpole": partial(with_ppo, recipe=cartpole),
    "cartpole-fragile": partial(with_ppo, recipe=fragile_cartpole),
    "pendulum": partial(with_ppo, recipe=pendulum),
    "cliffworld": partial(with_whyrl, algo="drnr-ddpg"),
    "cliffworld-naive": partial(with_whyrl, algo="ddpg"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=RECIPES)
    torch.set_num_threads(1)
    for name in parser.parse_args().names:
        RECIPES[name](name)
