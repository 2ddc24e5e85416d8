"""Runs the manual's string reversal, and compares the memory of small and large problems."""

import json
import pathlib
import re
import tempfile

from absl import app, flags

from benchmarks.commands import timed
from benchmarks.reporting import report

_SEEDS = flags.DEFINE_multi_integer("seed", [0, 1, 2], "The seeds of the reversal.")

_MANUAL = pathlib.Path(__file__).resolve().parent.parent / "docs" / "text.md"
_SIZED_PROBLEM = """
import random

from t2rl.data_generators import text_problems
from t2rl.utils import registry


@registry.register_problem
class ReverseNumbers(text_problems.Text2TextProblem):
    is_generate_per_split = False
    approx_vocab_size = 1024

    def generate_samples(self, data_dir, tmp_dir, dataset_split):
        for _ in range({count}):
            words = [str(random.randrange(10**6)) for _ in range(random.randint(5, 15))]
            yield dict(inputs=" ".join(words), targets=" ".join(reversed(words)))
"""


def _flags(folder: pathlib.Path, problem: str, source: str) -> list[str]:
    folder.mkdir()
    (folder / "own.py").write_text(source)
    return [f"--t2rl_usr_dir={folder / 'own.py'}", f"--problem={problem}", f"--data_dir={folder}"]


def _reversal(folder: pathlib.Path, seed: int) -> None:
    source = re.findall(r"```python\n(.*?)```", _MANUAL.read_text("utf-8"), re.DOTALL)[0]
    arguments = _flags(folder, "reverse_letters", source)
    cost = timed("t2rl-trainer", *arguments, f"--output_dir={folder}/run", f"--random_seed={seed}")
    scores = json.loads((folder / "run/summary.json").read_text())["eval"]
    report(f"reversal, seed {seed}, wall time", cost.wall_seconds, at_most=180, unit="s")
    report(f"reversal, seed {seed}, exact match", scores["exact_match"], at_least=0.95)


def _memory(folder: pathlib.Path, count: int) -> None:
    arguments = _flags(folder, "reverse_numbers", _SIZED_PROBLEM.format(count=count))
    training = [f"--output_dir={folder}/run", "--train_steps=1000", "--hparams=eval_examples=100"]
    for program, more in (("t2rl-datagen", []), ("t2rl-trainer", training)):
        cost = timed(program, *arguments, *more)
        report(f"{count:,} examples, {program}, wall time", cost.wall_seconds, unit="s")
        report(f"{count:,} examples, {program}, peak memory", cost.peak_gigabytes, unit="GB")


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        for seed in _SEEDS.value:
            _reversal(pathlib.Path(temporary, f"seed{seed}"), seed)
        for count in (100_000, 1_000_000):
            _memory(pathlib.Path(temporary, str(count)), count)


if __name__ == "__main__":
    app.run(main)
