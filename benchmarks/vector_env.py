"""Times worker processes beside Gymnasium's vector environments, on two cores."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable

import gymnasium
import numpy as np
import psutil
from absl import app, flags

from benchmarks.reporting import report
from t2rl.envs.gym_batch import GymBatch

_SECONDS = flags.DEFINE_float("seconds", 1.0, "The length of one timing.")
_ROUNDS = flags.DEFINE_integer("rounds", 5, "Timings of each, in turn. The median counts.")
_CORES = 2


class Busy(gymnasium.Env):
    """Spends a millisecond of CPU time on each step."""

    observation_space = gymnasium.spaces.Box(0, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        return np.zeros(4, np.float32), {}

    def step(self, action: int) -> tuple:
        end = time.thread_time() + 1e-3
        while time.thread_time() < end:
            pass
        return np.zeros(4, np.float32), 0.0, False, False, {}


def _steps_per_second(step: Callable[[np.ndarray], object], actions: np.ndarray) -> float:
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS.value:
        step(actions[count % len(actions)])
        count += 1
    return count * actions.shape[1] / elapsed


def _bare_loop(make_env: Callable[[], gymnasium.Env], count: int) -> Callable[[np.ndarray], None]:
    """Returns the environments' own work alone: no wrappers, no seeds and no results kept."""
    envs = [make_env().unwrapped for _ in range(count)]
    for env in envs:
        env.reset(seed=0)

    def step(actions: np.ndarray) -> None:
        for env, action in zip(envs, actions, strict=True):
            if env.step(action)[2]:
                env.reset()

    return step


def _compare(
    name: str, make_env: Callable[[], gymnasium.Env], num_envs: int, peer_class: type, target: float
) -> None:
    actions = np.random.default_rng(0).integers(2, size=(1000, num_envs))
    bare_loop = _bare_loop(make_env, num_envs)
    # As ours does, so that both count real steps only.
    same_step = gymnasium.vector.AutoresetMode.SAME_STEP
    with (
        contextlib.closing(peer_class([make_env] * num_envs, autoreset_mode=same_step)) as peer,
        contextlib.closing(GymBatch(make_env, num_envs, num_workers=_CORES)) as ours,
    ):
        peer.reset(seed=0)
        ours.reset(0)
        runs = [(ours.step, actions[..., None]), (peer.step, actions), (bare_loop, actions)]
        rounds = [[_steps_per_second(*run) for run in runs] for _ in range(_ROUNDS.value)]
    our_speed, peer_speed, bare_speed = map(statistics.median, zip(*rounds, strict=True))
    report(f"{name}, GymBatch with {_CORES} workers", our_speed, unit="steps/s")
    report(f"{name}, {peer_class.__name__}", peer_speed, unit="steps/s")
    report(f"{name}, speed-up", our_speed / peer_speed, at_least=target, unit="x")
    ceiling = _CORES * bare_speed / peer_speed
    report(f"{name}, ceiling ({_CORES} times a bare loop over the steps)", ceiling, unit="x")


def main(_: list[str]) -> None:
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:_CORES])
    cart_pole = functools.partial(gymnasium.make, "CartPole-v1")
    _compare("64 CartPoles", cart_pole, 64, gymnasium.vector.AsyncVectorEnv, 15)
    _compare("16 environments of 1 ms a step", Busy, 16, gymnasium.vector.SyncVectorEnv, 1.6)


if __name__ == "__main__":
    app.run(main)
