"""The originals' `ppo` observation: small integers on the grid, indexed [x, y, channel]."""

import numpy as np

from t2rl.problems.overcooked.rules import kernel
from t2rl.problems.overcooked.state import (
    CELL,
    CLASSIC,
    DISH,
    FACING,
    FIRST_POT,
    FLOOR,
    HORIZON,
    HSP,
    IDLE,
    KIND,
    NOTHING,
    ONION,
    ONIONS,
    SOUP,
    TICK,
    TOMATO_SOURCE,
    TOMATOES,
    State,
    Tables,
)

# For `classic`, `multi` and `hsp`.
CHANNELS = (20, 25, 26)

_FIRST_TERRAIN_CHANNEL = 10
_URGENT_STEPS = 40


def backdrops(tables: Tables) -> np.ndarray:
    """Returns [2, cells, channels]: the empty kitchen, and the same near the episode's end."""
    planes = np.zeros((2, len(tables.terrain), CHANNELS[tables.rules]), np.uint8)
    for cell, terrain in enumerate(tables.terrain):
        if terrain != FLOOR:
            skipped = tables.rules == CLASSIC and terrain > TOMATO_SOURCE
            planes[:, cell, _FIRST_TERRAIN_CHANNEL + terrain - 1 - skipped] = 1
    if tables.rules != CLASSIC:
        planes[1, :, -1] = 1
    return planes


@kernel
def _draw_classic_item(items: np.ndarray, slot: int, is_pot: bool, channels: np.ndarray) -> None:
    kind = items[slot, KIND]
    # The originals hide whatever is of a kind that someone holds, and their weights expect it.
    if slot >= FIRST_POT and (kind == items[0, KIND] or kind == items[1, KIND]):
        return
    if is_pot:
        channels[15], channels[16] = items[slot, ONIONS], max(items[slot, TICK], 0)
    else:
        channels[17 if kind == SOUP else 18 if kind == DISH else 19] = 1


@kernel
def _draw_recipe_item(tables: Tables, items: np.ndarray, slot: int, channels: np.ndarray) -> None:
    kind, onions, tomatoes = items[slot, KIND], items[slot, ONIONS], items[slot, TOMATOES]
    if kind != SOUP:
        dish_channel = 22 if tables.rules == HSP else 21
        channels[dish_channel + (0 if kind == DISH else 1 if kind == ONION else 2)] = 1
    elif items[slot, TICK] == IDLE:
        channels[16], channels[17] = onions, tomatoes
    else:
        time_left = tables.times[onions, tomatoes] - items[slot, TICK]
        channels[18], channels[19], channels[20] = onions, tomatoes, time_left
        if tables.rules == HSP and time_left == 0:
            channels[21] = 1


@kernel
def draw_view(tables: Tables, state: State, index: int, me: int, view: np.ndarray) -> None:
    """Adds one kitchen's cooks and items to `view`, which holds a backdrop."""
    cooks, items = state.cooks[index], state.items[index]
    for role in range(2):
        cook = me ^ role
        view[cooks[cook, CELL], role] = 1
        view[cooks[cook, CELL], 2 + 4 * role + cooks[cook, FACING]] = 1
    for slot in range(len(items)):
        if items[slot, KIND] != NOTHING:
            cell = cooks[slot, CELL] if slot < FIRST_POT else tables.slot_cells[slot]
            if tables.rules == CLASSIC:
                is_pot = FIRST_POT <= slot < tables.first_counter
                _draw_classic_item(items, slot, is_pot, view[cell])
            else:
                _draw_recipe_item(tables, items, slot, view[cell])


@kernel
def draw_views(tables: Tables, state: State, views: np.ndarray) -> None:
    for index in range(len(views)):
        for me in range(2):
            draw_view(tables, state, index, me, views[index, me])


def observe(tables: Tables, state: State, planes: np.ndarray, views: np.ndarray) -> None:
    """Fills `views`, which is [N, 2, cells, channels], given the layout's `backdrops`."""
    is_urgent = HORIZON - state.clock < _URGENT_STEPS
    # Any mode but the default lets NumPy copy straight into `out`.
    planes.take(is_urgent.repeat(2).reshape(-1, 2), axis=0, out=views, mode="clip")
    draw_views(tables, state, views)
