"""The merge of moments, which serves batches, threads, files, roll-ups and clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polars_mvn.arrays import Bools, Floats, Ints, outer, ranks, two_sum
from polars_mvn.core.moments import Moments
from polars_mvn.runtime.blocks import each_block


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of the rows of `a` and `b` together, group by group."""
    n = a.n + b.n
    share = b.n / np.maximum(n, 1)
    weight = a.n * share
    d = np.where(weight[:, None] > 0, b.minus(a), 0)
    # Stepping from the larger side keeps the step, and so its rounding error, small.
    from_a = (a.n >= b.n)[:, None]
    step = d * np.where(from_a, share[:, None], -(a.n / np.maximum(n, 1))[:, None])
    mean, residual = two_sum(
        np.where(from_a, a.mean, b.mean), np.where(from_a, a.residual, b.residual) + step
    )
    if a.pooled_only:
        scaled = d * np.sqrt(weight)[:, None]
        scatter = scaled.T @ scaled
    else:
        scatter = outer(d, d)
        scatter *= weight[:, None, None]
    scatter += a.scatter
    scatter += b.scatter
    return Moments(n, a.dropped + b.dropped, mean, residual, a.noise + b.noise, scatter)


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
            values[targets] = getattr(merged, name)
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


def merge_windows(moments: Moments, starts: Ints, lengths: Ints) -> Moments:
    """The merge of groups `starts[i]` to `starts[i] + lengths[i] - 1`, for each i.

    Spans of 1, 2, 4, ... groups make up every window, so nothing is ever subtracted.
    """
    windows = Moments.zeros(len(starts), moments.p, pooled_only=False)
    spans, span, starts = moments, 1, starts.copy()
    while True:
        using = np.flatnonzero(lengths & span)
        absorb(windows, using, spans.take, starts[using])
        starts[using] += span
        if 2 * span > lengths.max(initial=0):
            return windows
        first = np.arange(len(spans) - span)
        doubled = spans.take(first)
        absorb(doubled, first, spans.take, first + span)
        spans, span = doubled, 2 * span


def _merge_neighbours(moments: Moments, order: Ints, odd: Bools) -> Moments:
    halved = moments.take(order[~odd])
    if moments.pooled_only:
        halved.scatter[...] = moments.scatter
    absorb(halved, np.cumsum(~odd)[odd] - 1, moments.take, order[odd])
    return halved
