"""The covariance or correlation matrix of each row's window, compiled."""

from typing import Any

import numpy as np

from polars_mvn.arrays import Array, Floats, Ints
from polars_mvn.compiled import row_buffer
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, load, offset, pointer, store
from polars_mvn.compiled.row_buffer import ADDRESS, FIELDS, KIND, LENGTH
from polars_mvn.compiled.simd import LANES, multiply, splat
from polars_mvn.compiled.two_stacks import (
    LEADING,
    MEAN,
    PAIRS,
    RESIDUAL,
    SCATTER,
    WEIGHT,
    WEIGHT_SQUARES,
    N,
    field,
    sliding,
)

# A variance that has decayed below this has lost its digits, and counts as zero.
TINY = np.finfo(float).tiny


@kernel()
def _read(source: Any, i: int, record: Pointer, p: int) -> float:
    layout, lows, has_lows, complete, decay = source
    record[N] = record[WEIGHT] = record[WEIGHT_SQUARES] = 1.0 if complete[i] else 0.0
    mean, j = field(record, MEAN, p), 0
    while j < p:
        column = offset(layout, j * FIELDS)
        length = column[LENGTH]
        for k in range(length):
            mean[j + k] = row_buffer.read(column[ADDRESS], column[KIND], i * length + k)
        j += length
    if has_lows:
        for j in range(p):
            field(record, RESIDUAL, p)[j] = lows[i * p + j]
    return decay  # type: ignore[no-any-return]


@kernel()
def _write(target: Any, i: int, record: Pointer, p: int) -> None:
    matrices, valid, min_samples, min_pairs, correlate = target
    valid[i] = record[N] >= min_samples and record[PAIRS] >= min_pairs
    out = offset(matrices, i * p * p)
    if correlate:
        _correlation(record, out, p)
        return
    scale = record[WEIGHT] / record[PAIRS]
    for j in range(p):
        row = field(record, SCATTER + j, p)
        for k in range(0, p & -LANES, LANES):
            store(out, j * p + k, multiply(load(row, k), splat(scale)))
        for k in range(p & -LANES, p):
            out[j * p + k] = row[k] * scale


@kernel()
def _correlation(record: Pointer, out: Pointer, p: int) -> None:
    """As `linalg.correlation`."""
    scale = field(record, SCATTER + p, p)
    for j in range(p):
        square = field(record, SCATTER + j, p)[j]
        scale[j] = 1 / np.sqrt(square) if square >= TINY else np.nan
    for j in range(p):
        row, own = field(record, SCATTER + j, p), scale[j]
        for k in range(p):
            value = row[k] * (own * scale[k])
            out[j * p + k] = 1.0 if value > 1 else -1.0 if value < -1 else value
        out[j * p + j] = 1.0 if own > 0 else np.nan


_slide = sliding(_read, _write, full=False)


@kernel(
    f"{LEADING} const:int64[2] const:float64[2] const:uint8[1] float64 "
    "float64[3] uint8[1] int64 float64 boolean"
)
def slide_rows(
    first: int,
    starts: Ints,
    ends: Ints,
    cursor: Ints,
    space: Floats,
    layout: Ints,
    lows: Floats,
    complete: Array,
    decay: float,
    matrices: Floats,
    valid: Array,
    min_samples: int,
    min_pairs: float,
    correlate: bool,
) -> None:
    """For `two_stacks.run`. `layout` is from `row_buffer.describe`; `lows` may have no rows."""
    source = pointer(layout), pointer(lows), len(lows) > 0, pointer(complete), decay
    target = pointer(matrices), pointer(valid), min_samples, min_pairs, correlate
    _slide(first, starts, ends, cursor, space, source, target)
