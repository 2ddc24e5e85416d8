"""Tasks 4 and 15 to 19: facts that hold throughout, told in any order."""

import itertools
from collections.abc import Callable, Mapping

from t2rl.problems.babi.sample.script import ROOMS, Ask, Script

# Steps on a grid, as complex numbers.
_COMPASS = {1j: "north", -1j: "south", 1: "east", -1: "west"}
_SIDES = {1j: "above", -1j: "below", 1: "to the right of", -1: "to the left of"}
_SHAPES = ("triangle", "blue square", "red square", "yellow square", "red sphere", "pink rectangle")
_BOXES = ("box", "box of chocolates", "chest", "chocolate", "container", "suitcase")
_PLURALS = {"mouse": "mice", "cat": "cats", "wolf": "wolves", "sheep": "sheep"}


def _relate(
    script: Script, names: tuple[str, str], step: complex, words: Mapping[complex, str]
) -> int:
    """Tells, one way round or the other, that the second lies one step from the first."""
    first, second = names
    if script.random.random() < 0.5:
        first, second, step = second, first, -step
    return script.tell(f"the {second} is {words[step]}{' of' * (words is _COMPASS)} the {first}")


def _line_of_rooms(script: Script) -> None:
    rooms, step = script.random.sample(ROOMS, 3), script.pick(_COMPASS)
    pairs = script.shuffled(list(itertools.pairwise(rooms)))
    lines = {pair: _relate(script, pair, step, _COMPASS) for pair in pairs}
    near, far = pair = script.pick(pairs)
    if script.random.random() < 0.5:
        near, far, step = far, near, -step
    asks = (
        Ask(f"What is {_COMPASS[step]} of the {near}", far, [lines[pair]]),
        Ask(f"What is the {far} {_COMPASS[step]} of", near, [lines[pair]]),
    )
    script.ask(script.pick(asks))


def _deduction(script: Script) -> None:
    fears = {kind: script.pick(_PLURALS, but=[kind]) for kind in _PLURALS}
    kinds = {name: script.pick(_PLURALS) for name in ("emily", "gertrude", "jessica", "winona")}
    facts = {kind: f"{_PLURALS[kind]} are afraid of {_PLURALS[fears[kind]]}" for kind in fears}
    facts |= {name: f"{name} is a {kind}" for name, kind in kinds.items()}
    lines = {key: script.tell(facts[key]) for key in script.shuffled(list(facts))}
    for name in script.shuffled(list(kinds)):
        kind = kinds[name]
        script.ask(Ask(f"What is {name} afraid of", fears[kind], [lines[name], lines[kind]]))


def _induction(script: Script) -> None:
    """All of a species share a colour, so no question has two answers."""
    asked, *others = script.shuffled(("Bernhard", "Brian", "Greg", "Julius", "Lily"))
    species = ("frog", "lion", "rhino", "swan")
    colours = {kind: script.pick(("gray", "green", "white", "yellow")) for kind in species}
    kinds = {name: script.pick(species) for name in others}
    twin = others[0]
    kinds[asked] = kinds[twin]
    facts = [f"{name} is a {kind}" for name, kind in kinds.items()]
    facts += [f"{name} is {colours[kinds[name]]}" for name in others]
    lines = {fact: script.tell(fact) for fact in script.shuffled(facts)}
    support = [line for fact, line in lines.items() if fact.split()[0] in (asked, twin)]
    script.ask(Ask(f"What color is {asked}", colours[kinds[asked]], support))


def _positions(script: Script) -> None:
    first, middle, last = script.random.sample(_SHAPES, 3)
    step = script.pick(_SIDES)
    next_step = script.pick(_SIDES, but=[-step])
    links = script.shuffled([((first, middle), step), ((middle, last), next_step)])
    lines = [_relate(script, *link, _SIDES) for link in links]
    offset = step + next_step
    questions = [
        (f"Is the {one} {_SIDES[side]} the {other}", (sign * offset / side).real > 0)
        for one, other, sign in ((last, first, 1), (first, last, -1))
        for side in _SIDES
    ]
    for _ in range(8):
        holds = script.random.random() < 0.5
        text = script.pick(text for text, is_true in questions if is_true == holds)
        script.ask(Ask(text, "yes" if holds else "no", lines))


def _sizes(script: Script) -> None:
    rising, count = script.shuffled(_BOXES), script.pick((5, 10, 15))
    chains: list[tuple[str, str, str]] = []
    while not chains:
        pairs = script.random.choices(list(itertools.combinations(rising, 2)), k=count)
        chains = [(a, b, d) for a, b in pairs for c, d in pairs if b == c]
    lines = {}
    for small, big in pairs:
        forms = (f"the {small} fits inside the {big}", f"the {big} is bigger than the {small}")
        lines[small, big] = script.tell(script.pick(forms))
    for small, middle, big in script.random.choices(chains, k=5):
        inner, outer = script.shuffled((small, big))
        forms = (f"Is the {outer} bigger than the {inner}", f"Does the {inner} fit in the {outer}")
        support = [lines[small, middle], lines[middle, big]]
        script.ask(Ask(script.pick(forms), "yes" if inner == small else "no", support))


def _paths(script: Script) -> None:
    """The rooms form a tree on a grid, so two moves join two rooms in one way at most."""
    first, *others = script.shuffled(ROOMS)
    places: dict[str, complex] = {first: 0}
    doors = []
    for room in others:
        free = [
            (each, step)
            for each in places
            for step in _COMPASS
            if places[each] + step not in places.values()
        ]
        neighbour, step = script.pick(free)
        places[room] = places[neighbour] + step
        doors.append((neighbour, room))
    lines = {}
    for one, other in script.shuffled(doors):
        line = _relate(script, (one, other), places[other] - places[one], _COMPASS)
        lines[one, other] = lines[other, one] = line
    walks = [(a, b, d) for a, b in lines for c, d in lines if b == c and a != d]
    start, middle, end = walk = script.pick(walks)
    moves = ",".join(_COMPASS[places[b] - places[a]][0] for a, b in itertools.pairwise(walk))
    support = [lines[start, middle], lines[middle, end]]
    script.ask(Ask(f"How do you go from the {start} to the {end}", moves, support))


WRITERS: dict[int, Callable[[Script], None]] = {
    4: _line_of_rooms,
    15: _deduction,
    16: _induction,
    17: _positions,
    18: _sizes,
    19: _paths,
}
