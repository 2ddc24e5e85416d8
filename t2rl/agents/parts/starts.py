"""Random restarts, for tasks in which the first habit that is learnt decides the final score."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from t2rl.agent import State
from t2rl.agents.parts.collector import Collector
from t2rl.hparams import HParamGroup, hparam
from t2rl.io import console
from t2rl.runtime import ranks


@dataclasses.dataclass(frozen=True, kw_only=True)
class StartsHParams(HParamGroup):
    """How often training begins afresh before it goes on with its best start."""

    num_starts: int = hparam(
        1, "Starts from the first weights, of which the best goes on.", at_least=1
    )
    start_steps: int = hparam(50_000, "The steps of each. They count in train_steps.", at_least=1)


class Starts:
    """Winds an agent back to its beginning a few times, and then on to where it did best.

    A start is judged by the training episodes that end in its last quarter.

    Args:
        hparams: How many, and how long.
        collector: Counts the steps, and is reset for each start.

    Attributes:
        began: The step at which the latest start began.
    """

    def __init__(self, hparams: StartsHParams, collector: Collector) -> None:
        self._hparams, self._collector, self.began = hparams, collector, 0
        self._is_settled = hparams.num_starts == 1
        # For each start so far, the sum of its returns and their count.
        self._totals: list[list[float]] = []
        self._first: list[State] = []
        self._best: list[State] = []

    def before_turn(self, parts: Sequence[Any]) -> bool:
        """Changes the state of `parts` if a start is over. Says whether another one begins."""
        hparams, collector, step = self._hparams, self._collector, self._collector.steps
        if self._is_settled or (self._totals and step < self.began + hparams.start_steps):
            return False
        if not self._totals:
            self._first, self._totals = _states(parts), [[0, 0]]
            return False
        scores = [total / count if count else -math.inf for total, count in self._totals]
        if scores[-1] == max(scores):
            self._best = _states(parts)
        # However short the run is, half of it is left for the winner.
        has_room = step + hparams.start_steps <= collector.train_steps / 2
        self._is_settled = len(scores) == hparams.num_starts or not has_room
        for part, state in zip(parts, self._best if self._is_settled else self._first, strict=True):
            part.load_state_dict(state)
        collector.reset()
        if self._is_settled:
            self._first, self._best = [], []
            listed = ", ".join(f"{x:,.4g}" if x > -math.inf else "no episode" for x in scores)
            console.say(f"Training goes on from its best start. Their returns: {listed}.")
        else:
            self._totals.append([0, 0])
            self.began = step
        return not self._is_settled

    def note(self, returns: float | None) -> None:
        """Takes the mean return of the episodes that ended in a turn."""
        if (
            self._is_settled
            or self._collector.steps - self.began < 0.75 * self._hparams.start_steps
        ):
            return
        for mean, count in ranks.from_all((float(returns or 0), getattr(returns, "count", 0))):
            self._totals[-1][0] += mean * count
            self._totals[-1][1] += count

    def state_dict(self) -> State:
        return {
            "began": self.began,
            "is_settled": self._is_settled,
            "totals": self._totals,
            "first": self._first,
            "best": self._best,
        }

    def load_state_dict(self, state: State) -> None:
        self.began, self._is_settled = state["began"], state["is_settled"]
        self._totals, self._first, self._best = copy.deepcopy(
            (state["totals"], state["first"], state["best"])
        )


def _states(parts: Sequence[Any]) -> list[State]:
    return [copy.deepcopy(part.state_dict()) for part in parts]
