"""Tasks 9 to 14 and 20: where people are, were and will be."""

import functools
import itertools
from collections.abc import Callable

from t2rl.problems.babi.sample.script import GETS, MOVES, PEOPLE, ROOMS, Ask, Script

_TOWNSFOLK = ("Bill", "Fred", "Julie", "Mary")
_PLACES = ("bedroom", "cinema", "kitchen", "office", "park", "school")
_PRONOUNS = {"Mary": "she", "Sandra": "she", "John": "he", "Daniel": "he"}
_CONNECTIVES = ("then", "after that", "afterwards", "following that")
_TIMES = ("yesterday", "this morning", "this afternoon", "this evening")
_MOTIVES = {
    "hungry": ("kitchen", "apple"),
    "thirsty": ("kitchen", "milk"),
    "tired": ("bedroom", "pajamas"),
    "bored": ("garden", "football"),
}


def _uncertain(script: Script, *, negates: bool) -> None:
    """Tasks 9 and 10. A person's latest statement settles the question."""
    people, places = (PEOPLE, ROOMS) if negates else (_TOWNSFOLK, _PLACES)
    asks: dict[str, list[Ask]] = {}
    last_place: dict[str, str] = {}

    def tell_two() -> None:
        for _ in range(2):
            who, kind = script.pick(people), script.pick(("moves", "moves", "is", "hedges"))
            named = [script.pick(places, but=[last_place.get(who)])]
            if kind == "moves":
                line, verdict = script.move(who, named[0]), "yes"
            elif kind == "is":
                line, verdict = script.tell(f"{who} is in the {named[0]}"), "yes"
            elif negates:
                named, word = [last_place.get(who, named[0])], script.pick(("not", "no longer"))
                line, verdict = script.tell(f"{who} is {word} in the {named[0]}"), "no"
            else:
                named.append(script.pick(places, but=named))
                line = script.tell(f"{who} is either in the {named[0]} or the {named[1]}")
                verdict = "maybe"
            last_place[who] = named[0]
            asks[who] = [Ask(f"Is {who} in the {script.pick(named)}", verdict, [line])]
            if verdict != "no":
                asks[who].append(
                    Ask(f"Is {who} in the {script.pick(places, but=named)}", "no", [line])
                )

    script.alternate(tell_two, lambda: script.pick(asks.values()))


def _together(script: Script, *, party_size: int, refers_back: bool) -> None:
    """Tasks 11 to 13: moves by pairs, and second moves told with a pronoun."""
    asks: dict[str, Ask] = {}

    def tell_two() -> None:
        party: list[str] = []
        lines: list[int] = []
        for _ in range(2):
            if party and refers_back:
                pronoun = "they" if party_size > 1 else _PRONOUNS[party[0]]
                subject = f"{script.pick(_CONNECTIVES)} {pronoun}"
            else:
                party, lines = script.random.sample(PEOPLE, party_size), []
                subject = " and ".join(party)
            room = script.pick(ROOMS, but=[asks[who].answer for who in party if who in asks])
            lines = [*lines, script.move(subject, room)]
            asks.update({who: Ask(f"Where is {who}", room, lines) for who in party})

    script.alternate(tell_two, lambda: list(asks.values()))


def _times(script: Script) -> None:
    """Task 14. Nobody visits a place twice, so `before` has one meaning."""
    plans = {who: script.random.sample(_PLACES, len(_TIMES)) for who in _TOWNSFOLK}
    untold = script.shuffled(list(itertools.product(_TOWNSFOLK, range(len(_TIMES)))))
    lines: dict[tuple[str, int], int] = {}

    def tell_two() -> None:
        for who, time in untold[:2]:
            parts = [f"{who} {script.pick(MOVES)} to the {plans[who][time]}", _TIMES[time]]
            lines[who, time] = script.tell(" ".join(script.shuffled(parts)))
        del untold[:2]

    def askable() -> list[Ask]:
        return [
            Ask(
                f"Where was {who} before the {plans[who][time]}",
                plans[who][time - 1],
                [line, before],
            )
            for (who, time), line in lines.items()
            if (before := lines.get((who, time - 1)))
        ]

    script.alternate(tell_two, askable)


def _motives(script: Script) -> None:
    """Task 20."""
    people = ("Antoine", "Jason", "Sumit", "Yann")
    states = {who: script.pick(_MOTIVES) for who in people}
    turns = script.shuffled([who for who in people for _ in range(script.pick((2, 3, 3)))])
    lines: dict[str, int] = {}
    for index, who in enumerate(turns):
        state, name, stage = states[who], who.lower(), turns[:index].count(who)
        room, thing = _MOTIVES[state]
        if stage == 0:
            lines[who] = script.tell(f"{who} is {state}")
            text, answer = f"Where will {name} go", room
        elif stage == 1:
            script.move(who, room)
            text, answer = f"Why did {name} go to the {room}", state
        else:
            script.tell(f"{who} {script.pick(GETS)} the {thing} there")
            text, answer = f"Why did {name} get the {thing}", state
        script.ask(Ask(text, answer, [lines[who]]))


WRITERS: dict[int, Callable[[Script], None]] = {
    9: functools.partial(_uncertain, negates=True),
    10: functools.partial(_uncertain, negates=False),
    11: functools.partial(_together, party_size=1, refers_back=True),
    12: functools.partial(_together, party_size=2, refers_back=False),
    13: functools.partial(_together, party_size=2, refers_back=True),
    14: _times,
    20: _motives,
}
