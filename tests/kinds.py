"""One tiny model of each kind that Stable-Baselines3 and sb3-contrib train."""

from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3

VECTOR, PUSH, CHOICE = spaces.Box(-1, 1, (3,)), spaces.Box(-2, 3, (2,)), spaces.Discrete(4)
PICTURE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
ON = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
OFF = {"buffer_size": 20, "learning_starts": 12, "batch_size": 4}
KINDS = {
    "ppo elu": (
        partial(PPO, **ON, policy_kwargs={"activation_fn": torch.nn.ELU, "net_arch": {"pi": [8], "vf": [4]}}),
        *("Mlp", VECTOR, PUSH),
    ),
    "ppo squashed sde": (partial(PPO, **ON, use_sde=True, policy_kwargs={"squash_output": True}), "Mlp", VECTOR, PUSH),
    "a2c multi": (A2C, "Mlp", spaces.MultiDiscrete([3, 2]), spaces.MultiDiscrete([2, 5])),
    "ppo binary": (partial(PPO, **ON), "Mlp", spaces.Discrete(6), spaces.MultiBinary(3)),
    "ppo dict": (partial(PPO, **ON), "MultiInput", spaces.Dict({"b": VECTOR, "a": spaces.Discrete(3)}), CHOICE),
    "ppo cnn": (partial(PPO, **ON), "Cnn", PICTURE, CHOICE),
    "dqn": (partial(DQN, **OFF), "Mlp", VECTOR, CHOICE),
    "qrdqn": (partial(QRDQN, **OFF), "Mlp", VECTOR, CHOICE),
    "sac": (partial(SAC, **OFF), "Mlp", VECTOR, PUSH),
    "td3": (partial(TD3, **OFF), "Mlp", VECTOR, PUSH),
    "tqc": (partial(TQC, **OFF), "Mlp", VECTOR, PUSH),
    "crossq": (partial(CrossQ, **OFF, policy_kwargs={"net_arch": [32]}), "Mlp", VECTOR, PUSH),
    "ars linear": (partial(ARS, zero_policy=False, n_delta=2), "Linear", VECTOR, PUSH),
    "recurrent": (
        partial(RecurrentPPO, **ON, policy_kwargs={"lstm_hidden_size": 5, "n_lstm_layers": 2}),
        *("MlpLstm", VECTOR, PUSH),
    ),
    "maskable": (partial(MaskablePPO, **ON), "Mlp", VECTOR, CHOICE),
}
