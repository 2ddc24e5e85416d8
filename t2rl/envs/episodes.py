"""Adds up the returns of whole episodes."""

from collections.abc import Callable

import numpy as np

from t2rl.envs.batched import BatchedEnv, Step


def scores_of(step: Step) -> np.ndarray:
    """Returns [N]: what the step adds to each reported return."""
    if step.scores is not None:
        return step.scores
    return step.rewards[:, 0] if step.rewards.shape[1] == 1 else step.rewards.mean(1)


def games_over(step: Step) -> np.ndarray:
    """Returns [N]: which environments were really reset."""
    return step.terminated | step.truncated if step.game_over is None else step.game_over


def play_episodes(
    env: BatchedEnv, act: Callable[[Step], np.ndarray], episodes: int, *, seed: int, max_steps: int
) -> np.ndarray:
    """Returns the returns of `episodes` episodes, each cut off at `max_steps`.

    Each round counts one episode from each copy. Taking whichever finish first
    would favour the short ones.
    """
    returns = []
    for round_number in range(-(-episodes // env.num_envs)):
        step = env.reset(
            int(np.random.SeedSequence([seed, round_number]).generate_state(1)[0] >> 1)
        )
        totals = np.zeros(env.num_envs)
        playing = np.arange(env.num_envs) < episodes - round_number * env.num_envs
        for _ in range(max_steps):
            step = env.step(act(step))
            totals += scores_of(step) * playing
            playing &= ~games_over(step)
            if not playing.any():
                break
        returns.append(totals)
    return np.concatenate(returns)[:episodes]
