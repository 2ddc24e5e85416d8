"""Tasks 1 to 3 and 5 to 8: people who move, and get, drop and give things."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence

from t2rl.problems.babi.sample.script import GETS, PEOPLE, ROOMS, Ask, Script

_THINGS = ("apple", "football", "milk")
_DROPS = ("dropped", "left", "discarded", "put down")
_GIVES = ("gave", "handed", "passed")
_COUNTS = ("none", "one", "two", "three")


class _World:
    """What a reader knows. Only someone whose room has been told handles a thing."""

    def __init__(self, script: Script, people: Sequence[str], actions: Sequence[str]) -> None:
        self.script, self.people, self._actions = script, people, actions
        self.rooms: dict[str, tuple[str, int]] = {}
        self.holders: dict[str, str | None] = dict.fromkeys(_THINGS)
        # Each thing's rooms without repeats, with the lines that put it there.
        self.trails: dict[str, list[tuple[str, list[int]]]] = {thing: [] for thing in _THINGS}
        self.handled: dict[str, int] = {}
        # The latest line in which a person took or lost a thing, in order of first taking.
        self.dealings: dict[str, dict[str, int]] = collections.defaultdict(dict)
        self.gifts: list[tuple[str, str, str, int]] = []

    def tell_two(self) -> None:
        told = 0
        while told < 2:
            told += getattr(self, self.script.pick(self._actions))(self.script.pick(self.people))

    def held_by(self, person: str) -> list[str]:
        return [thing for thing in self.dealings[person] if self.holders[thing] == person]

    def move(self, person: str) -> bool:
        room = self.script.pick(ROOMS, but=self.rooms.get(person, ()))
        line = self.script.move(person, room)
        self.rooms[person] = room, line
        for thing in self.held_by(person):
            self.trails[thing].append((room, [line, self.handled[thing]]))
        return True

    def get(self, person: str) -> bool:
        thing = self.script.pick(_THINGS)
        if person not in self.rooms or self.holders[thing]:
            return False
        (room, arrival), trail = self.rooms[person], self.trails[thing]
        if trail and trail[-1][0] != room:
            return False
        line = self.script.tell(f"{person} {self.script.pick(GETS)} the {thing} there")
        self._hand(thing, person, line)
        if not trail:
            trail.append((room, [arrival, line]))
        return True

    def drop(self, person: str) -> bool:
        if held := self.held_by(person):
            thing, there = self.script.pick(held), " there" * (self.script.random.random() < 0.2)
            line = self.script.tell(f"{person} {self.script.pick(_DROPS)} the {thing}{there}")
            self._hand(thing, None, line)
        return bool(held)

    def give(self, person: str) -> bool:
        held = self.held_by(person)
        beside = [
            each for each in self.rooms if held and self.rooms[each][0] == self.rooms[person][0]
        ]
        if len(beside) < 2:
            return False
        thing, other = self.script.pick(held), self.script.pick(beside, but=[person])
        line = self.script.tell(f"{person} {self.script.pick(_GIVES)} the {thing} to {other}")
        self._hand(thing, other, line)
        self.gifts.append((person, thing, other, line))
        return True

    def _hand(self, thing: str, taker: str | None, line: int) -> None:
        for person in filter(None, (self.holders[thing], taker)):
            self.dealings[person][thing] = line
        self.holders[thing], self.handled[thing] = taker, line


def _where_people(world: _World) -> list[Ask]:
    return [Ask(f"Where is {who}", room, [line]) for who, (room, line) in world.rooms.items()]


def _where_things(world: _World) -> list[Ask]:
    trails = {thing: trail for thing, trail in world.trails.items() if trail}
    return [Ask(f"Where is the {thing}", *trail[-1]) for thing, trail in trails.items()]


def _where_before(world: _World) -> list[Ask]:
    # A later visit to a room replaces an earlier one.
    asks = {
        (thing, room): Ask(f"Where was the {thing} before the {room}", before, lines + earlier)
        for thing, trail in world.trails.items()
        for (before, earlier), (room, lines) in itertools.pairwise(trail)
    }
    return list(asks.values())


def _about_gifts(world: _World) -> list[Ask]:
    return [
        Ask(text, answer, [line])
        for giver, thing, taker, line in world.gifts[-1:]
        for text, answer in (
            (f"What did {giver} give to {taker}", thing),
            (f"Who gave the {thing}", giver),
            (f"Who gave the {thing} to {taker}", giver),
            (f"Who received the {thing}", taker),
            (f"Who did {giver} give the {thing} to", taker),
        )
    ]


def _whether_there(world: _World) -> list[Ask]:
    return [
        Ask(f"Is {who} in the {asked}", answer, [line])
        for who, (room, line) in world.rooms.items()
        for asked, answer in ((room, "yes"), (world.script.pick(ROOMS, but=[room]), "no"))
    ]


def _how_many(world: _World) -> list[Ask]:
    return [
        Ask(f"How many objects is {who} carrying", _COUNTS[len(world.held_by(who))], own.values())
        for who, own in world.dealings.items()
        if own
    ]


def _what_carried(world: _World) -> list[Ask]:
    return [
        Ask(f"What is {who} carrying", ",".join(world.held_by(who)) or "nothing", own.values())
        for who, own in world.dealings.items()
        if own
    ]


def _write(
    askable: Callable[[_World], list[Ask]],
    actions: Sequence[str],
    script: Script,
    people: Sequence[str] = PEOPLE,
) -> None:
    world = _World(script, people, actions)
    script.alternate(world.tell_two, lambda: askable(world))


# Most tries to get, drop or give are not possible, so each is listed more often than a move.
_CARRYING = ("move", *("get", "drop") * 2)
_GIVING = (*_CARRYING, *("give",) * 4)

WRITERS: dict[int, Callable[[Script], None]] = {
    1: functools.partial(_write, _where_people, ("move",)),
    2: functools.partial(_write, _where_things, _CARRYING),
    3: functools.partial(_write, _where_before, _CARRYING),
    5: functools.partial(_write, _about_gifts, _GIVING, people=("Bill", "Fred", "Jeff", "Mary")),
    6: functools.partial(_write, _whether_there, _CARRYING),
    7: functools.partial(_write, _how_many, _GIVING),
    8: functools.partial(_write, _what_carried, _CARRYING),
}
