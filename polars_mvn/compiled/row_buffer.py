"""Copying rows from the caller's columns into a row buffer: row by row, in float64."""

import numpy as np

from polars_mvn.arrays import EXACT_INTEGERS, Array, Ints
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import (
    KINDS,
    Pointer,
    floats_at,
    load_across,
    load_f4,
    load_f8,
    load_i4,
    load_i8,
    offset,
    prefetch,
    read_f4,
    read_f8,
    read_i4,
    read_i8,
    store,
)
from polars_mvn.compiled.simd import LANES, Vector, multiply_add, splat, total

# The fields of a row of `describe`.
ADDRESS, KIND, LENGTH = range(FIELDS := 3)
FLOAT64, FLOAT32, INT64, INT32 = range(len(KINDS))
# One fill should stay in the first cache, yet read a long enough stretch of each column.
FILL_VALUES, MIN_FILL = 1 << 11, 128
MAX_FILL = FILL_VALUES // LANES
EXACT_SQUARE = float(EXACT_INTEGERS) ** 2
SPARE = (1 + LANES) * MAX_FILL
_KINDS = {np.dtype(dtype): kind for kind, dtype in enumerate(KINDS)}


def padded(p: int) -> int:
    """The length of a row buffer's row."""
    return -(-p // LANES) * LANES


def describe(columns: list[Array]) -> Ints:
    """Where each position of a row buffer's row comes from; all zero past an embedding's first.

    Each column is (rows, length). The result holds addresses, so `columns` must outlive it.
    """
    layout = []
    for values in columns:
        layout += [values.ctypes.data, _KINDS[values.dtype], length := values.shape[1]]
        layout += [0, 0, 0] * (length - 1)
    layout += [0, 0, 0] * (-len(layout) // FIELDS % LANES)
    return np.array(layout, np.int64).reshape(-1, FIELDS)


@kernel()
def row_stride(width: int) -> int:
    """Rows that lay a large power of two apart would compete for a few sets of the cache."""
    return width if width % 32 else width + 8


@kernel()
def fill_rows(width: int) -> int:
    """How many rows to `fill` at once, since it passes over them for each four columns."""
    return max((FILL_VALUES // width) & -LANES, MIN_FILL)


@kernel()
def next_addresses(layout: Pointer, width: int, start: int, out: Pointer) -> None:
    """Where row `start` of each flat column is. Other positions get their neighbour's address."""
    address = 0
    for j in range(width):
        column = offset(layout, FIELDS * j)
        if column[LENGTH] == 1:
            address = column[ADDRESS] + start * (8 >> (column[KIND] & 1))
        out[j] = address


@kernel()
def read(address: int, kind: int, i: int) -> float:
    """Element i of the `KINDS[kind]` at an integer address."""
    if kind <= FLOAT32:
        return read_f8(address, i) if kind == FLOAT64 else read_f4(address, i)  # type: ignore[no-any-return]
    return read_i8(address, i) if kind == INT64 else read_i4(address, i)  # type: ignore[no-any-return]


@kernel()
def _read_vector(address: int, kind: int, i: int) -> Vector:
    if kind <= FLOAT32:
        return load_f8(address, i) if kind == FLOAT64 else load_f4(address, i)
    return load_i8(address, i) if kind == INT64 else load_i4(address, i)


@kernel()
def _convert(address: int, kind: int, start: int, count: int, out: Pointer) -> bool:
    """Copy values as float64, and say whether any is doubtful."""
    squares, other, rest = splat(0.0), splat(0.0), 0.0
    for i in range(0, count & -LANES, LANES):
        # The next stretch. Odd kinds are half as wide as a float.
        prefetch(floats_at(address), (start + count + i) >> (kind & 1))
        values = _read_vector(address, kind, start + i)
        store(out, i, values)
        squares, other = other, multiply_add(values, values, squares)
    for i in range(count & -LANES, count):
        out[i] = read(address, kind, start + i)
        rest += out[i] * out[i]
    limit = EXACT_SQUARE if kind == INT64 else np.inf
    return not total(squares) + total(other) + rest < limit


@kernel()
def stage(column: Pointer, start: int, count: int, buffer: Pointer) -> tuple[Pointer, bool]:
    """Values of a flat column as float64, in fours, and whether any that it copied is doubtful."""
    if column[KIND] == FLOAT64 and count % LANES == 0:
        return offset(floats_at(column[ADDRESS]), start), False
    store(buffer, (count - 1) & -LANES, splat(0.0))
    return buffer, _convert(column[ADDRESS], column[KIND], start, count, buffer)


@kernel()
def fill(
    layout: Pointer, width: int, start: int, count: int, spare: Pointer, buffer: Pointer
) -> bool:
    """Copy `count` rows from `start` on, in squares of four rows and four columns.

    Returns true if any value is NaN or an integer that float64 has rounded, and now and then
    for large values that are neither. It may write three rows more. `spare` has `SPARE` values,
    of which the first `MAX_FILL` stay zero.
    """
    doubtful, stride = False, row_stride(width)
    for j in range(0, width, LANES):
        a = b = c = d = spare
        # Fours inside an embedding are left for later; the last one's padding must be zeroed.
        needed = j == width - LANES
        for lane in range(LANES):
            column, source = offset(layout, FIELDS * (j + lane)), spare
            if column[LENGTH] == 1:
                source, odd = stage(column, start, count, offset(spare, (1 + lane) * MAX_FILL))
                doubtful |= odd
            a, b, c, d, needed = b, c, d, source, needed or column[LENGTH] == 1
        if not needed:
            continue
        first = second = splat(0.0)
        for i in range(0, count, LANES):
            if width > 2 * LANES:
                # With this many columns, the processor no longer follows them by itself.
                prefetch(a, i + count), prefetch(b, i + count)
                prefetch(c, i + count), prefetch(d, i + count)
            r0, r1, r2, r3 = load_across(offset(a, i), offset(b, i), offset(c, i), offset(d, i))
            row = offset(buffer, i * stride + j)
            store(row, 0, r0), store(row, stride, r1)
            store(row, 2 * stride, r2), store(row, 3 * stride, r3)
            first, second = multiply_add(r0, r1, first), multiply_add(r2, r3, second)
        doubtful |= np.isnan(total(first) + total(second))
    for j in range(width):
        column = offset(layout, FIELDS * j)
        for i in range(count if column[LENGTH] > 1 else 0):
            row, length = offset(buffer, i * stride + j), column[LENGTH]
            doubtful |= _convert(column[ADDRESS], column[KIND], (start + i) * length, length, row)
    return doubtful
