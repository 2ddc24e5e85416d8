"""Trains container problems on several seeds, and scores each beside its baselines and bound."""

import json
import pathlib
import tempfile
import time

from absl import app, flags

import t2rl
from benchmarks.reporting import report
from t2rl.problems.cim import TOYS, problem_name

_EXAMPLE = "cim_toy_4p_ssdd_l0_0"
_HARDEST_TOYS = [problem_name(f"{toy}_l0.8") for toy in TOYS]

_PROBLEMS = flags.DEFINE_list("problems", [_EXAMPLE, *_HARDEST_TOYS], "The problems to train.")
_SEEDS = flags.DEFINE_list("seeds", ["1", "2", "3"], "The seeds of each problem.")
_HPARAMS = flags.DEFINE_string("hparams", "", "A set or overrides, as for t2rl-trainer.")
_DATA_DIR = flags.DEFINE_string("data_dir", None, "Where the files of global trade are.")
_OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Keeps the runs here.")


def _run(problem: str, seed: int, folder: pathlib.Path) -> None:
    # MARO's example has episodes of half the usual length.
    overrides = [_HPARAMS.value, "ticks=560" if problem == _EXAMPLE else ""]
    wall, cpu = time.perf_counter(), time.process_time()
    summary = t2rl.train(
        problem,
        ",".join(filter(None, overrides)),
        random_seed=seed,
        output_dir=folder,
        data_dir=_DATA_DIR.value,
        device="cpu",
    )
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    name, ours = f"{problem} seed {seed}", 100 * summary["eval"]["fulfilment"]
    others = {key: 100 * scores["fulfilment"] for key, scores in summary["baselines"].items()}
    report(f"{name} fulfilment", ours, at_least=95 if problem == _EXAMPLE else None, unit="%")
    for baseline, percentage in others.items():
        report(f"{name} {baseline}", percentage, unit="%")
    if problem in _HARDEST_TOYS:
        report(f"{name} above the rule", ours - others["stock_level"], at_least=0, unit="points")
        if "lp_bound" in others:
            report(f"{name} below the bound", others["lp_bound"] - ours, at_most=5, unit="points")
    lines = map(json.loads, (folder / "metrics.jsonl").read_text("utf-8").splitlines())
    best = max(line.get("validation/fulfilment", 0) for line in lines)
    report(f"{name} best validation", 100 * best, unit="%")
    report(f"{name} CPU time, with the report", cpu, unit="s")
    report(f"{name} wall time", wall, at_most=180 if problem == _EXAMPLE else None, unit="s")


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        runs = pathlib.Path(_OUTPUT_DIR.value or scratch)
        for problem in _PROBLEMS.value:
            for seed in _SEEDS.value:
                _run(problem, int(seed), runs / problem / f"seed{seed}")


if __name__ == "__main__":
    app.run(main)
