"""Trains the off-policy sets, and gives Stable-Baselines3's SAC the same CPU time.

pip install -e '.[peers,mujoco,robotics]'
python -m benchmarks.off_policy_learning
"""

import statistics
import tempfile
import time
from typing import Any, NamedTuple
from unittest import mock

import torch
from absl import app, flags

import t2rl
from benchmarks.reporting import report
from t2rl.envs import packages
from t2rl.trainer.loop import Loop


class _Run(NamedTuple):
    """`peer` has RL Baselines3 Zoo's values for SAC, where they are not the defaults."""

    env_id: str
    hparams: str
    steps: int
    metric: str
    least: float | None
    peer: dict[str, Any]


_ZOO_MOUNTAIN_CAR = {
    "buffer_size": 50_000,
    "batch_size": 512,
    "ent_coef": 0.1,
    "train_freq": 32,
    "gradient_steps": 32,
    "gamma": 0.9999,
    "tau": 0.01,
    "learning_starts": 0,
    "use_sde": True,
    "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
}
_ZOO_FETCH_REACH = {
    "gamma": 0.95,
    "learning_rate": 1e-3,
    "learning_starts": 1000,
    "policy_kwargs": {"net_arch": [64, 64]},
}
_ZOO_MUJOCO = {"learning_starts": 10_000}
_RUNS = {
    "pendulum": _Run("Pendulum-v1", "sac", 20_000, "return", -170, {"learning_rate": 1e-3}),
    "mountain_car": _Run(
        "MountainCarContinuous-v0", "sac", 50_000, "return", 90, _ZOO_MOUNTAIN_CAR
    ),
    "fetch_reach": _Run("FetchReach-v4", "sac_her", 20_000, "success_rate", 0.95, _ZOO_FETCH_REACH),
    "hopper": _Run("Hopper-v5", "sac", 1_000_000, "return", 2300, _ZOO_MUJOCO),
    "half_cheetah": _Run("HalfCheetah-v5", "sac_mujoco", 2_000_000, "return", 9500, _ZOO_MUJOCO),
}

_CHOSEN = flags.DEFINE_multi_enum("run", list(_RUNS), list(_RUNS), "Which to train.")
_SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "The seeds of each run.")
_PEER_SEEDS = flags.DEFINE_list("peer_seeds", ["0", "1", "2"], "Those of Stable-Baselines3.")
_HPARAMS = flags.DEFINE_string("hparams", None, "Another set, in place of each run's own.")


def _train(run: _Run, seed: int) -> tuple[float, float]:
    """Returns the score, and the CPU-seconds of training with its validations and checkpoints."""
    seconds, untimed = [], Loop.run

    def timed(loop: Loop) -> None:
        started = time.process_time()
        untimed(loop)
        seconds.append(time.process_time() - started)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Loop, "run", timed),
        mock.patch("t2rl.io.videos.preview", return_value=b""),
    ):
        options: dict[str, Any] = {"random_seed": seed, "output_dir": folder, "device": "cpu"}
        hparams = _HPARAMS.value or run.hparams
        summary = t2rl.train(f"gym:{run.env_id}", hparams, train_steps=run.steps, **options)
    return summary["eval"][run.metric], sum(seconds)


def _train_peer(run: _Run, seed: int, seconds: float) -> tuple[float, int]:
    """Returns the score on 100 episodes, and the steps that fitted into the time."""
    import stable_baselines3 as sb3
    from stable_baselines3.common import env_util, evaluation, vec_env

    def make(count: int, first_seed: int) -> Any:
        return env_util.make_vec_env(
            lambda: packages.make(packages.spec_of(run.env_id)), count, first_seed
        )

    env, fresh, policy, options = make(1, seed), make(10, 10_000 + seed), "MlpPolicy", run.peer
    if has_goals := run.metric == "success_rate":
        env, fresh = vec_env.VecNormalize(env), vec_env.VecNormalize(fresh, training=False)
        policy, options = "MultiInputPolicy", options | {"replay_buffer_class": sb3.HerReplayBuffer}
    torch.set_num_threads(1)
    peer = sb3.SAC(policy, env, seed=seed, device="cpu", **options)
    deadline = time.process_time() + seconds
    peer.learn(run.steps, lambda *_: time.process_time() < deadline)
    successes = []

    def note(local: dict[str, Any], _: object) -> None:
        if local["done"]:
            successes.append(float(local["info"].get("is_success", 0)))

    if has_goals:
        vec_env.sync_envs_normalization(env, fresh)
    mean, _ = evaluation.evaluate_policy(peer, fresh, 100, callback=note)
    return statistics.fmean(successes) if has_goals else mean, peer.num_timesteps


def main(_: list[str]) -> None:
    for name in _CHOSEN.value:
        run, times = _RUNS[name], []
        for seed in map(int, _SEEDS.value):
            score, seconds = _train(run, seed)
            times.append(seconds)
            report(f"{name}, seed {seed}, {run.metric}", score, at_least=run.least)
        report(f"{name}, median training time", statistics.median(times), unit="CPU-seconds")
        for seed in map(int, _PEER_SEEDS.value):
            score, steps = _train_peer(run, seed, statistics.median(times))
            report(f"{name}, Stable-Baselines3, seed {seed}, after {steps:,} steps", score)


if __name__ == "__main__":
    app.run(main)
