"""The NumPy engine: sort rows by group, centre them, multiply. It takes any batch."""

from dataclasses import replace

import numpy as np

from polars_mvn.arrays import Floats, Ints, by_length, two_sum
from polars_mvn.core.linalg import dot
from polars_mvn.core.moments import Moments, degrees_of_freedom
from polars_mvn.scan.batch import Batch


def summarise(
    batch: Batch, order: Ints, counts: Ints, *, pooled_only: bool, with_dropped: bool = False
) -> Moments:
    """The moments of each run of `counts` rows in `order`, without their noise."""
    moments, p = Moments.zeros(len(counts), batch.p, pooled_only=pooled_only), batch.p
    if batch.incomplete is not None:
        incomplete = batch.incomplete[order]
        lost = np.add.reduceat(incomplete, np.cumsum(counts) - counts, dtype=np.int64)
        dropped, order, counts = order[incomplete], order[~incomplete], counts - lost
        repeats = batch.weights[dropped] if batch.weights is not None and batch.repeats else None
        moments.dropped[:] = np.bincount(np.repeat(np.arange(len(lost)), lost), repeats, len(lost))
        if with_dropped and len(dropped):
            moments = replace(moments, dropped_moments=_column_moments(batch, dropped, lost))
    if not (bundles := list(by_length(order, counts))):
        return moments
    whole = counts[0] == len(batch)
    rows = slice(None) if whole else np.concatenate([members.ravel() for _, members in bundles])
    values = batch.matrix(rows)
    lows = batch.matrix(rows, low=True) if not batch.exact else None
    weights = None if batch.weights is None else batch.weights[rows]
    stop = 0
    for groups, members in bundles:
        span, shape = slice(stop, stop := stop + members.size), members.shape
        x = values[span].reshape(*shape, p)
        w = None if weights is None else weights[span].reshape(shape)
        low = None if lows is None else lows[span].reshape(*shape, p)
        moments.weight[groups] = weight = shape[1] if w is None else w.sum(axis=1)
        moments.n[groups] = weight if batch.repeats else shape[1]
        moments.weight_squares[groups] = weight if w is None or batch.repeats else dot(w, w)
        moments.mean[groups], moments.residual[groups] = centre(x, low, w)
        if moments.third is not None:
            scaled = x if w is None else x * w[:, :, None]
            moments.third[groups] = np.einsum("krj,krj,krj->kj", scaled, x, x)
        if w is not None:
            x *= np.sqrt(w)[:, :, None]
        if not pooled_only:
            moments.scatter[groups] = x.swapaxes(1, 2) @ x
    moments.dof[:] = degrees_of_freedom(moments.weight, moments.weight_squares)
    if pooled_only:
        moments.scatter[...] = values.T @ values
    return moments


def centre(x: Floats, low: Floats | None, weights: Floats | None) -> tuple[Floats, Floats]:
    """Turn groups (k, rows, p) into deviations, and return their two-float means.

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
    return two_sum(origin, shift + origin_low)


def _column_moments(batch: Batch, rows: Ints, counts: Ints) -> Floats:
    """Stacked `ColumnMoments` of each run of `counts` of the `rows`."""
    stacked, used = np.zeros((len(counts), 4, batch.p)), counts > 0
    starts, counts = (np.cumsum(counts) - counts)[used], counts[used]
    present, x = ~batch.missing(rows), batch.matrix(rows)
    w = present * (1.0 if batch.weights is None else batch.weights[rows, None])
    origin = np.maximum.reduceat(np.where(present, x, -np.inf), starts)
    weight = np.add.reduceat(w, starts)
    origin[weight == 0] = 0
    d = np.where(present, x - origin.repeat(counts, axis=0) + batch.matrix(rows, low=True), 0)
    shift = np.add.reduceat(w * d, starts) / np.where(weight > 0, weight, 1)
    squares = np.add.reduceat(w * (d - shift.repeat(counts, axis=0)) ** 2, starts)
    stacked[used] = np.stack([weight, *two_sum(origin, shift), squares], axis=1)
    return stacked
