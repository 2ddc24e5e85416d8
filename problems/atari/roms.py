"""Finds and loads the games that come with ale-py."""

import functools

import ale_py
from ale_py import roms

from t2rl.problems.atari import games

# Otherwise the first emulator prints a banner.
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def find_game(env_id: str) -> tuple[str, str] | None:
    """Returns the game and mode that a Gym id names, or None if it is not an Atari id."""
    return _games_by_id().get(env_id.removeprefix("ale_py:").removeprefix("ALE/"))


def load(game: str) -> ale_py.ALEInterface:
    """Returns an emulator that has no sticky actions and no time limit of its own."""
    emulator = ale_py.ALEInterface()
    emulator.setInt("random_seed", 0)
    emulator.setFloat("repeat_action_probability", 0.0)
    emulator.loadROM(str(roms.get_rom_path(game)))
    return emulator


@functools.cache
def _games_by_id() -> dict[str, tuple[str, str]]:
    return {
        games.gym_id(game, game_mode).removeprefix("ALE/"): (game, game_mode)
        for game in roms.get_all_rom_ids()
        for game_mode in games.ATARI_GAME_MODES
    }
