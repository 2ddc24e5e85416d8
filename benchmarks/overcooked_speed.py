"""Overcooked's simulator and self-play training beside overcooked-ai and JaxMARL, on one core.

python -m venv /tmp/peers && /tmp/peers/bin/pip install overcooked-ai==1.1.0 jaxmarl==0.2.0
python -m benchmarks.overcooked_speed --peers_python=/tmp/peers/bin/python
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from absl import app, flags

import t2rl
from benchmarks import overcooked_peers
from benchmarks.reporting import report
from t2rl.problems.overcooked.env.kitchen_env import KitchenEnv
from t2rl.problems.overcooked.layout import RULE_SETS, load_layout

_PEERS_PYTHON = flags.DEFINE_string("peers_python", sys.executable, "A Python with both peers.")
_KITCHENS = flags.DEFINE_integer("kitchens", 1024, "The batch, for t2rl and for JaxMARL.")
_REPEATS = flags.DEFINE_integer("repeats", 5, "Episodes timed; the median counts.")
_TRAIN_STEPS = flags.DEFINE_integer("train_steps", 2_000_000, "Steps in the self-play run.")

# Counter Circuit, with onions only, since JaxMARL's `overcooked` has no tomatoes.
_LAYOUT = "random3"
_UNIT = "steps a CPU-second"


def _peer_rate(peer: str) -> float:
    arguments = [peer, "/".join(load_layout(_LAYOUT).rows), _KITCHENS.value, _REPEATS.value]
    command = [_PEERS_PYTHON.value, overcooked_peers.__file__, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise app.UsageError(f"{peer} failed. Check --peers_python.\n{finished.stderr[-500:]}")
    return statistics.median(json.loads(finished.stdout.splitlines()[-1]))


def _simulator_rate(rules: str, observation: str) -> float:
    """Times whole steps: rules, rewards, events, masks, both views, and the reset at the end."""
    env = KitchenEnv(load_layout(_LAYOUT, rules), _KITCHENS.value, observation, shaping_horizon=0)
    actions = overcooked_peers.random_actions(env.num_envs)

    def play() -> None:
        for joint in actions:
            env.step(joint)

    steps = len(actions) * env.num_envs
    return statistics.median(overcooked_peers.rates(play, steps, _REPEATS.value))


def _training_rate() -> float:
    """Times a whole run, with torch's import, validations, checkpoints, evaluation and report."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        summary = t2rl.train(
            f"overcooked_{_LAYOUT}_sp",
            {"num_threads": 1},
            train_steps=_TRAIN_STEPS.value,
            output_dir=folder,
            device="cpu",
        )
        return summary["step"] / (time.process_time() - started)


def main(_: list[str]) -> None:
    # The peers inherit this, so that JAX spends nothing on idle threads.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    peers = {name: _peer_rate(name) for name in ("overcooked_ai", "jaxmarl")}
    ours = {rules: _simulator_rate(rules, "ppo") for rules in RULE_SETS}
    for name, rate in peers.items():
        report(name, rate, unit=_UNIT)
    for rules, rate in ours.items():
        report(f"t2rl, {rules} rules, ppo observation", rate, unit=_UNIT)
    report(
        "t2rl, multi rules, compact observation", _simulator_rate("multi", "compact"), unit=_UNIT
    )
    for name, target in (("overcooked_ai", 500), ("jaxmarl", 10)):
        ratio = min(ours.values()) / peers[name]
        report(f"Slowest rule set over {name}", ratio, at_least=target, unit="times")
    training = _training_rate()
    report("Self-play training", training, at_least=50_000, unit=_UNIT)
    ratio = training / peers["overcooked_ai"]
    report("Training over overcooked_ai's stepping", ratio, at_least=10, unit="times")


if __name__ == "__main__":
    app.run(main)
