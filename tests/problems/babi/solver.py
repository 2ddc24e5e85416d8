"""Answers any bAbI question by rules, from its text alone. It shares no code with the generator."""

import collections
import itertools
import re

TIMES = ["yesterday", "this morning", "this afternoon", "this evening"]
STEPS = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
STEPS |= {"above": (0, 1), "below": (0, -1), "to the right of": (1, 0), "to the left of": (-1, 0)}
SINGULARS = {"mice": "mouse", "cats": "cat", "wolves": "wolf", "sheep": "sheep"}
GOALS = {"hungry": "kitchen", "thirsty": "kitchen", "tired": "bedroom", "bored": "garden"}

MOVE = r"(?:moved|went back|went|journeyed|travelled) to the (\w+)"
SIDE = "(north|south|east|west|above|below|to the right of|to the left of)"


class Reader:
    def __init__(self):
        self.place, self.possible, self.excluded = {}, {}, {}
        self.holder, self.trail = {}, collections.defaultdict(list)
        self.taken, self.diary = collections.defaultdict(list), collections.defaultdict(dict)
        self.gifts, self.subjects, self.links, self.smaller = [], [], [], set()
        self.kind, self.fear, self.quality = {}, {}, {}

    def arrive(self, who, place):
        self.place[who], self.possible[who] = place, {place}
        for thing, holder in self.holder.items():
            if holder == who:
                self.visit(thing, place)

    def visit(self, thing, place):
        if place and self.trail[thing][-1:] != [place]:
            self.trail[thing].append(place)

    def take(self, who, thing):
        self.holder[thing] = who
        self.visit(thing, self.place.get(who))
        if thing not in self.taken[who]:
            self.taken[who].append(thing)

    def hear(self, text):
        def says(pattern):
            self.match = re.fullmatch(pattern, text)
            return self.match

        if time := next((each for each in TIMES if each in text), None):
            who, place = re.search(rf"(\w+) {MOVE}", text).groups()
            self.diary[who][TIMES.index(time)] = place
        elif says(rf"(.+) {MOVE}"):
            if not re.search(r"\b(he|she|they)$", self.match[1]):
                self.subjects = self.match[1].split(" and ")
            for who in self.subjects:
                self.arrive(who, self.match[2])
        elif says(r"(\w+) (?:got|grabbed|took|picked up) the (\w+)( there)?"):
            self.take(self.match[1], self.match[2])
        elif says(r"(\w+) (?:dropped|left|discarded|put down) the (\w+)( there)?"):
            self.holder[self.match[2]] = None
        elif says(r"(\w+) (?:gave|handed|passed) the (\w+) to (\w+)"):
            self.gifts.append(self.match.groups())
            self.take(self.match[3], self.match[2])
        elif says(r"(\w+) is in the (\w+)"):
            self.arrive(*self.match.groups())
        elif says(r"(\w+) is (?:not|no longer) in the \w+"):
            self.place[self.match[1]], self.possible[self.match[1]] = None, set()
        elif says(r"(\w+) is either in the (\w+) or the (\w+)"):
            self.place[self.match[1]] = None
            self.possible[self.match[1]] = set(self.match.groups()[1:])
        elif says(rf"the (.+) is {SIDE}(?: of)? the (.+)"):
            far, (x, y), near = self.match[1], STEPS[self.match[2]], self.match[3]
            self.links += [(near, (x, y), far), (far, (-x, -y), near)]
        elif says(r"the (.+) fits inside the (.+)"):
            self.smaller.add(self.match.groups())
        elif says(r"the (.+) is bigger than the (.+)"):
            self.smaller.add(self.match.groups()[::-1])
        elif says(r"(\w+) are afraid of (\w+)"):
            self.fear[SINGULARS[self.match[1]]] = SINGULARS[self.match[2]]
        elif says(r"(\w+) is a (\w+)"):
            self.kind[self.match[1]] = self.match[2]
        elif says(r"(\w+) is (\w+)"):
            self.quality[self.match[1]] = self.match[2]
        else:
            raise ValueError(f"Unknown statement: {text}")

    def held(self, who):
        return [thing for thing in self.taken[who] if self.holder[thing] == who]

    def gift(self, part, *wanted):
        fitting = (
            g
            for g in self.gifts[::-1]
            if all(w in (None, x) for w, x in zip(wanted, g, strict=True))
        )
        return next(fitting)[part]

    def two_steps(self, start, end):
        pairs = itertools.product(self.links, repeat=2)
        (steps,) = {(a[1], b[1]) for a, b in pairs if (a[0], a[2], b[2]) == (start, b[0], end)}
        return steps

    def fits(self, inner, outer):
        reached = {inner}
        for _ in self.smaller:
            reached |= {big for small, big in self.smaller if small in reached}
        return "yes" if outer in reached else "no"

    def is_beside(self, one, side, other):
        offset = map(sum, zip(*self.two_steps(other, one), strict=True))
        along = sum(a * b for a, b in zip(offset, STEPS[side], strict=True))
        return "yes" if along > 0 else "no"

    def is_in(self, who, place):
        if self.place[who] == place:
            return "yes"
        return "maybe" if place in self.possible[who] else "no"

    def neighbour(self, side, of, sign):
        step = tuple(sign * each for each in STEPS[side])
        return next(far for near, own, far in self.links if (near, own) == (of, step))

    def colour(self, who):
        return [each for name, each in self.quality.items() if self.kind[name] == self.kind[who]][
            -1
        ]

    def route(self, start, end):
        letters = {STEPS[side]: side[0] for side in ("north", "south", "east", "west")}
        return ",".join(letters[step] for step in self.two_steps(start, end))

    def answer(self, text):
        def before(places, place):
            return [first for first, then in itertools.pairwise(places) if then == place][-1]

        rules = {
            r"where is the (\w+)": lambda thing: self.trail[thing][-1],
            r"where is (\w+)": self.place.get,
            r"where was the (\w+) before the (\w+)": lambda x, at: before(self.trail[x], at),
            r"where was (\w+) before the (\w+)": lambda who, at: before(
                [place for _, place in sorted(self.diary[who].items())], at
            ),
            rf"what is {SIDE} of the (\w+)": lambda side, of: self.neighbour(side, of, 1),
            rf"what is the (\w+) {SIDE} of": lambda of, side: self.neighbour(side, of, -1),
            r"what did (\w+) give to (\w+)": lambda a, b: self.gift(1, a, None, b),
            r"who gave the (\w+)(?: to (\w+))?": lambda x, b: self.gift(0, None, x, b),
            r"who received the (\w+)": lambda x: self.gift(2, None, x, None),
            r"who did (\w+) give the (\w+) to": lambda a, x: self.gift(2, a, x, None),
            r"is (\w+) in the (\w+)": self.is_in,
            r"how many objects is (\w+) carrying": lambda who: ["none", "one", "two", "three"][
                len(self.held(who))
            ],
            r"what is (\w+) carrying": lambda who: ",".join(self.held(who)) or "nothing",
            r"what is (\w+) afraid of": lambda who: self.fear[self.kind[who]],
            r"what color is (\w+)": self.colour,
            rf"is the (.+) {SIDE} the (.+)": self.is_beside,
            r"is the (.+) bigger than the (.+)": lambda big, small: self.fits(small, big),
            r"does the (.+) fit in the (.+)": self.fits,
            r"how do you go from the (\w+) to the (\w+)": self.route,
            r"where will (\w+) go": lambda who: GOALS[self.quality[who]],
            r"why did (\w+) .+": self.quality.get,
        }
        for pattern, rule in rules.items():
            if match := re.fullmatch(pattern, text):
                return rule(*match.groups())
        raise ValueError(f"Unknown question: {text}")


def mistakes(stories):
    """Returns the questions whose stated answer is not the one that the rules give."""
    wrong = []
    for story in stories:
        reader, heard = Reader(), 0
        for question in story:
            for statement in question.story[heard : question.known]:
                reader.hear(statement.lower().removesuffix("."))
            heard = question.known
            if reader.answer(question.text.lower().removesuffix("?")) != question.answer.lower():
                wrong.append(question)
    return wrong
