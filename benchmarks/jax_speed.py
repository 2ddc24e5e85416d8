"""Speed beside two JAX libraries on one core: SBX's SAC on Hopper, and rejax's PPO on CartPole.

python -m venv /tmp/jax && /tmp/jax/bin/pip install -e '.[peers,mujoco]' sbx-rl
/tmp/jax/bin/pip install --no-deps rejax gymnax==0.0.9 distrax chex toolz seaborn
python -m benchmarks.jax_speed --jax_python=/tmp/jax/bin/python
"""

import json
import math
import os
import subprocess
import sys
import tempfile

import numpy as np
from absl import app, flags

from benchmarks.reporting import report

_JAX_PYTHON = flags.DEFINE_string("jax_python", sys.executable, "A Python with SBX and rejax.")
_SEEDS = flags.DEFINE_integer("seeds", 5, "Runs of each side on CartPole.", lower_bound=1)
_TURNS = flags.DEFINE_integer("turns", 5, "Timed turns of each side on Hopper.", lower_bound=1)
_SIDES, _STARTS = ("t2rl", "rejax"), ("cold", "warm")


def _output(module: str, *arguments: str) -> str:
    command = [_JAX_PYTHON.value, "-m", f"benchmarks.{module}", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise app.UsageError(f"{module} failed. Check --jax_python.\n{finished.stderr[-500:]}")
    return finished.stdout


def _seconds_to_solve(side: str, seed: int, start: str) -> float:
    steps, seconds = json.loads(_output("cart_pole_race", side, str(seed)).splitlines()[-1])
    outcome = f"at 475 after {steps:,} steps" if steps else "never at 475"
    report(f"cart_pole, {side}, seed {seed}, {start}, {outcome}", seconds, unit="CPU-seconds")
    return seconds if steps else math.inf


def main(_: list[str]) -> None:
    # JAX starts a thread for each core that it may use.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ |= {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    print(_output("peer_speed", "--game=hopper_sbx", f"--turns={_TURNS.value}"), end="")
    times = []
    for seed in range(_SEEDS.value):
        # Each side finds its cache of compiled code empty the first time, and full the second.
        with tempfile.TemporaryDirectory() as cache:
            os.environ |= dict.fromkeys(("NUMBA_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"), cache)
            times.append([[_seconds_to_solve(x, seed, start) for x in _SIDES] for start in _STARTS])
    for start, (ours, theirs) in zip(_STARTS, np.median(times, 0), strict=True):
        report(f"cart_pole, rejax's time to 475 over ours, {start}", theirs / ours, at_least=1)


if __name__ == "__main__":
    app.run(main)
