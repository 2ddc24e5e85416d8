"""Products of float32 matrices.

torch's library leaves half of each register unused on AMD's processors with AVX-512, and is slow
with small and thin matrices. So with AVX2 or AVX-512, tiles that LLVM compiles do the work.
"""

import concurrent.futures
import functools
import math
import os
from collections.abc import Callable

import numpy as np
import torch

from t2rl.agents.fused.kernels import kernel
from t2rl.agents.fused.tiles import FLOAT_BYTES, HAS_WIDE_REGISTERS, LANES, WIDE, tiled

# Beyond this, the factors leave the cache, and torch's blocking pays.
_LONGEST_SUM = 4096
# A tenth of a millisecond's work, which repays waking a thread.
_LEAST_TERMS_A_THREAD = 8_000_000


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Sets `out` to `left @ right`, all [stack, rows, columns]. Any of them may be transposed."""
    planned(left, right, out)()


def planned(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> Callable[[], object]:
    """Returns what will `multiply` these arrays. Choosing how can cost as much as doing it."""
    if not HAS_WIDE_REGISTERS or left.shape[2] > _LONGEST_SUM:
        *factors, result = map(torch.from_numpy, (left, right, out))
        return functools.partial(torch.bmm, *factors, out=result)
    if out.shape[2] == 1 and left.flags.c_contiguous and right.flags.c_contiguous:
        return functools.partial(_by_vector, left, right[..., 0], out)
    if out.shape[1] <= LANES < out.shape[2] and right.strides[2] != FLOAT_BYTES:
        return functools.partial(_turning_the_result, left, right, out)
    if out.strides[2] != FLOAT_BYTES or out.strides[1] == FLOAT_BYTES:
        left, right, out = right.mT, left.mT, out.mT
    is_large = _useful_threads(left, out) > 1
    return functools.partial(_on_threads if is_large else tiled(), left, right, out)


def _turning_the_result(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """For a few rows, this is less work than turning the right factor."""
    turned = np.empty(out.mT.shape, np.float32)
    _on_threads(right.mT, left.mT, turned)
    out[:] = turned.mT


def _useful_threads(left: np.ndarray, out: np.ndarray) -> int:
    return out.size * left.shape[2] // _LEAST_TERMS_A_THREAD


def _on_threads(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Shares a large product among as many threads as torch has. They change no rounding."""
    if (threads := min(_useful_threads(left, out), torch.get_num_threads())) < 2:
        return tiled()(left, right, out)
    rows, columns = out.shape[1:]
    size = math.ceil(max(rows, columns) / threads / WIDE[1]) * WIDE[1]
    pieces = [slice(first, first + size) for first in range(0, max(rows, columns), size)]
    own, *others = [
        (left[:, at], right, out[:, at]) if rows > columns else (left, right[..., at], out[..., at])
        for at in pieces
    ]
    running = [_helpers(os.getpid()).submit(tiled(), *each) for each in others]
    tiled()(*own)
    for each in running:
        each.result()


@functools.cache
def _helpers(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """A forked `process` needs threads of its own."""
    return concurrent.futures.ThreadPoolExecutor()


@kernel
def _by_vector(lefts: np.ndarray, vectors: np.ndarray, outs: np.ndarray) -> None:
    if lefts.shape[:2] != outs.shape[:2] or vectors.shape != lefts.shape[::2]:
        raise ValueError("The shapes of a product do not fit.")
    for copy in range(len(lefts)):
        for row in range(lefts.shape[1]):
            total = np.float32(0)
            for at in range(lefts.shape[2]):
                total += lefts[copy, row, at] * vectors[copy, at]
            outs[copy, row, 0] = total
