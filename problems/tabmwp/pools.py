"""Deals a run's questions into candidates, training, validation and evaluation."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence

from t2rl.errors import UsageError
from t2rl.problems.tabmwp.data import Data
from t2rl.problems.tabmwp.prompts import Record


@dataclasses.dataclass(frozen=True)
class Pools:
    """Four sets of records with no question in common, unless `notes` says otherwise."""

    candidates: Sequence[Record]
    training: Sequence[Record]
    validation: Sequence[Record]
    evaluation: Sequence[Record]
    notes: Sequence[str] = ()


def _shuffled(records: Iterable[Record], salt: str) -> list[Record]:
    """An order that depends on the ids and the salt alone, whatever the library versions."""
    return sorted(records, key=lambda r: hashlib.sha256(f"{salt}:{r['pid']!a}".encode()).digest())


def _content(record: Record) -> tuple[str, str]:
    return record["question"], record["table"]


def deal(
    data: Data,
    *,
    seed: int,
    num_candidates: int,
    num_training: int,
    num_validation: int,
    num_evaluation: int | None,
    recorded: tuple[set[str], set[str]] | None,
) -> Pools:
    """The evaluation questions are the same for every seed; the rest change with it.

    Where only `recorded` questions and shots can be asked about, only those are dealt.
    """
    shots = questions = _shuffled(data.training.records.values(), str(seed))
    held_out = _shuffled(data.evaluation.records.values(), "evaluation")
    source, notes = data.training.name, []
    if recorded:
        question_ids, shot_ids = recorded
        source = f"the part of {source} that is recorded"
        shots = [record for record in shots if record["pid"] in shot_ids]
        questions = [record for record in questions if record["pid"] in question_ids]
        held_out = [record for record in held_out if record["pid"] in question_ids]
        if not held_out:
            spare = [record for record in questions if record["pid"] not in shot_ids]
            held_out = _shuffled(spare, "evaluation")[num_training:]
            scored = (
                "recorded questions held out from training"
                if held_out
                else "the training questions, and overstate the policy. Lower num_train_questions "
                "to hold some out"
            )
            notes.append(
                "The recording has no reply to the evaluation split, so the scores are on "
                f"{scored}."
            )
    evaluation = held_out[:num_evaluation]
    used = set(map(_content, evaluation))

    def take(records: Iterable[Record], count: int, hparam: str, least: int) -> list[Record]:
        taken: list[Record] = []
        for record in records:
            if len(taken) < count and _content(record) not in used:
                used.add(_content(record))
                taken.append(record)
        if len(taken) < least:
            raise UsageError(
                f"{hparam}={count}, but {source} has only {len(taken)} distinct problems left for "
                "that. Lower it, num_candidates, num_train_questions or num_eval_questions."
            )
        return taken

    candidates = take(shots, num_candidates, "num_candidates", num_candidates)
    training = take(questions, num_training, "num_train_questions", num_training)
    validation = take(questions, num_validation, "num_validation_questions", 0)
    if not validation:
        notes.append("No question was left for validation, so it used the training questions.")
    return Pools(candidates, training, validation or training, evaluation or training, notes)
