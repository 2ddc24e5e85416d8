"""Generates stories of all twenty kinds, for use with no data. They are not bAbI's own."""

import random
from collections.abc import Iterator

from t2rl.problems.babi.sample import belongings, relations, whereabouts
from t2rl.problems.babi.sample.script import Script

_WRITERS = belongings.WRITERS | relations.WRITERS | whereabouts.WRITERS


def generate(task: int, questions: int, *, seed: str) -> Iterator[str]:
    """Yields the lines of whole stories, until there are at least `questions`."""
    generator = random.Random(f"{task} {seed}")
    while questions > 0:
        script = Script(generator)
        _WRITERS[task](script)
        questions -= script.questions
        yield from script.lines
