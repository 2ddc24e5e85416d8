"""A study: each participant practises, cooks with every agent in a hidden order, and ranks them.

Nothing here that goes to the page depends on which agent is which. Names and colours follow the
participant's own order.
"""

import contextlib
import dataclasses
import hashlib
import pathlib
import secrets
import statistics
import string
from collections.abc import Iterator, Sequence
from typing import Any

import filelock
import numpy as np
import torch

from t2rl.errors import UsageError
from t2rl.io import console, files
from t2rl.problem import SAVED_GAME_SUFFIX
from t2rl.problems.overcooked.kitchen.state import HORIZON, STAY
from t2rl.problems.overcooked.layout import Layout
from t2rl.problems.overcooked.partners.players import SCRIPTED, Player
from t2rl.problems.overcooked.play import saved_game
from t2rl.problems.overcooked.play.game import Game, Host, Message, describe_layout
from t2rl.problems.overcooked.play.saved_game import SavedGame

FORMAT_VERSION = 1
MOST_AGENTS = 10
PRACTICE_STEPS = 160

# They spell no word, and no spreadsheet takes them for a number.
_CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"
_RESULTS = (
    *("participant", "number", "game", "partner", "agent", "seat", "score", "served_by_person"),
    *("served_by_agent", "person_actions", "steps", "complete", "pauses", "rank", "file"),
)
_SUMMARY = ("agent", "games", "mean_score", "rankings", "mean_rank", "ranked_first")


@dataclasses.dataclass
class Participant:
    """All that is kept of a person, besides their games.

    Attributes:
        number: Their row of the design, from 1.
        order: The agents, by their places in study.json, as this person meets them.
        seats: The person's, in the practice and then in each game.
        ranking: Places in `order`, the best first.
    """

    number: int
    order: list[int]
    seats: list[int]
    ranking: list[int] | None = None


def balanced_order(count: int, number: int, seed: int) -> list[int]:
    """Returns a row of a shuffled Williams design, for the participant `number`, from 0.

    In each block of `count` participants, or twice as many if it is odd, every agent comes in
    every place and after every other agent equally often.
    """
    zigzag = np.array([(place + 1) // 2 if place % 2 else -place // 2 for place in range(count)])
    rows = [(zigzag + shift) % count for shift in range(count)]
    rows += [row[::-1] for row in rows] if count % 2 else []
    block, place = divmod(number, len(rows))
    generator = np.random.default_rng([seed, block])
    return generator.permutation(count)[rows[generator.permutation(len(rows))[place]]].tolist()


@contextlib.contextmanager
def opened(
    folder: pathlib.Path,
    layout: Layout,
    players: Sequence[Player],
    games_each: int,
    step_seconds: float,
) -> Iterator["Study"]:
    """Yields the study in `folder`, which is new or was begun with the same settings."""
    if len(players) > MOST_AGENTS:
        raise UsageError(f"A study has at most {MOST_AGENTS} agents, not {len(players)}.")
    if len({player.name for player in players}) < len(players):
        raise UsageError("Two of the agents have the same name. Rename one in its population file.")
    if not (folder / "study.json").exists() and any(folder.glob("[!.]*")):
        raise UsageError(f"{folder} holds other files, and no study. Name a new folder in --study.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock", blocking=False).acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another t2rl-play is running the study in {folder}. Use its page."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Cannot write to {folder}: {error.strerror}. Use another --study."
        ) from error
    with lock:
        study = Study(folder, layout, players, games_each, step_seconds)
        try:
            yield study
        finally:
            study.write_results()


class Study(Host):
    """Its files are its whole state, so any participant can go on after any interruption."""

    def __init__(
        self,
        folder: pathlib.Path,
        layout: Layout,
        players: Sequence[Player],
        games_each: int,
        step_seconds: float,
    ) -> None:
        self._folder, self._layout, self._players = folder, layout, players
        self._games_each, self._step_seconds = games_each, step_seconds
        self._num_games = games_each * len(players)
        self.results_path = folder / "results.csv"
        self._names, self._seed = self._settle_design()
        self._participants = {
            path.parent.name: self._read_participant(path)
            for path in folder.glob("participants/*/participant.json")
        }
        self._rows = {code: self._rows_of(code) for code in self._participants}
        self._code: str | None = None
        self._last_score: float | None = None
        self.write_results()

    def new_visitor(self) -> None:
        """Someone else may have sat down, so the page must say who it is."""
        self.write_results()
        self._code = self.game = self._last_score = None

    def screen(self) -> Message:
        kitchen = describe_layout(self._layout, self._step_seconds)
        shown: Message = {"kitchen": kitchen, "last_score": self._last_score}
        if self._code is None:
            last_first = sorted(self._participants, key=lambda x: -self._participants[x].number)
            return shown | {
                "screen": "welcome",
                "games": self._num_games,
                "partners": len(self._players),
                "seconds": HORIZON * self._step_seconds,
                "unfinished": [
                    {"participant": code, "played": self._played(code)}
                    for code in last_first
                    if not self._is_done(code)
                ],
            }
        return shown | {
            "screen": "thanks" if self._is_done(self._code) else "ranking",
            "participant": self._code,
            "partners": [_label(place) for place in range(len(self._players))],
        }

    def handle(self, message: Message) -> None:
        person = self._participants.get(self._code or "")
        match message:
            case {"type": "enrol"} if not person:
                self._seat(self._enrol())
            case {"type": "join", "participant": str(code)} if code in self._participants:
                if not person:
                    self._seat(code)
            case {"type": "rank", "ranking": [*places]} if person and self._code:
                is_due = not (self.game or self._is_done(self._code))
                if is_due and _is_permutation(places, len(self._players)):
                    self._save(self._code, dataclasses.replace(person, ranking=places))
                    self.write_results()
                    console.say(f"Participant {self._code} has finished.")
            case {"type": "leave"}:
                self.new_visitor()

    def game_over(self) -> None:
        assert self.game and self._code
        code, score = self._code, self.game.saved.score
        self.new_visitor()
        self._seat(code)
        self._last_score = score

    def write_results(self) -> None:
        """Writes a table with a row for each game, and one with a row for each agent."""
        if self._code:
            self._rows[self._code] = self._rows_of(self._code)
        rows = sorted(
            (row for own in self._rows.values() for row in own), key=lambda row: row["number"]
        )
        summary = []
        for name in self._names:
            own = [row for row in rows if row["agent"] == name and row["complete"]]
            ranks = list({row["number"]: row["rank"] for row in own if row["rank"]}.values())
            scores = [row["score"] for row in own]
            cells = name, len(own), _mean(scores), len(ranks), _mean(ranks), ranks.count(1)
            summary.append(dict(zip(_SUMMARY, cells, strict=True)))
        try:
            files.write_text(self.results_path, files.as_csv(_RESULTS, rows))
            files.write_text(self._folder / "summary.csv", files.as_csv(_SUMMARY, summary))
        except files.WriteError as error:
            # A spreadsheet may hold the file open, and the tables can always be made again.
            console.warn(str(error))

    def _settle_design(self) -> tuple[list[str], int]:
        """Returns the agents' names and the seed of the orders, as the study began with them."""
        path, kitchen = self._folder / "study.json", saved_game.layout_data(self._layout)
        del kitchen["name"]
        design = {
            "agents": [_digest(player) for player in self._players],
            "kitchen": kitchen,
            "games_each": self._games_each,
            "step_ms": 1000 * self._step_seconds,
        }
        if not path.exists():
            names = [player.name for player in self._players]
            first = {"format_version": FORMAT_VERSION, "names": names, "seed": secrets.randbits(52)}
            files.write_json(path, first | design)
        match stored := files.read_json(path, max_megabytes=1, version=FORMAT_VERSION):
            case {"names": [*names], "seed": int(seed)} if seed >= 0:
                names = [str(name) for name in names]
            case _:
                raise UsageError(f"{path} is damaged. Restore it, or name a new folder in --study.")
        changed = [name for name, value in design.items() if stored.get(name) != value]
        if changed or len(names) != len(self._players):
            raise UsageError(
                f"The study in {self._folder} began with other settings ({', '.join(changed)}). "
                f"To go on, give the agents {names}, unchanged and in that order, and the values "
                "in its study.json. For another study, name a new folder in --study."
            )
        return names, seed

    def _enrol(self) -> str:
        code = ""
        while not code or self._folder_of(code).exists():
            code = "".join(secrets.choice(_CODE_LETTERS) for _ in range(4))
        # Taking over the order of someone who was withdrawn keeps the design balanced.
        taken = {each.number for each in self._participants.values()}
        number = min(set(range(1, len(taken) + 2)) - taken)
        seats = [secrets.randbelow(2)]
        for _ in self._players:
            first = secrets.randbelow(2)
            seats += [(first + game) % 2 for game in range(self._games_each)]
        order = balanced_order(len(self._players), number - 1, self._seed)
        self._save(code, Participant(number, order, seats))
        self._rows[code] = []
        console.say(f"Participant {code} has begun.")
        return code

    def _seat(self, code: str) -> None:
        """Sets up the participant's first game that is not over. Game 0 is the practice."""
        person, game = self._participants[code], None
        for number, seat in enumerate(person.seats):
            path, place = self._path_of(code, number), (number - 1) // self._games_each
            agent = person.order[place]
            saved = SavedGame(
                path=path,
                layout=self._layout,
                agent=self._names[agent] if number else SCRIPTED.name,
                seat=seat,
                seed=secrets.randbits(52),
                step_seconds=self._step_seconds,
                length=HORIZON if number else PRACTICE_STEPS,
                is_practice=not number,
            )
            saved = saved_game.read(path) if path.exists() else saved
            if saved.is_over:
                continue
            if number:
                title, player = f"Game {number} of {self._num_games}", self._players[agent]
                game = Game(saved, player, title=title, partner=_label(place), colour=place)
            else:
                game = Game(saved, SCRIPTED, title="Practice", partner="Coach", colour=-1)
            break
        self._code, self.game = code, game

    def _played(self, code: str) -> int:
        return sum(row["complete"] for row in self._rows[code])

    def _is_done(self, code: str) -> bool:
        has_ranked = self._participants[code].ranking is not None or len(self._players) == 1
        return has_ranked and self._played(code) == self._num_games

    def _rows_of(self, code: str) -> list[dict[str, Any]]:
        person, rows = self._participants[code], []
        for number in range(1, self._num_games + 1):
            if (path := self._path_of(code, number)).exists():
                saved, place = saved_game.read(path), (number - 1) // self._games_each
                served = sum(step.rewards[saved.seat] for step in saved.steps)
                cells = (
                    *(code, person.number, number, _label(place)[-1]),
                    *(self._names[person.order[place]], saved.seat),
                    *(saved.score, served, saved.score - served),
                    sum(step.actions[saved.seat] != STAY for step in saved.steps),
                    *(len(saved.steps), saved.is_over, saved.pauses),
                    person.ranking.index(place) + 1 if person.ranking else None,
                    path.relative_to(self._folder).as_posix(),
                )
                rows.append(dict(zip(_RESULTS, cells, strict=True)))
        return rows

    def _folder_of(self, code: str) -> pathlib.Path:
        return self._folder / "participants" / code

    def _path_of(self, code: str, number: int) -> pathlib.Path:
        name = f"{number:02}" if number else "practice"
        return self._folder_of(code) / f"{name}{SAVED_GAME_SUFFIX}"

    def _save(self, code: str, person: Participant) -> None:
        self._folder_of(code).mkdir(parents=True, exist_ok=True)
        content = {"format_version": FORMAT_VERSION, **vars(person)}
        files.write_json(self._folder_of(code) / "participant.json", content)
        self._participants[code] = person

    def _read_participant(self, path: pathlib.Path) -> Participant:
        count = len(self._players)
        match files.read_json(path, max_megabytes=1, version=FORMAT_VERSION):
            case {"number": int(number), "order": order, "seats": [*seats], "ranking": ranking} if (
                number >= 1
                and _is_permutation(order, count)
                and len(seats) == 1 + self._num_games
                and all(type(seat) is int and seat in (0, 1) for seat in seats)
                and (ranking is None or _is_permutation(ranking, count))
            ):
                return Participant(number, order, seats, ranking)
        raise UsageError(f"{path} is damaged. Restore it, or move its folder out of the study.")


def _label(place: int) -> str:
    return f"Partner {string.ascii_uppercase[place]}"


def _is_permutation(places: object, count: int) -> bool:
    is_whole = isinstance(places, list) and all(type(each) is int for each in places)
    return is_whole and sorted(places) == list(range(count))  # type: ignore[call-overload]


def _digest(player: Player) -> str:
    """Knows an agent by its weights, so that its files may move but not change."""
    if player.actor is None:
        return "scripted" if player.is_scripted else "random"
    digest = hashlib.sha256()
    for weights in filter(torch.is_tensor, player.actor.state_dict().values()):
        digest.update(weights.double().numpy().tobytes())
    return digest.hexdigest()


def _mean(values: Sequence[float]) -> float | None:
    return round(statistics.fmean(values), 3) if values else None
