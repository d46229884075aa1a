"""Copying a block of rows from the caller's columns into a panel: row by row, in float64."""

import numpy as np

from polars_mvn.core.arrays import Array, Floats, Ints
from polars_mvn.scan.kernels.machine import (
    LANES,
    get,
    keep_nan,
    kernel,
    pack,
    put,
    read,
    splat,
    store,
    total,
)
from polars_mvn.scan.numbers import EXACT_INTEGERS, Numbers

DTYPES = [np.dtype(kind) for kind in (np.float64, np.float32, np.int64, np.int32)]
# The fields of a row of `describe`.
ADDRESS, KIND, WIDTH = range(3)


def padded(p: int) -> int:
    """The length of a panel's row."""
    return -(-p // LANES) * LANES


def describe(columns: list[Numbers]) -> Ints:
    """Where each position of a panel's row comes from; all zero past an embedding's first.

    It holds addresses, so `columns` must outlive it.
    """
    layout = []
    for values, _, _ in columns:
        layout += [(values.ctypes.data, DTYPES.index(values.dtype), width := values.shape[1])]
        layout += [(0, 0, 0)] * (width - 1)
    return np.array(layout + [(0, 0, 0)] * (-len(layout) % LANES), np.int64)


def aligned_zeros(size: int) -> Floats:
    """Zeros that start a cache line, so that no vector straddles two."""
    memory = np.zeros(size + 8)
    return memory[-memory.ctypes.data // 8 % 8 :][:size]


@kernel()
def _convert(address: int, kind: int, start: int, count: int, out: Floats, at: int) -> bool:
    """Copy values as float64, and say whether any is doubtful."""
    doubtful = False
    if kind == 0:
        for i in range(count):
            value = read(address, start + i, np.float64)
            put(out, at + i, value)
            doubtful |= value != value
    elif kind == 1:
        for i in range(count):
            value = read(address, start + i, np.float32)
            put(out, at + i, value)
            doubtful |= value != value
    elif kind == 2:
        for i in range(count):
            value = read(address, start + i, np.int64)
            put(out, at + i, value)
            doubtful |= abs(value) >= float(EXACT_INTEGERS)
    else:
        for i in range(count):
            put(out, at + i, read(address, start + i, np.int32))
    return doubtful


@kernel()
def fill(layout: Ints, start: int, count: int, places: Array, spare: Floats, panel: Floats) -> bool:
    """Copy row `start + i` to the panel's row `places[i]`, four columns at a time.

    Returns whether any value is doubtful: NaN, or an integer that float64 may have rounded.
    `spare` is five times as long as a block, and its first fifth stays zero.
    """
    width, zeros, doubtful = len(layout), np.int64(spare.ctypes.data), False
    for j in range(0, width, LANES):
        a = b = c = d = zeros
        for lane in range(LANES):
            address, kind = (
                get(layout, 3 * (j + lane) + ADDRESS),
                get(layout, 3 * (j + lane) + KIND),
            )
            source = zeros
            if get(layout, 3 * (j + lane) + WIDTH) == 1:
                source = address + 8 * start
                if kind != 0:
                    at = (1 + lane) * (len(spare) // (1 + LANES))
                    doubtful |= _convert(address, kind, start, count, spare, at)
                    source = zeros + 8 * at
            a, b, c, d = b, c, d, source
        if a == b == c == d == zeros:
            continue
        nan = splat(0.0)
        for i in range(count):
            row = pack(
                read(a, i, np.float64),
                read(b, i, np.float64),
                read(c, i, np.float64),
                read(d, i, np.float64),
            )
            store(panel, get(places, i) * width + j, row)
            nan = keep_nan(nan, row)
        doubtful |= total(nan) != 0
    for j in range(width):
        length = get(layout, 3 * j + WIDTH)
        if length > 1:
            address, kind = get(layout, 3 * j + ADDRESS), get(layout, 3 * j + KIND)
            for i in range(count):
                at = get(places, i) * width + j
                doubtful |= _convert(address, kind, (start + i) * length, length, panel, at)
    return doubtful
