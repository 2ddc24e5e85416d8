"""Self-play scores with the default settings, as the median of three seeds."""

import pathlib
import statistics
import tempfile

from absl import app, flags

import t2rl
from benchmarks.reporting import report

_TARGETS = {"simple": (1_000_000, 250), "random3_m": (3_000_000, 150)}

_LAYOUTS = flags.DEFINE_multi_enum("layout", list(_TARGETS), list(_TARGETS), "What to train on.")
_SEEDS = flags.DEFINE_list("seeds", ["1", "2", "3"], "The seeds of the runs.")
_OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "Keeps the runs, so that they can resume.")


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for layout in _LAYOUTS.value:
            steps, target = _TARGETS[layout]
            scores = []
            for seed in map(int, _SEEDS.value):
                summary = t2rl.train(
                    f"overcooked_{layout}_sp",
                    train_steps=steps,
                    random_seed=seed,
                    output_dir=pathlib.Path(_OUTPUT_DIR.value or scratch, f"{layout}-seed{seed}"),
                )
                scores.append(summary["eval"]["score"])
                report(f"{layout}, seed {seed}", scores[-1])
            name = f"{layout}, median after {steps:,} steps"
            report(name, statistics.median(scores), at_least=target)


if __name__ == "__main__":
    app.run(main)
