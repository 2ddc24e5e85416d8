"""t2rl-datagen: generates or fetches the data of problems, skipping what is already there.

t2rl-datagen --t2rl_usr_dir=my_problems.py --problem=reverse_words --data_dir=data
t2rl-datagen --problem='babi_qa_concat_task1*' --exclude_problems=10k --only_list
"""

import contextlib
from collections.abc import Sequence
from typing import Any

from absl import flags

from t2rl import downloads, files, registry, usr_dir
from t2rl.errors import UsageError, suggest
from t2rl.trainer import command_line, interruption
from t2rl.trainer.request import PathLike, Request


def main(argv: Sequence[str] | None = None) -> None:
    values = command_line.chosen_flags("problem", "data_dir", "tmp_dir", "random_seed")
    values["problem"].help = "A name, a prefix that ends in *, or several of them between commas."
    values["random_seed"].help = "Seeds the generator of each problem; by default, 429459."
    flags.DEFINE_list(
        "exclude_problems", [], "Skip names that hold one of these.", flag_values=values
    )
    flags.DEFINE_bool("only_list", False, "Print the names and stop.", flag_values=values)
    flags.DEFINE_integer("task_id", -1, "Passed on to generate_data.", flag_values=values)

    def generate_all(request: Request) -> None:
        usr_dir.import_usr_dir(request.t2rl_usr_dir)
        patterns = request.problem or ("*" if values.only_list else "")
        for name in matching_problems(patterns, values.exclude_problems):
            if values.only_list:
                print(name)
                continue
            problem = registry.problem(name)
            if request.random_seed is not None:
                problem.generation_seed = request.random_seed
            generate(problem, request.data_dir, values.tmp_dir, values.task_id)

    command_line.run(__doc__, values, generate_all, argv)


def generate(
    problem: Any, data_dir: PathLike | None, tmp_dir: PathLike | None, task_id: int = -1
) -> None:
    """Calls `generate_data` with text for both folders, as tensor2tensor does, and closes."""
    folders = (data_dir or downloads.default_data_dir(), tmp_dir or downloads.default_tmp_dir())
    with interruption.immediate(), contextlib.closing(problem):
        problem.generate_data(*(str(files.user_path(each)) for each in folders), task_id)


def matching_problems(patterns: str, exclusions: Sequence[str] = ()) -> list[str]:
    """Returns the registered names for `--problem`, less those that hold an exclusion."""

    def folded(name: str) -> str:
        return name.strip().replace("-", "_")

    known, names = registry.list_problems(), []
    for pattern in filter(None, map(str.strip, patterns.split(","))):
        if pattern.endswith("*"):
            found = [name for name in known if folded(name).startswith(folded(pattern[:-1]))]
            if not found:
                raise UsageError(
                    f"No problem begins with {pattern[:-1]!r}.{suggest(pattern, known)}"
                )
            names += found
        elif (base_name := registry.parse_problem_name(pattern).base_name) != pattern:
            raise UsageError(f"{pattern} reads the data of {base_name}. Generate that.")
        else:
            names.append(registry.Registries.problems.spelling(pattern))
    if not names:
        raise UsageError("Name problems with --problem. --only_list lists them.")
    parts = [folded(each) for each in exclusions if each.strip()]
    kept = [name for name in dict.fromkeys(names) if not any(p in folded(name) for p in parts)]
    if not kept:
        raise UsageError("--exclude_problems leaves none of the problems that --problem names.")
    return kept


if __name__ == "__main__":
    main()
