"""A product's inner loops, written in LLVM's vector instructions.

They share a file with their caller, since numba's cache notices changes to that file alone.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from t2rl.runtime.jit import compiled

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
HAS_WIDE_REGISTERS = _CAPABILITY in ("AVX2", "AVX512")
FLOAT_BYTES = 4
# The floats in a register, and how many registers a tile can spare for each of its rows.
LANES, _REGISTERS = (16, 4) if _CAPABILITY == "AVX512" else (8, 2)
# Rows and columns of the results that are summed in registers together.
WIDE, _NARROW = (6, _REGISTERS * LANES), (8, LANES)
# The terms that one mask of bits covers, and the columns of a row that are summed together.
_BLOCK = (64, 8 * LANES)
# Skipping zeros pays with this many rows, and below this share of other numbers.
_LEAST_SPARSE_ROWS, _MOST_SPARSE_SHARE = 32, 0.55


@functools.cache
def tiled() -> Callable[..., None]:
    """Returns what sets a stack of products, given both factors and the place for them."""
    # One signature for all layouts, so that it is compiled once.
    stack = types.float32[:, :, :]
    return compiled(signature_or_function=types.void(stack, stack, stack), nogil=True)(_by_tiles)


def _by_tiles(lefts: np.ndarray, rights: np.ndarray, outs: np.ndarray) -> None:
    (stack, rows, columns), depth = outs.shape, lefts.shape[2]
    if lefts.shape[:2] != (stack, rows) or rights.shape != (stack, depth, columns):
        raise ValueError("The shapes of a product do not fit.")
    for copy in range(stack):
        if _is_sparse(lefts[copy], columns):
            _skipping_zeros(lefts[copy], rights[copy], outs[copy])
        else:
            _densely(lefts[copy], rights[copy], outs[copy])


@register_jitable
def _densely(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    (rows, columns), first, copied = out.shape, 0, _aligned(len(right), WIDE[1])
    while first < columns:
        is_wide = columns - first >= WIDE[1]
        last = min(first + (WIDE[1] if is_wide else _NARROW[1]), columns)
        strip, own = _by_rows(right[:, first:last], copied), out[:, first:last]
        if is_wide:
            for row in range(0, rows, WIDE[0]):
                _wide_tile(left, strip, own, row)
        else:
            for row in range(0, rows, _NARROW[0]):
                _narrow_tile(left, strip, own, row)
        first = last


@register_jitable
def _is_sparse(left: np.ndarray, columns: int) -> bool:
    """Says, from a sample, whether skipping zeros is quicker. A relu leaves many."""
    rows, depth = left.shape
    if columns % _BLOCK[1] or depth % _BLOCK[0] or not depth or rows < _LEAST_SPARSE_ROWS:
        return False
    others = 0
    for at in range(4 * depth):
        others += left[at % rows, at // 4] != 0
    return FLOAT_BYTES in left.strides and others < _MOST_SPARSE_SHARE * 4 * depth


@register_jitable
def _skipping_zeros(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Adds the other terms in the order that `_densely` does, so finite results are the same."""
    (rows, depth), (height, width) = left.shape, _BLOCK
    turned, copied = _aligned(rows, height), _aligned(height, width)
    masks = np.empty(rows, np.int64)
    for top in range(0, depth, height):
        factors = _by_rows(left[:, top : top + height], turned)
        for row in range(rows):
            masks[row] = _not_zero(factors, row)
        for first in range(0, out.shape[1], width):
            block, own = right[top : top + height, first : first + width], out[:, first:]
            # Every row reads this block, and only a compact copy stays in the nearest cache.
            if block.strides[1] == FLOAT_BYTES:
                for row in range(height):
                    _copy_row(block, copied, row)
            else:
                _by_rows(block, copied)
            for row in range(rows):
                _sparse_row(factors, copied, own, row, masks[row], top > 0)


@register_jitable
def _aligned(rows: int, columns: int) -> np.ndarray:
    """Returns an empty matrix that begins where a cache line does."""
    spare = np.empty(rows * columns + LANES, np.float32)
    skip = -np.int64(spare.ctypes.data) // FLOAT_BYTES % LANES
    return spare[skip : skip + rows * columns].reshape((rows, columns))


@register_jitable
def _by_rows(matrix: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """Returns `matrix`, or its copy in `spare` if it is transposed."""
    if matrix.strides[1] == FLOAT_BYTES:
        return matrix
    for row in range(0, len(matrix), LANES):
        for column in range(0, matrix.shape[1], LANES):
            if row + LANES <= len(matrix) and column + LANES <= matrix.shape[1]:
                _turn(matrix, spare, row, column)
            else:
                _turn_edge(matrix, spare, row, column)
    return spare


class _Matrix:
    """Writes the instructions that read and write a matrix. None goes beyond its edges."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.shape, self.strides = (
            cgutils.unpack_tuple(builder, each) for each in (array.shape, array.strides)
        )
        self._builder, self._start = builder, array.data

    def place(self, kind: Any, *index: Any) -> Any:
        offset = self._builder.add(*map(self._builder.mul, index, self.strides))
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


_ZERO, _ONE, _ALIGNMENT = cgutils.intp_t(0), cgutils.intp_t(1), cgutils.int32_t(FLOAT_BYTES)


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
        vector = ir.VectorType(ir.FloatType(), width)
        # Masks are slow without AVX-512, and LLVM leaves out one that is all true.
        lanes = _every_lane(width) if is_full else out.lanes(1, _ZERO, width)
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


def _turner(is_full: bool) -> Any:
    """Returns what copies a square from contiguous columns to contiguous rows."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        matrix = functools.partial(_Matrix, context, builder)
        source, target = map(matrix, signature.args[:2], values)
        (row, column), half = values[2:], LANES // 2
        lanes = _every_lane(LANES) if is_full else source.lanes(0, row, LANES)
        lines = [source.load(lanes, row, source.near(1, column, at)) for at in range(LANES)]
        # n perfect shuffles transpose 2**n lines.
        for _ in range(int(math.log2(LANES))):
            lines = [
                _shuffled(builder, *pair, [start + at // 2 + at % 2 * LANES for at in range(LANES)])
                for pair in zip(lines[:half], lines[half:], strict=True)
                for start in (0, half)
            ]
        lanes = _every_lane(LANES) if is_full else target.lanes(1, column, LANES)
        # Backwards, so that the last row is written last by its own line.
        for at in reversed(range(LANES)):
            target.store(lines[at], lanes, target.near(0, row, at), column)

    return intrinsic(lambda _, old, new, row, at: (types.void(old, new, row, at), write))


def _every_lane(width: int) -> Any:
    return ir.VectorType(cgutils.bool_t, width)([1] * width)


def _write_not_zero(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Returns a bit for each number of a row of a block's factors."""
    matrix = _Matrix(context, builder, signature.args[0], values[0])
    line = matrix.load(_every_lane(_BLOCK[0]), values[1], _ZERO)
    return builder.bitcast(builder.fcmp_unordered("!=", line, line.type(None)), ir.IntType(64))


def _write_copy_row(context: Any, builder: Any, signature: Any, values: Any) -> None:
    source, target = map(functools.partial(_Matrix, context, builder), signature.args[:2], values)
    lanes = _every_lane(_BLOCK[1])
    target.store(source.load(lanes, values[2], _ZERO), lanes, values[2], _ZERO)


def _write_sparse_row(context: Any, builder: Any, signature: Any, values: Any) -> None:
    """Sums the terms that a mask picks, on top of the row's earlier sums if it has any."""
    left, block, out = map(functools.partial(_Matrix, context, builder), signature.args[:3], values)
    (row, mask, has_sums), width = values[3:], _BLOCK[1]
    lanes, vector = _every_lane(width), ir.VectorType(ir.FloatType(), width)
    # Known strides spare the inner loop two multiplications.
    left.strides[1] = block.strides[1] = cgutils.intp_t(FLOAT_BYTES)
    block.strides[0] = cgutils.intp_t(width * FLOAT_BYTES)
    total, rest = (cgutils.alloca_once_value(builder, each) for each in (vector(None), mask))
    with builder.if_then(has_sums):
        builder.store(out.load(lanes, row, _ZERO), total)
    with cgutils.for_range(builder, builder.ctpop(mask)):
        bits = builder.load(rest)
        builder.store(builder.and_(bits, builder.sub(bits, bits.type(1))), rest)
        at = builder.cttz(bits, cgutils.true_bit)
        factor = _repeated(builder, builder.load(left.place(vector.element, row, at)), width)
        terms = factor, block.load(lanes, at, _ZERO), builder.load(total)
        builder.store(_call(builder, f"fmuladd.v{width}f32", vector, terms), total)
    out.store(builder.load(total), lanes, row, _ZERO)


_wide_tile, _narrow_tile = _tile(*WIDE, is_full=True), _tile(*_NARROW, is_full=False)
_turn, _turn_edge = _turner(is_full=True), _turner(is_full=False)
_not_zero: Any = intrinsic(lambda _, left, row: (types.int64(left, row), _write_not_zero))
_copy_row: Any = intrinsic(lambda _, old, new, row: (types.void(old, new, row), _write_copy_row))
_sparse_row: Any = intrinsic(
    lambda _, left, block, out, row, mask, has_sums: (
        types.void(left, block, out, row, mask, types.boolean),
        _write_sparse_row,
    )
)
