"""Settles, from a mode and the hyperparameters, how the emulator runs."""

import dataclasses
from typing import Self

import gymnasium
import numpy as np

from t2rl.problems.atari import games, pictures
from t2rl.problems.atari.hparams import AtariHParams

_STANDARD_REPEAT = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Emulation:
    """What the native batch and the single game must agree on."""

    game: str
    frame_skips: range
    stickiness: float
    max_pool: bool
    hparams: AtariHParams

    @classmethod
    def of(cls, game: str, game_mode: str, hparams: AtariHParams) -> Self:
        frame_skips, stickiness = games.mode_of(game, game_mode)
        skips_nothing = max(frame_skips) == 1
        fixed_skip = hparams.frame_skip or (_STANDARD_REPEAT if skips_nothing else None)
        if fixed_skip:
            frame_skips = range(fixed_skip, fixed_skip + 1)
        max_pool = skips_nothing if hparams.max_pool_frames is None else hparams.max_pool_frames
        return cls(
            game=game,
            frame_skips=frame_skips,
            stickiness=stickiness,
            max_pool=max_pool and min(frame_skips) > 1,
            hparams=hparams,
        )

    @property
    def observation_space(self) -> gymnasium.spaces.Box:
        size = self.hparams.frame_size
        return gymnasium.spaces.Box(0, 255, (self.hparams.frame_stack, size, size), np.uint8)

    @property
    def steps_per_second(self) -> float:
        """The pace of the game on a console."""
        return games.FRAMES_PER_SECOND * len(self.frame_skips) / sum(self.frame_skips)

    def frame_of(self, screen: np.ndarray) -> np.ndarray:
        """Turns a screen, [rows, columns] in grey or [rows, columns, 3], into a small frame."""
        grey = screen if screen.ndim == 2 else np.rint(pictures.to_grey(screen))
        size = self.hparams.frame_size
        return np.rint(pictures.area_resize(grey, size, size)).astype(np.uint8)
