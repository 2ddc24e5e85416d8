"""Keeps what a batch has played, as tensor2tensor's lists of frames."""

import dataclasses
import math
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Observation:
    """A compressed array. `decode()` and `np.asarray` give it back."""

    data: bytes = dataclasses.field(repr=False)
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def encode(cls, array: np.ndarray) -> Self:
        return cls(zlib.compress(array.tobytes(), level=1), array.shape, array.dtype)

    def decode(self) -> np.ndarray:
        # Bounded, because the data may come from a file.
        size = math.prod(self.shape) * self.dtype.itemsize
        content = zlib.decompressobj().decompress(self.data, max(size, 1))
        return np.frombuffer(bytearray(content), self.dtype).reshape(self.shape)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.decode(), dtype)


class Frame(NamedTuple):
    """One moment of a rollout.

    Attributes:
        observation: What was seen.
        reward, unclipped_reward, done: What came with that observation.
        action: What was done next; 0 in a rollout's last frame.
    """

    observation: Observation
    reward: int
    unclipped_reward: float
    done: bool
    action: Any


Rollout = list[Frame]


class Epoch:
    """The rollouts of one epoch. A rollout is complete when its environment is next reset.

    Attributes:
        rollouts: The complete ones, in the order in which they ended.
        splits: Once saved or loaded, the same frames by split. The epoch is then read-only.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.rollouts: list[Rollout] = []
        self.splits: dict[str, list[Rollout]] | None = None
        self.playing: dict[int, Rollout] = {}

    def record_reset(self, index: int, observation: np.ndarray) -> None:
        if index in self.playing:
            self.rollouts.append(self.playing[index])
        self.playing[index] = [Frame(Observation.encode(observation), 0, 0.0, False, 0)]

    def record_step(
        self,
        index: int,
        action: np.ndarray,
        observation: np.ndarray,
        reward: int,
        unclipped_reward: float,
        done: bool,
    ) -> None:
        rollout = self.playing[index]
        rollout[-1] = rollout[-1]._replace(action=action.tolist())
        rollout.append(Frame(Observation.encode(observation), reward, unclipped_reward, done, 0))

    def fix_splits(self, splits: dict[str, list[Rollout]]) -> None:
        self.splits = splits
        self.rollouts = [rollout for rollouts in splits.values() for rollout in rollouts]


def split_by_frames(
    rollouts: Iterable[Rollout], shares: dict[str, int]
) -> dict[str, list[Rollout]]:
    """Deals frames out in order, cutting a rollout at a boundary so that one can fill all."""
    remaining = list(rollouts)[::-1]
    frames, shares_left = sum(map(len, remaining)), sum(shares.values())
    splits: dict[str, list[Rollout]] = {}
    for split, share in shares.items():
        room = frames * share // shares_left
        frames, shares_left = frames - room, shares_left - share
        splits[split] = []
        while room:
            rollout = remaining.pop()
            if len(rollout) > room:
                remaining.append(rollout[room:])
            splits[split].append(rollout[:room])
            room -= len(splits[split][-1])
    return splits
