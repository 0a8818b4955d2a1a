"""Exact effects in a small OpenSpiel game, from its whole tree."""

import functools

import numpy as np

from whyrl._core.seeds import derive


def exact_effects(task, episodes):
    """Of one random move at each step, for a deterministic agent in the first seat against a random opponent."""
    game = task.env_factory.first.game

    def position(moves):
        state = game.new_initial_state()
        for move in moves:
            state.apply_action(move)
        return state

    @functools.cache
    def value(moves):
        if (state := position(moves)).is_terminal():
            return state.returns()[0]
        if state.current_player():
            return np.mean([value((*moves, move)) for move in state.legal_actions()])
        seen = np.array(state.observation_tensor(0), np.float32).reshape(1, *task.layout.shape)
        legal = np.array([state.legal_actions_mask()], bool)
        return value((*moves, int(task.agent.act(seen, task.agent.blank_memory(1), legal, derive(0))[0][0])))

    env, effects = task.env_factory.another(), []
    for episode in episodes:
        env.reset(seed=episode.seed)
        for action in episode.actions:
            moves = tuple(env._state.history())
            effects.append(value(moves) - np.mean([value((*moves, move)) for move in env.move_names()]))
            env.step(action)
    return np.array(effects)
