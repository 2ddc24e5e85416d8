"""Trains the control problems with their default sets, and some beside the peer.

pip install -e '.[peers]'
python -m benchmarks.control_learning
"""

import statistics
import tempfile
import time
from typing import Any

import torch
from absl import app, flags

import t2rl
from benchmarks.reporting import report

_SEEDS = flags.DEFINE_integer("seeds", 10, "Seeds for each run.", lower_bound=1)
_PEER = flags.DEFINE_bool("peer", True, "Also run Stable-Baselines3, where it has values.")

# A problem, its hparams (by default, its own set) and the least return.
_RUNS = {
    "cart_pole": ("cart_pole", "", 475),
    "cart_pole_dqn": ("cart_pole", "dqn", 475),
    "pendulum": ("pendulum", "", -200),
    "acrobot": ("acrobot", "", -100),
    "mountain_car": ("mountain_car", "", -110),
    "frozen_lake": ("frozen_lake", "", 0.6),
}
# These need extras, and take minutes a seed.
_LONGER_RUNS = {
    "door_key": ("gym:MiniGrid-DoorKey-5x5-v0", "ppo,train_steps=100000", 0.95),
    "fetch": ("gym:MiniGrid-Fetch-5x5-N2-v0", "ppo,train_steps=100000", None),
    "lunar_lander": ("gym:LunarLander-v3", "", 240),
}
# RL Baselines3 Zoo's count of environments, and its values where they are not the defaults.
_ZOO: dict[str, tuple[int, dict[str, Any]]] = {
    "door_key": (8, {"n_steps": 128, "learning_rate": 2.5e-4}),
    "lunar_lander": (
        16,
        {"n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
    ),
}
_CHOSEN = flags.DEFINE_multi_enum("run", list(_RUNS), [*_RUNS, *_LONGER_RUNS], "Which to train.")


def _train(problem: str, hparams: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return t2rl.train(problem, hparams, random_seed=seed, output_dir=folder, device="cpu")


def _peer_seconds() -> float:
    """Returns the time of one run with RL Baselines3 Zoo's values and length."""
    from benchmarks import peer_speed

    return peer_speed.peer_seconds(peer_speed.peer_cart_pole_zoo(0), 100_000)


def _peer_with_equal_time(name: str, seconds: float) -> tuple[float, int]:
    """Returns the score of the peer's PPO on 100 episodes, and the steps that fitted."""
    import stable_baselines3 as sb3
    from minigrid.wrappers import FlatObsWrapper
    from stable_baselines3.common import env_util, evaluation, vec_env

    env_id, (count, options) = _LONGER_RUNS[name][0].removeprefix("gym:"), _ZOO[name]
    wrapper = FlatObsWrapper if name == "door_key" else None
    env: Any = env_util.make_vec_env(env_id, count, 0, wrapper_class=wrapper)
    fresh: Any = env_util.make_vec_env(env_id, 10, 10_000, wrapper_class=wrapper)
    if wrapper:
        env = vec_env.VecNormalize(env)
        fresh = vec_env.VecNormalize(fresh, training=False, norm_reward=False)
    torch.set_num_threads(1)
    peer, deadline = sb3.PPO("MlpPolicy", env, seed=0, **options), time.process_time() + seconds
    peer.learn(10**6, lambda *_: time.process_time() < deadline)
    if wrapper:
        vec_env.sync_envs_normalization(env, fresh)
    return evaluation.evaluate_policy(peer, fresh, 100)[0], peer.num_timesteps


def main(_: list[str]) -> None:
    for name in _CHOSEN.value:
        problem, hparams, least = (_RUNS | _LONGER_RUNS)[name]
        summaries = [_train(problem, hparams, seed) for seed in range(_SEEDS.value)]
        for seed, summary in enumerate(summaries):
            report(f"{name}, seed {seed}, return", summary["eval"]["return"], at_least=least)
        seconds = statistics.median(summary["train_seconds"] for summary in summaries)
        report(f"{name}, median training time", seconds, unit="s")
        if name == "cart_pole" and _PEER.value:
            theirs = _peer_seconds()
            report(f"{name}, Stable-Baselines3's training time", theirs, unit="s")
            report(f"{name}, share of that time", seconds / theirs, at_most=0.2)
        if name in _ZOO and _PEER.value:
            score, steps = _peer_with_equal_time(name, seconds)
            report(f"{name}, Stable-Baselines3, seed 0, after {steps:,} steps", score)


if __name__ == "__main__":
    app.run(main)
