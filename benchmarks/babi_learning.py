"""Runs the bAbI commands whole: their time, and their test accuracy by task."""

import json
import pathlib
import tempfile

from absl import app, flags

from benchmarks.commands import timed
from benchmarks.reporting import report

# The problem, the set, and the least accuracy and most seconds that are aimed at.
_CASES = {
    "task1": ("babi_qa_concat_task1_1k", "", 0.99, 60),
    "joint": ("babi_qa_concat_all_tasks_1k", "", 0.922, 1800),
    "memory_task1": ("babi_qa_concat_task1_1k", "memory_network", None, None),
    "memory_joint": ("babi_qa_concat_all_tasks_1k", "memory_network_joint", None, None),
}

_DATA_DIR = flags.DEFINE_string("data_dir", None, "As for t2rl-trainer.")
_CHOSEN = flags.DEFINE_multi_enum("case", list(_CASES), list(_CASES), "The cases to run.")
_SEEDS = flags.DEFINE_multi_integer("seed", [0, 1, 2], "The seeds to run.")
_FOLDER = flags.DEFINE_string("folder", None, "Keeps the runs here, in place of a temporary one.")


def _run(folder: pathlib.Path, case: str, seed: int) -> None:
    problem, hparams, accuracy, seconds = _CASES[case]
    cost = timed(
        "t2rl-trainer",
        f"--problem={problem}",
        f"--hparams={hparams}",
        f"--random_seed={seed}",
        f"--output_dir={folder}",
        f"--data_dir={_DATA_DIR.value or ''}",
    )
    summary, title = json.loads((folder / "summary.json").read_text()), f"{case}, seed {seed}"
    report(f"{title}, wall time", cost.wall_seconds, at_most=seconds, unit="s")
    report(f"{title}, CPU time", cost.cpu_seconds, unit="s")
    report(
        f"{title}, accuracy on {summary['data']}", summary["eval"]["accuracy"], at_least=accuracy
    )
    by_task = json.loads((folder / "tasks.json").read_text()).values()
    print(f"{title}, by task:", *(f"{100 * each:.1f}" for each in by_task), flush=True)


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        for case in _CHOSEN.value:
            for seed in _SEEDS.value:
                _run(pathlib.Path(_FOLDER.value or temporary, f"{case}-seed{seed}"), case, seed)


if __name__ == "__main__":
    app.run(main)
