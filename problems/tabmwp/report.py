"""TabMWP's part of the report: gains over the baselines, and which shots go with what."""

import collections
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from t2rl.evaluation import Metrics, Picture, Table, plot
from t2rl.problems.tabmwp.outcomes import Outcome
from t2rl.problems.tabmwp.prompts import Record

_MOST_QUESTIONS_LISTED = 200
_MOST_CANDIDATES_DRAWN = 30


def _kind(record: Record) -> str:
    return record["ans_type"] or record["ques_type"]


def _short(text: str, width: int) -> str:
    return textwrap.shorten(text[: 4 * width], width, placeholder="…")


def gain_plot(baselines: Mapping[str, Metrics]) -> Picture:
    first = next(iter(baselines.values()))
    measures = [name for name in ("log_likelihood", "accuracy") if f"{name}_gain" in first]

    def draw(figure: Any) -> None:
        panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
        for axes, measure in zip(panels, measures, strict=True):
            for row, metrics in enumerate(baselines.values()):
                ends = [metrics[f"{measure}_gain_low"], metrics[f"{measure}_gain_high"]]
                axes.plot(ends, [row, row], color="C0", lw=2)
                axes.plot(metrics[f"{measure}_gain"], row, "o", color="C0")
            axes.axvline(0, color="0.4", lw=1)
            axes.set(xlabel=f"gain in {measure}", ylim=(len(baselines) - 0.5, -0.5))
            axes.set_yticks(range(len(baselines)), [f"over {name}" for name in baselines])

    caption = "The policy's score less each baseline's on the same questions, with 95% intervals."
    return plot("Gain over the baselines", draw, inches=(10, 1.8), caption=caption)


def choice_map(outcomes: Sequence[Outcome], candidates: Sequence[Record]) -> Picture:
    picks = collections.Counter(
        (shot["pid"], _kind(each.question)) for each in outcomes for shot in each.shots
    )
    kinds = collections.Counter(sorted(_kind(each.question) for each in outcomes))
    by_use = sorted(candidates, key=lambda each: -sum(picks[each["pid"], kind] for kind in kinds))
    drawn = sorted(by_use[:_MOST_CANDIDATES_DRAWN], key=_kind)
    counts = np.array([[picks[each["pid"], kind] for kind in kinds] for each in drawn])
    shares = counts / np.array(list(kinds.values()))

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
        axes.set_xticks(range(len(kinds)), [f"{kind}\n({n})" for kind, n in kinds.items()])
        labels = [f"…{each['question'][-48:]}  [{_kind(each)}, {each['pid']}]" for each in drawn]
        axes.set_yticks(range(len(drawn)), [" ".join(label.split()) for label in labels], size=8)

    caption = "How often each candidate (row) was a shot for the questions of each answer type."
    inches = (11, 1.2 + 0.26 * len(drawn))
    return plot("Which shots go with which questions", draw, inches=inches, caption=caption)


def question_table(outcomes: Sequence[Outcome]) -> Table:
    rows = [
        [
            each.question["pid"],
            _short(each.question["question"], 220),
            "\n".join(f"{shot['pid']}: {_short(shot['question'], 90)}" for shot in each.shots),
            _short(each.reply, 160),
            each.question["answer"],
            "yes" if each.verdict.true_false else "no",
        ]
        for each in outcomes[:_MOST_QUESTIONS_LISTED]
    ]
    caption = f"{len(rows)} of {len(outcomes)} questions; results.json has them all."
    columns = ["id", "question", "shots, in prompt order", "reply", "gold", "right"]
    return Table("Questions, shots and replies", columns, rows, caption)
