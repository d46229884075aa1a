"""The BLAS kernel: sort rows by group, centre them, multiply. It takes any batch."""

import numpy as np

from polars_mvn.arrays import Floats, Ints, by_length, two_sum
from polars_mvn.core.moments import Moments
from polars_mvn.scan.batch import Batch


def summarise(batch: Batch, order: Ints, counts: Ints, *, pooled_only: bool) -> Moments:
    """The moments of each run of `counts` rows in `order`, without their noise."""
    moments, p = Moments.zeros(len(counts), batch.p, pooled_only=pooled_only), batch.p
    starts = np.cumsum(counts) - counts
    if batch.incomplete is not None:
        incomplete = batch.incomplete[order]
        lost = incomplete if batch.weights is None else incomplete * batch.weights[order]
        moments.dropped[:] = np.add.reduceat(
            lost, starts, dtype=np.int64 if lost is incomplete else float
        )
        order, counts = (
            order[~incomplete],
            counts - np.add.reduceat(incomplete, starts, dtype=np.int64),
        )
    if not (bundles := list(by_length(order, counts))):
        return moments
    whole = counts[0] == len(batch)
    rows = slice(None) if whole else np.concatenate([members.ravel() for _, members in bundles])
    values = batch.matrix(rows)
    lows = batch.matrix(rows, low=True) if any(c.low is not None for c in batch.columns) else None
    weights = None if batch.weights is None else batch.weights[rows]
    stop = 0
    for groups, members in bundles:
        span, shape = slice(stop, stop := stop + members.size), members.shape
        x = values[span].reshape(*shape, p)
        w = None if weights is None else weights[span].reshape(shape)
        low = None if lows is None else lows[span].reshape(*shape, p)
        moments.n[groups] = shape[1] if w is None else w.sum(axis=1)
        moments.mean[groups], moments.residual[groups] = _centre(x, low, w)
        if not pooled_only:
            moments.scatter[groups] = x.swapaxes(1, 2) @ x
    if pooled_only:
        moments.scatter[...] = values.T @ values
    return moments


def _centre(x: Floats, low: Floats | None, weights: Floats | None) -> tuple[Floats, Floats]:
    """Turn groups (k, rows, p) into weighted deviations, and return their two-float means.

    One of the group's own rows goes first, which makes a constant column exactly zero and
    leaves the mean to be taken over small numbers.
    """
    pivot = (slice(None), 0) if weights is None else (np.arange(len(x)), weights.argmax(axis=1))
    origin, origin_low = x[pivot].copy(), 0.0 if low is None else low[pivot]
    x -= origin[:, None]
    if low is not None:
        x += low - low[pivot][:, None]
    if weights is None:
        shift = x.sum(axis=1) / x.shape[1]
    else:
        shift = (weights[:, None] @ x)[:, 0] / weights.sum(axis=1, keepdims=True)
    x -= shift[:, None]
    if weights is not None:
        x *= np.sqrt(weights)[:, :, None]
    return two_sum(origin, shift + origin_low)
