"""A comparison's tables, and their Markdown, LaTeX and CSV. Users' text stays text in each."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from t2rl.evaluation import Table
from t2rl.io import console
from t2rl.trainer.compare import comparison
from t2rl.trainer.compare.comparison import Comparison
from t2rl.trainer.sweep import display

AGGREGATES = {"iqm": "IQM", "median": "median", "mean": "mean", "optimality_gap": "optimality gap"}
_MOST_PROBLEMS_ACROSS = 4
_LATEX = {
    **{each: f"\\{each}" for each in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def title_of(problem: str, scale: Mapping[str, Any]) -> str:
    return problem + " (generated sample)" * scale["on_sample"]


def metric_of(scale: Mapping[str, Any]) -> str:
    return scale["metric"] + ", lower is better" * scale["lower_is_better"]


def of(content: Comparison) -> dict[str, Table]:
    """Returns those of `scores`, `aggregates` and `improvement` that have any rows."""
    found = {
        "scores": _scores(content),
        "aggregates": _aggregates(content),
        "improvement": _improvement(content),
    }
    return {name: table for name, table in found.items() if table.rows}


def failures(content: Comparison) -> list[Table]:
    rows = [list(each.values()) for each in content["failures"]]
    return [Table("Failed runs", ["method", "problem", "seed", "cause"], rows)] if rows else []


def _scores(content: Comparison) -> Table:
    problems, estimates = content["problems"], content["estimates"]
    counts = {x["seeds"] + x["failed"] for own in estimates.values() for x in own.values()}
    misfits = {(each["method"], each["problem"]) for each in content["misfits"]}

    def cell(method: str, problem: str) -> str:
        if not (own := estimates[method].get(problem)):
            return "does not fit" if (method, problem) in misfits else "not run"
        if not own["seeds"]:
            return "failed"
        text = display.with_interval(own["iqm"], own["low"], own["high"])
        if own["failed"]:
            return f"{text} ({own['failed']} of {own['seeds'] + own['failed']} failed)"
        return text + f" ({_seeds(own['seeds'])})" * (len(counts) > 1)

    grid = [["method", *(f"{title_of(n, x)} ({metric_of(x)})" for n, x in problems.items())]]
    grid += [[method, *(cell(method, each) for each in problems)] for method in estimates]
    for name in dict.fromkeys(name for each in problems.values() for name in each["baselines"]):
        values = (each["baselines"].get(name, "") for each in problems.values())
        grid.append([f"{name} (baseline)", *map(console.format_number, values)])
    if len(problems) > max(_MOST_PROBLEMS_ACROSS, len(estimates)):
        grid[0][0] = "problem"
        grid = [list(column) for column in zip(*grid, strict=True)]
    caption = (
        f"Interquartile means over {_seeds(min(counts)) if len(counts) == 1 else 'the seeds'}, "
        f"with 95% t intervals.{' With under four seeds, that is the mean.' * (min(counts) < 4)}"
    )
    return Table("Scores", grid[0], grid[1:], caption)


def _seeds(count: int) -> str:
    return f"{count} seed{'s' * (count != 1)}"


def _aggregates(content: Comparison) -> Table:
    rows = [
        [method, *(_share(own[name]) for name in AGGREGATES)]
        for method, own in content["aggregates"].items()
    ]
    count = len(content["aggregated_problems"])
    scale = "0 is its worst run, or random play if that is worse, and 1 is its best run"
    if any(each["has_reference"] for each in content["problems"].values()):
        scale = "0 and 1 are the reference scores"
    caption = (
        f"Normalised scores over {count} problem{'s' * (count > 1)}. On each, {scale}. The "
        "optimality gap is the mean shortfall from 1, so lower is better. Intervals are 95% "
        f"stratified bootstrap intervals.{comparison.caveat(content)}"
    )
    return Table("Across problems", ["method", *AGGREGATES.values()], rows, caption)


def _improvement(content: Comparison) -> Table:
    rows = [
        [
            row["method"],
            row["over"],
            _share(row),
            f"{row['p_value']:.2g}" if row["p_value"] >= 0.001 else "<0.001",
            comparison.verdict(row),
        ]
        for row in content["improvement"]
    ]
    caption = (
        "The chance that a run of X beats a run of Y on one of their problems, with 95% stratified "
        "bootstrap intervals. The verdict is a permutation test's, at a false discovery rate of 5%."
    )
    if len(content["methods"]) > comparison.MOST_METHODS_PAIRED:
        caption += " Only pairs with the leading method are listed."
    columns = ["X", "Y", "P(X > Y)", "p-value", "verdict on X"]
    return Table("Probability of improvement", columns, rows, caption)


def _share(interval: Mapping[str, Any]) -> str:
    ends = "" if interval["low"] is None else " [{low:z.2f}, {high:z.2f}]"
    return f"{{value:z.2f}}{ends}".format(**interval)


def records(content: Comparison) -> dict[str, list[dict[str, object]]]:
    """Returns the rows of each CSV file, with numbers unrounded and in cells of their own."""
    metrics = {name: each["metric"] for name, each in content["problems"].items()}
    errors = {(x["method"], x["problem"], x["seed"]): x["error"] for x in content["failures"]}
    found = {
        "scores": [
            {"method": method, "problem": problem, "metric": metrics[problem], **estimate}
            for method, own in content["estimates"].items()
            for problem, estimate in own.items()
        ],
        "aggregates": [
            {"method": method, "statistic": name, **interval}
            for method, own in content["aggregates"].items()
            for name, interval in own.items()
        ],
        "improvement": [row | {"problems": len(row["problems"])} for row in content["improvement"]],
        "runs": [
            {"method": method, "problem": problem, "seed": int(seed), "metric": metrics[problem]}
            | {"score": score, "error": errors.get((method, problem, int(seed)))}
            for method, own in content["methods"].items()
            for problem, by_seed in own.items()
            for seed, score in by_seed.items()
        ],
    }
    return {name: rows for name, rows in found.items() if rows}


def as_markdown(table: Table, notes: Sequence[str]) -> str:
    def escaped(text: object) -> str:
        # An underscore within a word, and a bracket that begins no link, are plain already.
        marks = r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])"
        plain = _one_line(text).replace("&", "&amp;").replace("<", "&lt;")
        return re.sub(marks, r"\\\g<0>", plain)

    rows = [map(escaped, table.columns), ["---"] * len(table.columns)]
    rows += [map(escaped, row) for row in table.rows]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([lines, table.caption, *(f"Note: {escaped(each)}" for each in notes)]) + "\n"


def as_latex(table: Table, notes: Sequence[str]) -> str:
    def line(row: Sequence[object]) -> str:
        cells = (_one_line(cell).translate(str.maketrans(_LATEX)) for cell in row)
        text = " & ".join(re.sub(r"(?<![^\s\[=(])-(?=\d)", "$-$", cell) for cell in cells)
        # The end of the line before would take either for its argument.
        return "{}" * text.startswith(("[", "*")) + rf"{text} \\"

    remarks = (r"It needs \usepackage{booktabs}.", table.caption, *notes)
    lines = [f"% {_one_line(each)}" for each in remarks]
    lines += [rf"\begin{{tabular}}{{l{'c' * (len(table.columns) - 1)}}}", r"\toprule"]
    lines += [line(table.columns), r"\midrule", *map(line, table.rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
