"""A story as it is being written, and the words that the tasks share."""

import random
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

PEOPLE = ("Mary", "Sandra", "John", "Daniel")
ROOMS = ("bathroom", "bedroom", "garden", "hallway", "kitchen", "office")
MOVES = ("moved", "went", "went back", "journeyed", "travelled")
GETS = ("got", "grabbed", "took", "picked up")

_QUESTIONS_A_STORY = 5


class Ask(NamedTuple):
    """A question that the story so far settles, with the numbers of the lines that do."""

    text: str
    answer: str
    support: Collection[int]


class Script:
    def __init__(self, generator: random.Random) -> None:
        self.random = generator
        self.lines: list[str] = []
        self.questions = 0

    def pick(self, choices: Iterable[T], *, but: Collection[object] = ()) -> T:
        return self.random.choice([each for each in choices if each not in but])

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.random.sample(items, len(items))

    def tell(self, sentence: str) -> int:
        """Adds a statement, and returns its number."""
        self.lines.append(f"{len(self.lines) + 1} {sentence[0].upper()}{sentence[1:]}.")
        return len(self.lines)

    def ask(self, ask: Ask) -> None:
        support = " ".join(map(str, sorted(set(ask.support))))
        self.lines.append(f"{len(self.lines) + 1} {ask.text}?\t{ask.answer}\t{support}")
        self.questions += 1

    def move(self, who: str, place: str) -> int:
        return self.tell(f"{who} {self.pick(MOVES)} to the {place}")

    def alternate(self, tell_two: Callable[[], None], askable: Callable[[], Sequence[Ask]]) -> None:
        """Writes the usual story: two statements, then a question if there can be one."""
        while self.questions < _QUESTIONS_A_STORY:
            tell_two()
            if asks := askable():
                self.ask(self.pick(asks))
