"""Products of float32 matrices.

torch's library leaves half of each register unused on AMD's processors with AVX-512, and is slow
with small and thin matrices. So with AVX2 or AVX-512, tiles that LLVM compiles do the work.
"""

import concurrent.futures
import functools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from t2rl.agents.fused.kernels import kernel
from t2rl.runtime.jit import compiled

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
_HAS_WIDE_REGISTERS = _CAPABILITY in ("AVX2", "AVX512")
_FLOAT_BYTES = 4
# The floats in a register, and how many registers a tile can spare for each of its rows.
_LANES, _REGISTERS = (16, 4) if _CAPABILITY == "AVX512" else (8, 2)
# Rows and columns of the results that are summed in registers together.
_WIDE, _NARROW = (6, _REGISTERS * _LANES), (8, _LANES)
# Beyond this, the factors leave the cache, and torch's blocking pays.
_LONGEST_SUM = 4096
# A tenth of a millisecond's work, which repays waking a thread.
_LEAST_TERMS_A_THREAD = 8_000_000


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Sets `out` to `left @ right`, all [stack, rows, columns]. Any of them may be transposed."""
    if not _HAS_WIDE_REGISTERS or left.shape[2] > _LONGEST_SUM:
        torch.bmm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(out))
    elif out.shape[2] == 1 and left.flags.c_contiguous and right.flags.c_contiguous:
        _by_vector(left, right[..., 0], out)
    elif out.shape[1] <= _LANES < out.shape[2] and right.strides[2] != _FLOAT_BYTES:
        # For a few rows, turning the result is less work than turning the right factor.
        turned = np.empty(out.mT.shape, np.float32)
        _on_threads(right.mT, left.mT, turned)
        out[:] = turned.mT
    elif out.strides[2] != _FLOAT_BYTES or out.strides[1] == _FLOAT_BYTES:
        _on_threads(right.mT, left.mT, out.mT)
    else:
        _on_threads(left, right, out)


def _on_threads(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Shares a large product among as many threads as torch has. They change no rounding."""
    useful = out.size * left.shape[2] // _LEAST_TERMS_A_THREAD
    if useful < 2 or (threads := min(useful, torch.get_num_threads())) < 2:
        return _tiled()(left, right, out)
    rows, columns = out.shape[1:]
    size = math.ceil(max(rows, columns) / threads / _WIDE[1]) * _WIDE[1]
    pieces = [slice(first, first + size) for first in range(0, max(rows, columns), size)]
    own, *others = [
        (left[:, at], right, out[:, at]) if rows > columns else (left, right[..., at], out[..., at])
        for at in pieces
    ]
    running = [_helpers(os.getpid()).submit(_tiled(), *each) for each in others]
    _tiled()(*own)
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


@functools.cache
def _tiled() -> Callable[..., None]:
    # One signature for all layouts, so that it is compiled once.
    stack = types.float32[:, :, :]
    return compiled(signature_or_function=types.void(stack, stack, stack), nogil=True)(_by_tiles)


def _by_tiles(lefts: np.ndarray, rights: np.ndarray, outs: np.ndarray) -> None:
    (stack, rows, columns), depth = outs.shape, lefts.shape[2]
    if lefts.shape[:2] != (stack, rows) or rights.shape != (stack, depth, columns):
        raise ValueError("The shapes of a product do not fit.")
    # A strip of a transposed factor is copied here, to begin where a cache line does.
    spare = np.empty(depth * _WIDE[1] + _LANES, np.float32)
    skip = -np.int64(spare.ctypes.data) // _FLOAT_BYTES % _LANES
    copied = spare[skip : skip + depth * _WIDE[1]].reshape((depth, _WIDE[1]))
    for copy in range(stack):
        first = 0
        while first < columns:
            is_wide = columns - first >= _WIDE[1]
            last = min(first + (_WIDE[1] if is_wide else _NARROW[1]), columns)
            left, strip, out = lefts[copy], rights[copy, :, first:last], outs[copy, :, first:last]
            if strip.strides[1] != _FLOAT_BYTES:
                for row in range(0, depth, _LANES):
                    for column in range(0, last - first, _LANES):
                        _turn(strip, copied, row, column)
                strip = copied[:, :]
            if is_wide:
                for row in range(0, rows, _WIDE[0]):
                    _wide_tile(left, strip, out, row)
            else:
                for row in range(0, rows, _NARROW[0]):
                    _narrow_tile(left, strip, out, row)
            first = last


class _Matrix:
    """Writes the instructions that read and write a matrix. None goes beyond its edges."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.shape, self._strides = (
            cgutils.unpack_tuple(builder, each) for each in (array.shape, array.strides)
        )
        self._builder, self._start = builder, array.data

    def place(self, kind: Any, *index: Any) -> Any:
        offset = self._builder.add(*map(self._builder.mul, index, self._strides))
        return cgutils.pointer_add(self._builder, self._start, offset, kind.as_pointer())

    def near(self, axis: int, first: Any, offset: int) -> Any:
        """Returns the index `first + offset`, or the last one that exists."""
        builder = self._builder
        index, last = builder.add(first, first.type(offset)), builder.sub(self.shape[axis], _ONE)
        return builder.select(builder.icmp_signed("<", index, last), index, last)

    def lanes(self, axis: int, first: Any, width: int) -> Any:
        """Returns which of `width` indices from `first` on exist."""
        left = _repeated(self._builder, self._builder.sub(self.shape[axis], first), width)
        return self._builder.icmp_signed("<", left.type(list(range(width))), left)

    def load(self, lanes: Any, *index: Any) -> Any:
        zeros = ir.VectorType(ir.FloatType(), lanes.type.count)(None)
        arguments = self.place(zeros.type, *index), _ALIGNMENT, lanes, zeros
        return _call(self._builder, f"masked.load.v{lanes.type.count}f32.p0", zeros.type, arguments)

    def store(self, vector: Any, lanes: Any, *index: Any) -> None:
        arguments = vector, self.place(vector.type, *index), _ALIGNMENT, lanes
        _call(self._builder, f"masked.store.v{lanes.type.count}f32.p0", ir.VoidType(), arguments)


_ZERO, _ONE, _ALIGNMENT = cgutils.intp_t(0), cgutils.intp_t(1), cgutils.int32_t(_FLOAT_BYTES)


def _call(builder: Any, name: str, result: Any, arguments: tuple[Any, ...]) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments)


def _shuffled(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(order))(order))


def _repeated(builder: Any, value: Any, width: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, width)(None), value, _ZERO)
    return _shuffled(builder, one, one, [0] * width)


def _tile(height: int, width: int, is_full: bool) -> Any:
    """Returns what multiplies `height` rows by a strip of `width` columns, or fewer if not full."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        matrix = functools.partial(_Matrix, context, builder)
        left, strip, out = map(matrix, signature.args[:3], values)
        rows = [out.near(0, values[3], offset) for offset in range(height)]
        lanes, vector = out.lanes(1, _ZERO, width), ir.VectorType(ir.FloatType(), width)
        # Masks are slow without AVX-512, and LLVM leaves out one that is all true.
        lanes = lanes.type([1] * width) if is_full else lanes
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, left.shape[1]) as loop:
            factors = strip.load(lanes, loop.index, _ZERO)
            for row, total in zip(rows, sums, strict=True):
                factor = builder.load(left.place(vector.element, row, loop.index))
                terms = _repeated(builder, factor, width), factors, builder.load(total)
                builder.store(_call(builder, f"fmuladd.v{width}f32", vector, terms), total)
        for row, total in zip(rows, sums, strict=True):
            out.store(builder.load(total), lanes, row, _ZERO)

    return intrinsic(lambda _, left, strip, out, row: (types.void(left, strip, out, row), write))


def _write_turn(context: Any, builder: Any, signature: Any, values: Any) -> None:
    """Copies a square from a matrix whose columns are contiguous to one whose rows are."""
    source, target = map(functools.partial(_Matrix, context, builder), signature.args[:2], values)
    (row, column), half = values[2:], _LANES // 2
    lanes = source.lanes(0, row, _LANES)
    lines = [source.load(lanes, row, source.near(1, column, at)) for at in range(_LANES)]
    # n perfect shuffles transpose 2**n lines.
    for _ in range(int(math.log2(_LANES))):
        lines = [
            _shuffled(builder, *pair, [start + at // 2 + at % 2 * _LANES for at in range(_LANES)])
            for pair in zip(lines[:half], lines[half:], strict=True)
            for start in (0, half)
        ]
    lanes = target.lanes(1, column, _LANES)
    # Backwards, so that the last row is written last by its own line.
    for at in reversed(range(_LANES)):
        target.store(lines[at], lanes, target.near(0, row, at), column)


_wide_tile, _narrow_tile = _tile(*_WIDE, is_full=True), _tile(*_NARROW, is_full=False)
_turn: Any = intrinsic(lambda _, old, new, row, at: (types.void(old, new, row, at), _write_turn))
