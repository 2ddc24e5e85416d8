"""Computes a `nature_cnn` once for each distinct patch of a batch of pictures.

A game's pictures are mostly background, and their sprites recur. So equal blocks of pixels get one
number, and at each layer so do equal windows of such numbers. A layer's values are a table with a
row for each number. The function and its gradients are the network's own, summed in another order.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from t2rl.agents.fused.kernels import kernel
from t2rl.agents.fused.products import multiply
from t2rl.models.nature_cnn import MOST_PIXEL_VALUE, SHORTCUT, NatureCNN
from t2rl.policies.network import has_hooks

# With more distinct blocks, as from a camera, convolutions are as quick.
_MOST_DISTINCT_SHARE = 0.25
# So many windows are spelled out at a time, and stay in the cache.
_ROWS_A_THREAD = 256
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def by_distinct_patches(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function`, within which a `nature_cnn` computes each distinct patch once."""

    def call(*arguments: Any) -> Any:
        token = SHORTCUT.set(_features)
        try:
            return function(*arguments)
        finally:
            SHORTCUT.reset(token)

    return call


def _features(model: NatureCNN, runs: torch.Tensor) -> torch.Tensor | None:
    """Returns what `model` gives for its `runs` of pixels, or None if it should convolve them."""
    if runs.dtype != torch.uint8 or any(map(has_hooks, model.modules())):
        return None
    batch, channels, rows, side, columns, _ = runs.shape
    words = runs.contiguous().view(torch.int32).flatten(1).numpy()
    places = np.arange(words.shape[1]).reshape(channels, rows, side, columns)
    most = int(_MOST_DISTINCT_SHARE * batch * rows * columns)
    numbers, blocks = _numbered(words, places[0, :, 0].ravel(), places[:, 0, :, 0].ravel(), most)
    if len(blocks) > most:
        return None
    table = torch.from_numpy(blocks).view(torch.uint8).float().mul_(1 / MOST_PIXEL_VALUE)
    layer: Any
    for depth, layer in enumerate(model.convolutions):
        starts, offsets = _window_places(rows, columns, layer.kernel_size[0], layer.stride[0])
        numbers, windows = _numbered(numbers, starts.ravel(), offsets, batch * starts.size)
        weight, (rows, columns) = layer.weight.permute(0, 2, 3, 1).flatten(1), starts.shape
        table = model.activated(depth, _WindowLayer.apply(table, windows, weight, layer.bias))
    last = _WindowLayer.apply(table, numbers, model.linear.weight, model.linear.bias)
    return model.activated(len(model.convolutions), last)


class _WindowLayer(torch.autograd.Function):
    """A linear layer whose inputs are the rows of `table` that each of `windows` lists."""

    @staticmethod
    def forward(
        saved: Any,
        table: torch.Tensor,
        windows: np.ndarray,
        weight: torch.Tensor,
        bias: torch.Tensor,
    ) -> torch.Tensor:
        saved.save_for_backward(table, weight)
        saved.windows, outputs = windows, torch.empty(len(windows), len(weight))
        for rows, inputs in _spelled_out(table, windows):
            multiply(inputs, _array(weight).mT, _array(outputs[rows]))
        return outputs.add_(bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(saved: Any, of_outputs: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (table, weight), windows = saved.saved_tensors, saved.windows
        of_table = np.zeros(table.shape, np.float32) if saved.needs_input_grad[0] else None
        of_weight, part = torch.empty(weight.shape), torch.empty(weight.shape)
        for rows, inputs in _spelled_out(table, windows):
            slopes = _array(of_outputs[rows])
            multiply(slopes.mT, inputs, _array(part if rows.start else of_weight))
            if rows.start:
                _array(of_weight)[:] += _array(part)
            if of_table is not None:
                multiply(slopes, _array(weight), out=inputs)
                _scatter(inputs[0], windows[rows], of_table)
        of_inputs = None if of_table is None else torch.from_numpy(of_table)
        return of_inputs, None, of_weight, of_outputs.sum(0)


def _spelled_out(table: torch.Tensor, windows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields some of the windows at a time, and their inputs, which the next ones overwrite."""
    most = _ROWS_A_THREAD * torch.get_num_threads()
    inputs = _array(torch.empty(min(len(windows), most), windows.shape[1] * table.shape[1]))
    for first in range(0, len(windows), most):
        rows = slice(first, first + most)
        own = inputs[:, : len(windows[rows])]
        _gather(_array(table)[0], windows[rows], own[0])
        yield rows, own


def _array(matrix: torch.Tensor) -> np.ndarray:
    return matrix.detach().contiguous().numpy()[None]


@functools.cache
def _window_places(rows: int, columns: int, side: int, stride: int) -> tuple[np.ndarray, ...]:
    """Returns where each window of a flattened grid starts, and where its cells are from there."""
    places = np.arange(rows * columns).reshape(rows, columns)
    starts = places[: rows - side + 1 : stride, : columns - side + 1 : stride]
    return starts.copy(), places[:side, :side].ravel()


@kernel
def _numbered(
    grids: np.ndarray, starts: np.ndarray, offsets: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a number for each window of each grid, and the windows that the numbers stand for.

    Equal windows get one number. It stops when it has found more than `most`.
    """
    bits = int(np.log2(most + 1)) + 2
    slots, size = np.full(1 << bits, -1, np.int32), len(offsets)
    numbers = np.empty((len(grids), len(starts)), np.int32)
    windows, count = np.empty((most + 1, size), np.int32), 0
    for grid in range(len(grids)):
        for place in range(len(starts)):
            digest = np.uint64(0)
            for at in range(size):
                cell = grids[grid, np.uint64(starts[place] + offsets[at])]
                windows[count, at] = cell
                digest = (digest + np.uint64(cell)) * _MIXER
            slot = np.int64(digest >> np.uint64(64 - bits))
            while slots[slot] >= 0:
                differences, known = 0, np.uint64(slots[slot])
                for at in range(size):
                    differences |= windows[known, at] ^ windows[count, at]
                if not differences:
                    break
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot] < 0:
                slots[slot] = count
                count += 1
                if count > most:
                    return numbers, windows
            numbers[grid, place] = slots[slot]
    return numbers, windows[:count]


@kernel
def _gather(table: np.ndarray, windows: np.ndarray, inputs: np.ndarray) -> None:
    """Fills `inputs` with the rows of `table` that each window lists."""
    cells = inputs.reshape(-1, table.shape[1])
    for cell, number in enumerate(windows.ravel()):
        for at in range(table.shape[1]):
            cells[cell, at] = table[np.uint64(number), at]


@kernel
def _scatter(slopes: np.ndarray, windows: np.ndarray, of_table: np.ndarray) -> None:
    """Takes `slopes` back through `_gather`, and adds them to `of_table`."""
    cells = slopes.reshape(-1, of_table.shape[1])
    for cell, number in enumerate(windows.ravel()):
        for at in range(of_table.shape[1]):
            of_table[np.uint64(number), at] += cells[cell, at]
