"""The twelve prompt formats. Letters before the dash are inputs; the rest is the output."""

import string
from collections.abc import Mapping, Sequence
from typing import Any

from t2rl.errors import UsageError

Record = Mapping[str, Any]

FORMATS = (
    *("T-A", "Q-A", "Q-AS", "Q-SA"),
    *("TQ-A", "TQ-AS", "TQ-SA", "QT-A", "QT-AS", "QT-SA"),
    *("QTS-A", "TQS-A"),
)
OPTION_LETTERS = tuple(string.ascii_uppercase[:6])
ANSWER_LEAD = "The answer is"


def problem_name(prompt_format: str) -> str:
    return "tabmwp_" + prompt_format.lower().replace("-", "_")


def caveats(prompt_format: str) -> list[str]:
    """Returns what must be said beside any score in this format."""
    if "S" not in prompt_format.partition("-")[0]:
        return []
    return [
        f"{prompt_format} shows the solver the gold solution, so its scores are an upper bound, "
        "not a result."
    ]


def is_same_question(first: Record, second: Record) -> bool:
    keys = ("question", "table", "table_title", "choices")
    return all((first.get(key) or None) == (second.get(key) or None) for key in keys)


def _field(record: Record, key: str) -> str:
    if record.get(key) is None:
        which = f"Problem {record['pid']}" if "pid" in record else "The record"
        raise UsageError(f"{which} has no {key!r}, which this prompt format shows.")
    return str(record[key])


def _solution(record: Record) -> str:
    return _field(record, "solution").replace("\n", "\\n")


def _input(part: str, record: Record, option_letters: Sequence[str]) -> str:
    if part == "S":
        return f"Solution: {_solution(record)}"
    if part == "T":
        title = f"[TITLE]: {record['table_title']}\n" if record.get("table_title") else ""
        return f"Table: {title}{_field(record, 'table')}"
    text = f"Question: {_field(record, 'question')}"
    if record.get("unit"):
        text += f" (Unit: {record['unit']})"
    if choices := record.get("choices"):
        if len(choices) > len(option_letters):
            raise UsageError(
                f"A question has {len(choices)} choices, but option_letters names only "
                f"{len(option_letters)}. Give more letters."
            )
        options = (
            f"({letter}) {each}" for letter, each in zip(option_letters, choices, strict=False)
        )
        text += f"\nOptions: {' '.join(options)}"
    return text


def _output(parts: str, record: Record) -> str:
    answer = f"{ANSWER_LEAD} {_field(record, 'answer')}."
    if parts == "AS":
        return f"{answer} BECAUSE: {_solution(record)}"
    return f"{_solution(record)} {answer}" if parts == "SA" else answer


def example_text(
    prompt_format: str,
    record: Record,
    *,
    answered: bool,
    option_letters: Sequence[str] = OPTION_LETTERS,
) -> str:
    """Returns one worked example, or one question ending in a bare `Answer:`."""
    if not isinstance(record, Mapping):
        raise UsageError(
            f"A problem must be a dict with question and table, not a {type(record).__name__}."
        )
    inputs, _, outputs = prompt_format.partition("-")
    lines = [_input(part, record, option_letters) for part in inputs]
    lines.append(f"Answer: {_output(outputs, record)}" if answered else "Answer:")
    return "\n".join(lines).replace("  ", " ").strip()


def build_prompt(
    prompt_format: str,
    shots: Sequence[Record],
    question: Record,
    option_letters: Sequence[str] = OPTION_LETTERS,
) -> str:
    """Returns the shots in order, then the question. A question is never its own shot."""
    examples = [(shot, True) for shot in shots if not is_same_question(shot, question)]
    return "\n\n".join(
        example_text(prompt_format, record, answered=answered, option_letters=option_letters)
        for record, answered in (*examples, (question, False))
    )
