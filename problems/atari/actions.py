"""Checks actions before they reach an emulator, which may hang on a wrong one."""

import numpy as np
from numpy.typing import ArrayLike

from t2rl.errors import UsageError


def checked_actions(actions: ArrayLike, shape: tuple[int, ...], num_actions: int) -> np.ndarray:
    """Returns a copy of the actions, which must be whole numbers below `num_actions`."""
    array = np.asarray(actions)
    if array.shape != shape:
        raise UsageError(
            f"The actions have shape {array.shape}. Pass one for each game, in shape {shape}."
        )
    if array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= num_actions:
        raise UsageError(
            f"The actions {array.ravel().tolist()} are not all in this game's action space. "
            f"Pass integers from 0 to {num_actions - 1}."
        )
    return array.astype(np.int64)
