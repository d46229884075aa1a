"""The merge of moments, which serves batches, threads, files, roll-ups and clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polars_mvn.arrays import Bools, Floats, Ints, outer, ranks, two_sum
from polars_mvn.core.moments import ColumnMoments, Moments, degrees_of_freedom
from polars_mvn.runtime.blocks import each_block


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of the rows of `a` and `b` together, group by group."""
    first, second = a.column_weight, b.column_weight
    mean, residual, d, between = _merge_means(first, a, second, b)
    pairs = None
    if a.pairs is not None and b.pairs is not None:
        pairs, gap, share = _merge_columns(a.pairs, b.pairs)
        scatter = gap * gap.mT * share
    elif a.pooled_only:
        scaled = d * np.sqrt(between)
        scatter = scaled.T @ scaled
    else:
        scatter = outer(d, d)
        scatter *= between[:, None]
    scatter += a.scatter
    scatter += b.scatter
    third = None
    if a.third is not None and b.third is not None:
        # Pébay's update (2008).
        lean = between * (first - second) * d * d + 3 * (first * b.squares() - second * a.squares())
        third = a.third + b.third + d * lean / np.where(between > 0, first + second, 1)
    weight, weight_squares = a.weight + b.weight, a.weight_squares + b.weight_squares
    return Moments(
        n=a.n + b.n,
        dropped=a.dropped + b.dropped,
        weight=weight,
        weight_squares=weight_squares,
        dof=degrees_of_freedom(weight, weight_squares),
        status=np.maximum(a.status, b.status),
        mean=mean,
        residual=residual,
        noise=a.noise + b.noise,
        scatter=scatter,
        third=third,
        dropped_moments=merge_columns(a.dropped_moments, b.dropped_moments),
        pairs=pairs,
        pooled_only=a.pooled_only,
    )


def merge_columns(first: Floats | None, second: Floats | None) -> Floats | None:
    """Merge stacked `ColumnMoments`, of which None stands for no rows."""
    if first is None or second is None:
        return second if first is None else first
    return _merge_columns(first, second)[0]


def _merge_columns(first: Floats, second: Floats) -> tuple[Floats, Floats, Floats]:
    """The merged stack, then d and its weight, as `_merge_means` gives them."""
    a, b = ColumnMoments.of(first), ColumnMoments.of(second)
    mean, residual, d, between = _merge_means(a.weight, a, b.weight, b)
    squares = a.squares + b.squares + between * d * d
    return np.stack([a.weight + b.weight, mean, residual, squares], axis=1), d, between


def _merge_means(
    first: Floats, a: Moments | ColumnMoments, second: Floats, b: Moments | ColumnMoments
) -> tuple[Floats, Floats, Floats, Floats]:
    """For sides of weight `first` and `second`: the two-float mean, the difference d of their
    means, and the weight with which d·dᵀ joins the scatter.
    """
    total = first + second
    total[total == 0] = 1
    between = first * (second / total)
    d = np.where(between > 0, (b.mean - a.mean) + (b.residual - a.residual), 0)
    # Stepping from the larger side keeps the step, and so its rounding error, small.
    from_a = first >= second
    step = d * (np.where(from_a, second, -first) / total)
    mean, residual = two_sum(
        np.where(from_a, a.mean, b.mean), np.where(from_a, a.residual, b.residual) + step
    )
    return mean, residual, d, between


def absorb(into: Moments, at: Ints, take: Callable[[Ints], Moments], rows: Ints) -> None:
    """Merge the groups `take(rows)` into the increasing positions `at` of `into`, in place.

    They are taken a block at a time, and so never all exist at once.
    """

    def work(block: slice) -> Floats | None:
        targets: Any = at[block]
        merged = take(rows[block])
        if len(targets) and targets[-1] - targets[0] < len(targets):
            targets = slice(targets[0], targets[-1] + 1)
        if into.n[targets].any() or into.dropped[targets].any():
            merged = merge(into.take(targets), merged)
        for name, values in into.per_group.items():
            if (new := getattr(merged, name)) is not None:
                values[targets] = new
            elif name == "third":
                values[targets] = np.where(merged.n[:, None] > 0, np.nan, 0)
        return merged.scatter if into.pooled_only else None

    with np.errstate(all="ignore"):
        for scatter in each_block(work, len(at), into.width):
            if scatter is not None:
                into.scatter[...] += scatter


def absorb_all(into: Moments, at: Ints, moments: Moments) -> None:
    """Merge `moments`, and any pooled scatter with them, into the distinct positions `at`."""
    # In the order of the result, which is then written in sequence.
    order = np.argsort(at)
    absorb(into, at[order], moments.take, order)
    if into.pooled_only:
        with np.errstate(all="ignore"):
            into.scatter[...] += moments.scatter


def merge_by(moments: Moments, ids: Ints) -> Moments:
    """Merge the groups that share an id, as a tree. `ids` (G,) must use all of 0 to its max."""
    order = np.argsort(ids, kind="stable")
    ids = ids[order]
    while True:
        odd = ranks(ids) % 2 == 1
        halved = _merge_neighbours(moments, order, odd)
        moments, ids, order = halved, ids[~odd], np.arange(len(halved))
        if not len(ids) or ids[-1] == len(ids) - 1:
            return moments


def _merge_neighbours(moments: Moments, order: Ints, odd: Bools) -> Moments:
    halved = moments.take(order[~odd])
    if moments.pooled_only:
        halved.scatter[...] = moments.scatter
    absorb(halved, np.cumsum(~odd)[odd] - 1, moments.take, order[odd])
    return halved
