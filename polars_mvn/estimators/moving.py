"""A covariance or correlation matrix for every row, from the rows up to it."""

import sys
from dataclasses import dataclass
from math import exp2

import numpy as np
import polars as pl
import pyarrow as pa

from polars_mvn.arrays import Bools, Floats, Ints
from polars_mvn.core.linalg import correlation
from polars_mvn.core.moments import Moments, values_per_group
from polars_mvn.core.span_tree import SpanTree
from polars_mvn.core.windows import MIN_WEIGHT_SQUARES, SAVED_NANOSECONDS
from polars_mvn.errors import InputError, check_count
from polars_mvn.estimators.aggregation import group_lengths, group_rows, on_groups
from polars_mvn.runtime.blocks import each_block
from polars_mvn.runtime.engine import use_compiled
from polars_mvn.runtime.memory import require_memory
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.numbers import screened, to_numbers
from polars_mvn.scan.plan import element_count
from polars_mvn.state.half_lives import check_half_life
from polars_mvn.state.selection import Selection
lazy from polars_mvn.compiled import row_buffer, two_stacks, window_rows


@dataclass(frozen=True)
class RowWindow:
    """The last `size` rows, whose weights halve every `half_life` rows if that is given."""

    size: int = sys.maxsize
    min_samples: int = 0
    half_life: float | None = None

    @classmethod
    def rolling(cls, size: int, min_samples: int | None) -> RowWindow:
        check_count("window_size", size, 2)
        if min_samples is not None:
            check_count("min_samples", min_samples, 0)
            if min_samples > size:
                raise InputError(
                    f"min_samples must be at most window_size, {size}; got {min_samples}."
                )
        needed = size if min_samples is None else min_samples
        return cls(min(int(size), sys.maxsize), min(int(needed), sys.maxsize))

    @classmethod
    def ewm(cls, half_life: float, min_samples: int | None) -> RowWindow:
        if min_samples is not None:
            check_count("min_samples", min_samples, 0)
        needed = min(int(min_samples or 0), sys.maxsize)
        return cls(min_samples=needed, half_life=check_half_life(half_life, "a number of rows"))


def moving(columns: Selection, window: RowWindow, *, correlate: bool) -> pl.Expr:
    def evaluate(lists: pl.Series) -> pl.Series:
        lengths = group_lengths(lists)
        offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
        rows = group_rows(lists)
        widths = [element_count(dtype) or 1 for dtype in rows.dtypes]
        _require_room(len(rows), sum(widths), grouped=len(lists) > 1)
        numbers = [screened(to_numbers(*column)) for column in zip(rows, widths, strict=True)]
        return _lists(*_matrices(Batch(numbers, []), offsets, window, correlate), offsets)

    each = on_groups(columns, evaluate, pl.List(pl.Float64()))
    return each.explode(empty_as_null=False, keep_nulls=False)


def _require_room(rows: int, p: int, *, grouped: bool) -> None:
    # Under `over`, Polars copies the groups' results into the order of the rows.
    require_memory(
        8 * rows * p * p * (1 + grouped),
        f"A {p:,} × {p:,} matrix for each of {rows:,} rows",
        "Use fewer columns or rows; or fit by period, and call rolling or ewm on that fit.",
    )


def _matrices(
    batch: Batch, offsets: Ints, window: RowWindow, correlate: bool
) -> tuple[Floats, Bools]:
    """Each row's matrix, and whether it has one. Series k is the rows from `offsets[k]` on."""
    size, p, half_life = len(batch), batch.p, window.half_life
    matrices, valid = np.empty((size, p, p)), np.empty(size, bool)
    complete, longest = _complete(batch), min(window.size, int(np.diff(offsets).max(initial=0)))
    width = values_per_group(p, pooled_only=False)

    def bounds(rows: slice) -> tuple[Ints, Ints]:
        ends = np.arange(rows.start, rows.stop) + 1
        return np.maximum(offsets[np.searchsorted(offsets, ends) - 1], ends - longest), ends

    if size and use_compiled(SAVED_NANOSECONDS * size * width, "window_rows"):
        layout = row_buffer.describe([column.values for column in batch.columns])
        lows = np.empty((0, p)) if batch.exact else np.ascontiguousarray(batch.matrix(low=True))
        source = layout, lows, complete.view(np.uint8), exp2(-1 / half_life) if half_life else 1.0
        target = matrices, valid.view(np.uint8), window.min_samples, MIN_WEIGHT_SQUARES, correlate
        two_stacks.run(window_rows.slide_rows, source + target, bounds, size, longest, p)
        return matrices, valid

    def items(rows: Ints) -> Moments:
        used = complete[rows]
        mean, low = (np.where(used[:, None], batch.matrix(rows, low=k), 0) for k in (False, True))
        return Moments.of(used.astype(np.int64), mean, np.zeros((len(rows), p, p)), residual=low)

    decay = (lambda since, until: np.exp2((since - until) / half_life)) if half_life else None
    tree = SpanTree(items, size, longest, decay)

    def work(rows: slice) -> None:
        found = tree.windows(*bounds(rows))
        pairs = found.dof * found.weight_squares
        valid[rows] = (found.n >= window.min_samples) & (pairs >= MIN_WEIGHT_SQUARES)
        covariance = found.scatter * (found.weight / pairs)[:, None, None]
        matrices[rows] = correlation(covariance) if correlate else covariance

    each_block(work, size, width)
    return matrices, valid


def _complete(batch: Batch) -> Bools:
    """The rows with a finite value in every column."""
    complete = np.ones(len(batch), bool)
    for column in batch.columns:
        complete &= np.isfinite(column.values).all(axis=1)
        if (incomplete := column.incomplete) is not None:
            complete &= ~incomplete
    return complete


def _lists(matrices: Floats, valid: Bools, offsets: Ints) -> pl.Series:
    """A list of matrices for each series. Built through Arrow, its nulls cost no copy."""
    size, p, _ = matrices.shape
    build, buffer = pa.Array.from_buffers, pa.py_buffer
    array = build(pa.float64(), matrices.size, [None, buffer(matrices.reshape(-1))])
    for length, present in (
        (size * p, None),
        (size, buffer(np.packbits(valid, bitorder="little"))),
    ):
        array = build(pa.list_(array.type, p), length, [present], children=[array])
    kind = pa.large_list(array.type)
    return pl.Series(build(kind, len(offsets) - 1, [None, buffer(offsets)], children=[array]))
