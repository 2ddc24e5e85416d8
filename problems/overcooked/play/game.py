"""A game in progress, and how a kitchen is described to the page."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from t2rl import usr_dir
from t2rl.errors import T2RLError
from t2rl.problems.overcooked.kitchen.state import FIRST_POT, INTERACT, KIND, NUM_ACTIONS
from t2rl.problems.overcooked.layout import Layout
from t2rl.problems.overcooked.partners.players import NOBODY, Crew, Player
from t2rl.problems.overcooked.play import saved_game
from t2rl.problems.overcooked.play.saved_game import SavedGame, Step
from t2rl.problems.overcooked.simulator import Kitchens

Message = dict[str, Any]


class AgentError(T2RLError):
    """The agent's own code failed, so its game cannot go on."""


class Game:
    """Steps a kitchen, and saves each step before it is shown.

    The cooks act at the same moment, so the agent chooses first and in secret. The result of each
    of the person's actions is then known in advance, and the page shows it as the key goes down.

    Args:
        saved: A new game, or one to go on with.
        title: What the page calls the game.
        partner: What the page calls the agent.
        colour: The number of the agent's colour.
    """

    def __init__(
        self, saved: SavedGame, player: Player, *, title: str, partner: str, colour: int = 0
    ) -> None:
        self.saved, self._labels = saved, {"title": title, "partner": partner, "colour": colour}
        self._kitchens = Kitchens(saved.layout, 1)
        self._futures = Kitchens(saved.layout, NUM_ACTIONS)
        self._crew = _seated(player, self._kitchens, 1 - saved.seat)
        self._generator = np.random.default_rng(saved.seed)
        # The agent sees a resumed game again from its start, which restores its memory.
        for kitchens, _ in saved_game.states(saved):
            self._kitchens.load_state_dict(kitchens.state._asdict())
            self._look_ahead()

    def begin(self) -> None:
        """Comes before the first step, and before the first after each pause."""
        self.saved.pauses += bool(self.saved.steps)
        self.saved.write()

    def step(self, action: int) -> None:
        self.saved.append(Step(self._actions[action].tolist(), self._rewards[action].tolist()))
        futures = self._futures.state._asdict()
        self._kitchens.load_state_dict({name: each[action] for name, each in futures.items()})
        self._look_ahead()

    def describe(self) -> Message:
        return describe(self.saved, **self._labels) | {"frame": self.frame()}

    def frame(self) -> Message:
        """Returns the kitchen as it is, with the person's own part of each possible next step."""
        seat, futures = self.saved.seat, self._futures
        return frame(self._kitchens, self.saved.score) | {
            "next_cooks": [_cook(futures, action, seat) for action in range(NUM_ACTIONS)],
            "next_items": _items(futures, INTERACT),
        }

    def _look_ahead(self) -> None:
        try:
            self._actions = self._crew.act(self._generator).repeat(NUM_ACTIONS, 0)
        except Exception as error:
            cause = usr_dir.describe_failure(error)
            raise AgentError(f"The agent {self.saved.agent} failed{cause}") from error
        self._actions[:, self.saved.seat] = np.arange(NUM_ACTIONS)
        self._futures.load_state_dict(self._kitchens.state._asdict())
        self._rewards = self._futures.step(self._actions).sparse


class Host(abc.ABC):
    """Decides what the person sees between games, and which game comes next.

    Attributes:
        game: The one that is waiting, running or paused.
    """

    game: Game | None = None

    @abc.abstractmethod
    def screen(self) -> Message:
        """Returns what the page shows, besides the game."""

    @abc.abstractmethod
    def handle(self, message: Message) -> None:
        """Acts on a choice made on the page. One that does not apply now is ignored."""

    def game_over(self) -> None:
        self.game = None

    def new_visitor(self) -> None:  # noqa: B027
        """Hears that a page has connected."""


def warm_up(layout: Layout, players: Sequence[Player]) -> None:
    """Compiles the simulator and tries each agent, so that no game stalls or fails on them."""
    kitchens = Kitchens(layout, 1)
    for player in players:
        kitchens.step(_seated(player, kitchens, 0).act(np.random.default_rng(0)))


def describe_layout(layout: Layout, step_seconds: float) -> Message:
    """Returns the kitchen at its start, with its orders."""
    data = saved_game.layout_data(layout)
    return {name: data[name] for name in ("rows", "capacity", "recipes")} | {
        "step_seconds": step_seconds,
        "starts_by_hand": layout.pots_start_by_hand,
        "start": frame(Kitchens(layout, 1), 0.0),
    }


def describe(saved: SavedGame, **labels: object) -> Message:
    return {name: getattr(saved, name) for name in ("seat", "length", "step_seconds")} | labels


def frame(kitchens: Kitchens, score: float) -> Message:
    """Cooks are `[x, y, facing, item]`, and an item is `[kind, onions, tomatoes, tick]`."""
    cooks = [_cook(kitchens, 0, seat) for seat in range(2)]
    return {"step": int(kitchens.clock), "score": score, "cooks": cooks, "items": _items(kitchens)}


def _seated(player: Player, kitchens: Kitchens, seat: int) -> Crew:
    crew = Crew([player], kitchens)
    crew.take_seats(np.where(np.arange(2) == seat, 0, NOBODY)[None])
    return crew


def _cook(kitchens: Kitchens, index: int, seat: int) -> list[object]:
    state = kitchens.state
    cell, facing = state.cooks[index, seat].tolist()
    return [*divmod(cell, kitchens.layout.height), facing, state.items[index, seat].tolist()]


def _items(kitchens: Kitchens, index: int = 0) -> dict[str, list[int]]:
    """Returns what is in the pots and on the counters, by `x,y`."""
    cells = kitchens.tables.slot_cells[FIRST_POT:].tolist()
    return {
        "{},{}".format(*divmod(cell, kitchens.layout.height)): item
        for cell, item in zip(cells, kitchens.state.items[index, FIRST_POT:].tolist(), strict=True)
        if item[KIND]
    }
