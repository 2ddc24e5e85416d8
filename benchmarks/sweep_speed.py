"""What several seeds cost: in sweeps, start-up included, and as one stacked network."""

import tempfile

import torch
from absl import app, flags

from benchmarks.agents import seconds_to
from benchmarks.commands import timed
from benchmarks.reporting import report
from t2rl.problems.overcooked.training.cohort import Cohort
from t2rl.problems.overcooked.training.cohort_hparams import CohortHParams
from t2rl.trainer.plan import resolve
from t2rl.trainer.request import make_request

_SEEDS = flags.DEFINE_integer("seeds", 8, "Runs in each sweep, and in the stack.")
_LONG = "--train_steps=2000000"
_STEPS_OF_A_PARTNER = 200_000


def _wall_seconds(command: str, *arguments: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        common = "--problem=cart_pole", "--device=cpu", f"--output_dir={folder}"
        return timed(command, *common, *arguments).wall_seconds


def _sweep_seconds(workers: int, *arguments: str) -> float:
    seeds = f"--seeds=0-{_SEEDS.value - 1}"
    return _wall_seconds("t2rl-sweep", seeds, f"--workers={workers}", *arguments)


def _stack_seconds(runs: int) -> float:
    """Times FCP's partners, which train as one network over one batch of kitchens."""
    problem = resolve(make_request(problem="overcooked_simple_fcp", device="cpu")).make_problem()
    values = problem.context.read(CohortHParams).partner_values()
    cohort = Cohort(problem.layout, values, runs=runs, steps=10**7, seed=0, device="cpu")
    cohort.advance()
    return seconds_to(cohort, cohort.step + runs * _STEPS_OF_A_PARTNER)


def main(_: list[str]) -> None:
    # The first run after an installation compiles the kernels.
    _wall_seconds("t2rl-trainer")
    seeds, seconds = _SEEDS.value, {workers: _sweep_seconds(workers) for workers in (1, 2)}
    for workers, each in seconds.items():
        report(f"--workers={workers}", 3600 * seeds / each, unit="trials/hour")
    report("two workers over one", seconds[1] / seconds[2], at_least=1.7)
    report(f"{seeds} seeds over one run", seconds[2] / _wall_seconds("t2rl-trainer"), at_most=3)
    ratio = _sweep_seconds(2, _LONG) / _wall_seconds("t2rl-trainer", _LONG)
    report(f"{seeds} seeds over one run, {_LONG}", ratio, at_most=3)
    torch.set_num_threads(1)
    report(f"{seeds} stacked partners over one", _stack_seconds(seeds) / _stack_seconds(1))


if __name__ == "__main__":
    app.run(main)
