"""What a comparison leaves and prints: its numbers, tables, figures and page."""

import contextlib
import functools
import gc
import os
import pathlib
import textwrap
from collections.abc import Iterator, Sequence

from t2rl.errors import UsageError
from t2rl.evaluation import Picture, Table
from t2rl.hparams.overrides import as_text
from t2rl.io import files
from t2rl.trainer.compare import comparison, figures, methods, tables
from t2rl.trainer.compare.comparison import Comparison
from t2rl.trainer.compare.runs import Run, grouped
from t2rl.trainer.report import page
from t2rl.trainer.report.charts import Chart, Charts, Series
from t2rl.trainer.store.documents import Scores
from t2rl.trainer.store.run_directory import RunDirectory
from t2rl.trainer.sweep import display, trials

_TABLES = ("scores", "aggregates", "improvement")
_FIGURES = (*_TABLES, "profiles", "curves_by_steps", "curves_by_time")
_LONGEST_TITLE = 60
_PICTURES = {
    "scores": ("Scores by seed", display.SCORES_CAPTION),
    "aggregates": ("Intervals across problems", ""),
}
_FILES = (
    "report.html",
    "tables/runs.csv",
    *(f"tables/{name}.{kind}" for name in _TABLES for kind in ("md", "tex", "csv")),
    *(f"figures/{name}.pdf" for name in _FIGURES),
)


def refuse_foreign_files(folder: pathlib.Path) -> None:
    if not any((folder / f"{each}.json").exists() for each in ("comparison", "run", "sweep")):
        for name in (name for name in _FILES if (folder / name).exists()):
            raise UsageError(
                f"{folder} holds {name}, which a comparison would overwrite. Use another "
                "--output_dir."
            )


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Drawing sets off the garbage collector, whose walks through torch take a third as long."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_uncollected()
def write(folder: pathlib.Path, content: Comparison, runs: Sequence[Run]) -> None:
    found, drawer = tables.of(content), figures.Drawer(content)
    texts = {
        f"tables/{name}.csv": files.as_csv(list(rows[0]), rows)
        for name, rows in tables.records(content).items()
    }
    for name, table in found.items():
        texts[f"tables/{name}.md"] = tables.as_markdown(table, content["notes"])
        texts[f"tables/{name}.tex"] = tables.as_latex(table, content["notes"])
    drawn, sections = {}, list[Table | Picture | Charts]()
    for name, table in found.items():
        sections.append(table)
        formats = ("pdf", "png") if name in _PICTURES else ("pdf",)
        drawn[name], *pictures = drawer.saved(getattr(drawer, name), *formats)
        sections += [Picture(_PICTURES[name][0], each, _PICTURES[name][1]) for each in pictures]
    lines = _curves(content, runs) | _profiles(content)
    for name, section in lines.items():
        (drawn[name],) = drawer.saved(functools.partial(drawer.lines, section), "pdf")
    if len(names := ", ".join(content["methods"])) > _LONGEST_TITLE:
        names = f"{len(content['methods'])} methods"
    texts["report.html"] = page.page(
        title=f"Comparison of {names}",
        subtitle=f"{len(runs)} runs on {display.listed(content['problems'], ', ')}.",
        notes=content["notes"],
        sections=[*sections, *lines.values(), *tables.failures(content)],
        folded=[_scales(content), *_differences(runs), _runs(folder, content, runs)],
    )
    # First, since it marks the other files as a comparison's own.
    files.write_json(folder / "comparison.json", content)
    made = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    made |= {f"figures/{name}.pdf": each for name, each in drawn.items()}
    for name in _FILES:
        if name in made:
            (folder / name).parent.mkdir(exist_ok=True)
            files.write_bytes(folder / name, made[name])
        else:
            (folder / name).unlink(missing_ok=True)


def describe(content: Comparison) -> str:
    shown = [*tables.of(content).values(), *tables.failures(content)]
    parts = [f"{page.as_text(each)}\n{textwrap.fill(each.caption, 100)}".strip() for each in shown]
    return "\n\n".join([*parts, "\n".join(f"Note: {each}" for each in content["notes"])]).strip()


def _curves(content: Comparison, runs: Sequence[Run]) -> dict[str, Charts]:
    by_steps, by_time = [], []
    for problem, own in grouped((run for run in runs if run.summary), lambda x: x.problem).items():
        histories = {
            method: [_validations(run) for run in sorted(cell, key=lambda each: each.seed)]
            for method, cell in grouped(own, lambda each: each.method).items()
        }
        scale, settings = content["problems"][problem], own[0].settings
        keys = [
            key
            for cell in histories.values()
            for line in cell[0]
            for key, value in line.items()
            if key.startswith("validation/") and value is not None
        ]
        if not keys:
            continue
        # Not every score of the final evaluation is taken during training.
        key = wanted if (wanted := f"validation/{scale['metric']}") in keys else keys[0]
        steps, times = zip(*(display.curves(*each, key) for each in histories.items()), strict=True)
        title, label = tables.title_of(problem, scale), key.replace("/", " ", 1)
        by_steps.append(Chart(title, steps, settings.step_unit if settings else "steps", label))
        by_time.append(Chart(title, times, "seconds of training", label))
    if not by_steps:
        return {}
    timing = (
        "The same curves, at the seeds' mean time. It leaves out validation and saving, and "
        "depends on the machine and on what else it was running."
    )
    return {
        "curves_by_steps": Charts("Learning curves", by_steps, display.CURVES_CAPTION),
        "curves_by_time": Charts("Learning curves against wall time", by_time, timing),
    }


def _validations(run: Run) -> list[Scores]:
    if run.validations is None and run.summary:
        return trials.validations(RunDirectory(run.folder), run.summary)
    return run.validations or []


def _profiles(content: Comparison) -> dict[str, Charts]:
    thresholds = content["profiles"]["thresholds"]
    series = [
        Series(method, thresholds, own["value"], own["low"], own["high"])
        for method, own in content["profiles"]["methods"].items()
    ]
    chart = Chart("Performance profiles", series, "normalised score", "share of runs above", True)
    caption = (
        "The share of a method's runs that score above each level, so higher is better. Bands are "
        f"95% stratified bootstrap intervals.{comparison.caveat(content)}"
    )
    return {"profiles": Charts(chart.title, [chart], caption)} if series else {}


def _scales(content: Comparison) -> Table:
    rows = [[n, tables.metric_of(x), x["zero"], x["one"]] for n, x in content["problems"].items()]
    return Table("How scores are normalised", ["problem", "metric", "counts 0", "counts 1"], rows)


def _differences(runs: Sequence[Run]) -> list[Table]:
    """Lists each method's set, and the values that it does not share with all that have them."""
    rows = []
    for problem, own in grouped(runs, lambda run: run.problem).items():
        known = {run.method: run.settings for run in own if run.settings}
        values = {method: x.method | x.conditions for method, x in known.items()}
        texts = {(name, as_text(x)) for each in values.values() for name, x in each.items()}
        seen = grouped(texts, lambda pair: pair[0])
        for method, each in values.items():
            clauses = methods.as_clauses({n: x for n, x in each.items() if len(seen[n]) > 1})
            rows.append([problem, method, known[method].hparams_set, clauses])
    columns = ["problem", "method", "set", "values that differ"]
    return [Table("How the methods differ", columns, rows)] if rows else []


def _runs(folder: pathlib.Path, content: Comparison, runs: Sequence[Run]) -> Table:
    rows = [
        [
            run.method,
            run.problem,
            run.seed,
            content["methods"][run.method][run.problem][str(run.seed)],
            run.summary and run.summary["step"],
            run.summary and run.summary["train_seconds"],
            os.path.relpath(run.folder, folder),
        ]
        for run in runs
    ]
    columns = ["method", "problem", "seed", "score", "step", "seconds", "folder"]
    return Table("Every run", columns, rows)
