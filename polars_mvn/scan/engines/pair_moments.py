"""The moments of each pair of columns, in the rows of a batch that have both.

Sums about one origin for each column serve all pairs at once. They lose digits where a pair's rows
lie far from that origin, and so those pairs are summed again about their own means.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_mvn.arrays import Array, Bools, Floats, Ints, by_length, diagonal, two_sum
from polars_mvn.core.moments import ColumnMoments, Moments
from polars_mvn.runtime.blocks import BLOCK_VALUES, each_block
from polars_mvn.runtime.engine import use_compiled
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.engines.numpy_moments import centre
lazy from polars_mvn.compiled import pair_sums

# A sum of squares may be this many times smaller than the sums that it is the difference of.
MAX_CANCELLATION = 32
# What the kernels save: for each value, each product, and each row of a pair that is summed again.
VALUE_NANOSECONDS, PRODUCT_NANOSECONDS, ROW_NANOSECONDS = 10, 0.1, 40


@dataclass(frozen=True)
class Runs:
    """The `rows` of a batch that make k groups, in runs of `lengths`, which never decrease."""

    batch: Batch
    rows: Ints | slice
    lengths: Ints

    @cached_property
    def ends(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @cached_property
    def missing(self) -> Bools:
        """(p, rows)."""
        missing, stop = np.zeros((self.batch.p, self.ends[-1]), bool), 0
        for values, mask, _ in self.batch.columns:
            start, stop = stop, stop + values.shape[1]
            if mask is not None:
                missing[start:stop] = mask[self.rows].T
        return missing

    @cached_property
    def weights(self) -> Floats | None:
        return None if self.batch.weights is None else self.batch.weights[self.rows]

    @cached_property
    def low(self) -> Floats | None:
        if self.batch.exact:
            return None
        return np.where(self.missing, 0, self.batch.matrix(self.rows, low=True).T)

    def values(self) -> Floats:
        """A new array (p, rows)."""
        return np.ascontiguousarray(self.batch.matrix(self.rows).T)

    def prefers_compiled(self, nanoseconds: float) -> bool:
        plain = self.batch.exact and self.batch.weights is None
        return plain and use_compiled(nanoseconds, "pair_sums")

    def bundles(self) -> Iterator[tuple[slice, slice]]:
        """The groups of each length, and their rows."""
        _, starts, counts = np.unique(self.lengths, return_index=True, return_counts=True)
        for start, stop in zip(starts, starts + counts, strict=True):
            yield slice(start, stop), slice(self.ends[start], self.ends[stop])


class Sums(NamedTuple):
    """Sums of the deviations d from `origin` (k, p).

    Attributes:
        deviations: (p, rows), √w·d, and 0 for a missing value.
        powers: (k, 3, p, p). At [i, j] are column i's Σw, Σw·d and Σw·d² in the rows that have j.
        cubes: (k, p), Σw·d³.
        subtracted: (k, p), each j whose sums are totals less the sums in the rows that lack it.
    """

    origin: Floats
    deviations: Floats
    powers: Floats
    cubes: Floats
    subtracted: Bools

    @classmethod
    def zeros(cls, runs: Runs) -> Sums:
        k, p = len(runs.lengths), runs.batch.p
        origin, cubes = np.zeros((2, k, p))
        return cls(origin, runs.values(), np.zeros((k, 3, p, p)), cubes, np.zeros((k, p), bool))


def summarise(batch: Batch, order: Ints, counts: Ints) -> Moments:
    """The pairwise moments of each run of `counts` rows in `order`, without their noise."""
    moments = Moments.zeros(len(counts), batch.p, pooled_only=False, pairwise=True)
    if batch.incomplete is not None:
        # These rows lack their weight.
        incomplete = batch.incomplete[order]
        moments.dropped[:] = np.add.reduceat(incomplete, np.cumsum(counts) - counts, dtype=np.int64)
        order, counts = order[~incomplete], counts - moments.dropped
    if not (bundles := list(by_length(order, counts))):
        return moments
    groups = np.concatenate([runs for runs, _ in bundles])
    rows = np.concatenate([members.ravel() for _, members in bundles])
    ends = np.concatenate([[0], np.cumsum(counts[groups])])

    def work(block: slice) -> None:
        at = groups[block]
        some = (
            slice(None) if counts[0] == len(batch) else rows[ends[block.start] : ends[block.stop]]
        )
        runs = Runs(batch, some, counts[at])
        for name, values in _moments(runs).per_group.items():
            if name != "dropped":
                getattr(moments, name)[at] = values

    each_block(work, len(groups), batch.p**2)
    return moments


def _moments(runs: Runs) -> Moments:
    p = runs.batch.p
    saved = runs.ends[-1] * p * (VALUE_NANOSECONDS + PRODUCT_NANOSECONDS * p)
    sums = _compiled_sums(runs) if runs.prefers_compiled(saved) else _masked_sums(runs)
    count, first, second = sums.powers.swapaxes(0, 1)
    products = np.empty(count.shape)
    for groups, rows in runs.bundles():
        d = _stacked(sums.deviations, groups, rows)
        np.matmul(d, d.mT, out=products[groups])

    shared, divisor = count > 0, np.where(count > 0, count, 1)
    shift = first / divisor
    squares = second - shift * first
    products -= first * first.mT / divisor
    own = diagonal(shift)
    third = sums.cubes - own * (3 * diagonal(squares) + own * diagonal(first))
    pairs = np.stack([count, *two_sum(sums.origin[:, :, None], shift), squares], axis=1)
    if not shared.all():
        np.copyto(pairs, 0, where=~shared[:, None])
        products[~shared] = 0

    size = np.where(sums.subtracted[:, None], diagonal(second)[:, :, None], second)
    doubtful = shared & ~((MAX_CANCELLATION * squares >= size) & np.isfinite(size))
    found = ColumnMoments.of(pairs)
    if doubtful.any():
        g, i, j = np.nonzero(np.triu(doubtful | doubtful.mT))
        again = _centred_sums(runs, g, i, j)
        for side, at in enumerate([(g, i, j), (g, j, i)]):
            found.mean[at], found.residual[at] = two_sum(again[:, side], again[:, 2 + side])
            found.squares[at], products[at] = again[:, 4 + side], again[:, 6]
        third[g[i == j], i[i == j]] = again[i == j, 7]
    diagonal(products)[...] = diagonal(found.squares)
    weights = runs.weights
    n = runs.lengths if weights is None else np.add.reduceat(weights, runs.ends[:-1])
    return Moments.of(
        n.astype(np.int64),
        diagonal(found.mean),
        products,
        residual=diagonal(found.residual),
        third=third,
        pairs=pairs,
    )


def _stacked[T: (Floats, Bools)](columns: T, groups: slice, rows: slice) -> T:
    """A view (k, p, length) of one bundle of `columns` (p, rows)."""
    return columns[:, rows].reshape(len(columns), groups.stop - groups.start, -1).swapaxes(0, 1)


def _compiled_sums(runs: Runs) -> Sums:
    sums, missing = Sums.zeros(runs), runs.missing.view(np.uint8)
    pair_sums.shared_sums(
        sums.deviations,
        missing,
        runs.ends,
        sums.subtracted.view(np.uint8),
        sums.origin,
        sums.cubes,
        sums.powers,
    )
    return sums


def _masked_sums(runs: Runs) -> Sums:
    """The sums as dense products with the mask of present values."""
    sums = Sums.zeros(runs)
    for groups, rows in runs.bundles():
        d, missing = _stacked(sums.deviations, groups, rows), _stacked(runs.missing, groups, rows)
        w = (~missing).astype(float)
        present, scale = w, None
        if runs.weights is not None:
            w = w * (scale := _stacked(runs.weights[None], groups, rows))
        np.copyto(d, 0, where=missing)
        # From one of the column's own values, so that a constant is its own origin exactly.
        pivot = np.take_along_axis(d, w.argmax(axis=2)[:, :, None], axis=2)
        total = np.maximum(w.sum(axis=2), np.finfo(float).tiny)
        sums.origin[groups] = pivot[:, :, 0] + np.vecdot(d - pivot, w) / total
        d -= sums.origin[groups, :, None]
        if runs.low is not None:
            d += _stacked(runs.low, groups, rows)
        np.copyto(d, 0, where=missing)
        term = w
        for power in range(3):
            sums.powers[groups, power] = term @ present.mT
            term = term * d
        sums.cubes[groups] = term.sum(axis=2)
        if scale is not None:
            d *= np.sqrt(scale)
    return sums


def _centred_sums(runs: Runs, g: Ints, i: Ints, j: Ints) -> Floats:
    """(m, 8) for columns i and j in groups g, as `pair_sums.centred_sums` describes it."""
    values, out = runs.values(), np.empty((len(g), 8))
    starts, lengths = runs.ends[g], runs.lengths[g]
    if runs.prefers_compiled(ROW_NANOSECONDS * int(lengths.sum())):
        pairs = np.stack([i, j, starts, lengths], axis=1)
        pair_sums.centred_sums(values, runs.missing.view(np.uint8), pairs, out)
        return out
    for length in np.unique(lengths):
        bundle = np.flatnonzero(lengths == length)
        for some in np.array_split(
            bundle, min(len(bundle), len(bundle) * length // BLOCK_VALUES + 1)
        ):
            rows = starts[some, None] + np.arange(length)
            at = np.stack([i[some], j[some]], axis=1)[:, :, None], rows[:, None]
            shared = ~runs.missing[at].any(axis=1)
            w: Array = shared * (1.0 if runs.weights is None else runs.weights[rows])
            d = np.where(shared[:, None], values[at], 0).mT
            mean, residual = centre(d, None if runs.low is None else runs.low[at].mT, w)
            d[~shared] = 0
            u, v = d[:, :, 0], d[:, :, 1]
            powers = [(w * a * b).sum(axis=1) for a, b in ((u, u), (v, v), (u, v), (u, u * u))]
            out[some] = np.column_stack([mean, residual, *powers])
    return out
