"""Leaving out integer columns that only count the rows, which their moments give away.

n consecutive integers have the scatter n(n² − 1)/12, in whatever order they come.
"""

from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace

import numpy as np

from polars_mvn.arrays import Array, Bools, Floats, Ints
from polars_mvn.core.moments import ColumnMoments, Moments
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.state import State

ROW_COUNTER = "row counter"
# With fewer rows, a real measurement is too often a run of consecutive integers.
MIN_ROWS = 50
# A little above the arithmetic's own error.
TOLERANCE = 1e-11


def noting_counters(state: State, found: Sequence[str] | None = None) -> State:
    """The state with its row counters noted as left out, unless it has no other column."""
    if found is None:
        names = [name for name in state.notes.default_integers if name in state.columns]
        counts = counts_rows(state.moments, state.positions(names))
        found = [name for name, counting in zip(names, counts, strict=True) if counting]
    if not found or len(found) == len(state.columns):
        return state
    left_out = state.notes.left_out | dict.fromkeys(found, ROW_COUNTER)
    return replace(state, notes=replace(state.notes, left_out=left_out))


def noted_counters(states: Iterable[State]) -> set[str]:
    """The columns that any of `states` found to count its rows."""
    notes = (item for state in states for item in state.notes.left_out.items())
    return {name for name, reason in notes if reason == ROW_COUNTER}


def without_counters(state: State, counters: AbstractSet[str] | None = None) -> State:
    """The state less the `counters` that nobody named; by default, those that it notes."""
    integers = state.notes.default_integers
    found = set(integers) & (noted_counters([state]) if counters is None else counters)
    if not found or not (kept := [name for name in state.columns if name not in found]):
        return state
    notes = replace(state.notes, default_integers=[name for name in integers if name in kept])
    return replace(state.select(kept), notes=notes)


def counts_rows(moments: Moments, columns: Ints) -> Bools:
    """Whether each of these integer columns counts all the rows, or those of each group."""
    rows = (moments.n + moments.dropped).astype(float)
    unknown = moments.weighted or (moments.dropped.any() and moments.dropped_moments is None)
    if unknown or not len(columns) or rows.sum() < MIN_ROWS:
        return np.zeros(len(columns), bool)
    squares, largest = moments.squares(), int(rows.argmax())

    def work(block: slice) -> Bools:
        at = columns[block]
        parts = [_column_moments(moments, squares, at)]
        if moments.dropped_moments is not None:
            parts.append(ColumnMoments.of(moments.dropped_moments[:, :, at]))
        weight, mean, residual, own = map(np.stack, zip(*parts, strict=True))
        origin = mean[weight[:, largest].argmax(axis=0), largest, np.arange(len(at))]
        offset = (mean - origin) + residual
        within = _scatter(weight, offset, own, axis=0).sum(axis=0)
        overall = _scatter(weight, offset, own, axis=(0, 1))
        in_each = _equal(within, _consecutive(rows).sum()) & (rows[largest] >= MIN_ROWS)
        complete = weight.sum(axis=(0, 1)) == rows.sum()
        found: Bools = complete & (in_each | _equal(overall, _consecutive(rows.sum())))
        return found

    return blockwise(work, len(columns), len(moments))


def _column_moments(moments: Moments, squares: Floats, at: Ints) -> ColumnMoments:
    weight = np.broadcast_to(moments.weight[:, None], (len(moments), len(at)))
    return ColumnMoments(weight, moments.mean[:, at], moments.residual[:, at], squares[:, at])


def _scatter(weight: Floats, mean: Floats, own: Floats, axis: int | tuple[int, ...]) -> Floats:
    """The sum of squares of the parts along `axis`, taken together."""
    total = np.maximum(weight.sum(axis, keepdims=True), 1)
    centre = (weight * mean).sum(axis, keepdims=True) / total
    squares: Floats = (own + weight * (mean - centre) ** 2).sum(axis)
    return squares


def _consecutive(rows: Array) -> Array:
    squares: Array = rows * (rows**2 - 1) / 12
    return squares


def _equal(found: Floats, expected: Array) -> Bools:
    return np.isclose(found, expected, rtol=TOLERANCE, atol=0)
