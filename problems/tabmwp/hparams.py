"""The hyperparameters of TabMWP's rewards and evaluation."""

import dataclasses

from t2rl.errors import UsageError
from t2rl.hparams import HParamGroup, hparam
from t2rl.problems.tabmwp import prompts


@dataclasses.dataclass(frozen=True, kw_only=True)
class TabmwpHParams(HParamGroup):
    """How answers are rewarded and evaluated."""

    reward: str = hparam(
        "auto",
        "+1 or -1, or the gold answer's log-likelihood. auto is that, if the solver gives it.",
        choices=("auto", "correctness", "log_likelihood"),
    )
    scoring: str = hparam(
        "robust", "Our scorer, or the paper's with its faults.", choices=("robust", "paper")
    )
    option_letters: tuple[str, ...] = hparam(
        prompts.OPTION_LETTERS, "The labels of a question's choices.", aliases=("option_inds",)
    )
    num_validation_questions: int = hparam(
        40, "Questions held out of the training file, for stop_value and best.pt.", at_least=1
    )
    num_eval_questions: int | None = hparam(
        100, "The size of the fixed evaluation subset; none is the whole split.", at_least=1
    )
    baselines: tuple[str, ...] = hparam(
        ("random", "nearest_neighbour"),
        "Other ways to pick shots, evaluated on the same questions.",
        choices=("random", "nearest_neighbour"),
        may_change=True,
    )

    def check(self) -> None:
        letters = self.option_letters
        if len(set(letters)) < len(letters) or not all(
            "A" <= x <= "Z" and len(x) == 1 for x in letters
        ):
            raise UsageError(f"option_letters={list(letters)} must be distinct capital letters.")
