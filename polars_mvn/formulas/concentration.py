"""The concentration step: refit to the h rows nearest a subset's fit, which lowers the determinant.

Rows are stacked as x (G, p, rows), in units in which most are near 1.
"""

import numpy as np

from polars_mvn.arrays import Bools, Floats, diagonal
from polars_mvn.core.linalg import ARITHMETIC_NOISE, factorise
from polars_mvn.runtime.blocks import BLOCK_VALUES
from polars_mvn.runtime.engine import use_compiled
lazy from polars_mvn.compiled import concentration as compiled

# Each variance gains this share of itself, and this much. A subset on a plane then has an inverse,
# and leads to the rows nearest that plane.
RIDGE, FLOOR = 10 * ARITHMETIC_NOISE, 1e-24
# What NumPy loses to compiled code for each value in each step, and the steps that are usual.
NANOSECONDS, USUAL_STEPS = 5, 30


def concentrate(x: Floats, subsets: Bools, h: int, steps: int) -> Floats:
    """Step each of `subsets` (G, S, rows) in place, until it settles or has taken `steps`.

    Returns the log determinants (G, S) of the covariances from which the last steps were taken.
    """
    _, p, rows = x.shape
    if use_compiled(NANOSECONDS * subsets.size * p * min(steps, USUAL_STEPS), "concentration"):
        return compiled.concentrate(x, subsets, h, steps, RIDGE, FLOOR)
    flat, log_det = subsets.reshape(-1, rows), np.empty(subsets.shape[:2])
    block = max(1, BLOCK_VALUES // (4 * p * rows))
    for start in range(0, len(flat), block):
        moving = np.arange(start, min(start + block, len(flat)))
        for _ in range(steps):
            before = flat[moving]
            _, deviations, scatter = subset_moments(x[moving // subsets.shape[1]], before)
            cov = scatter / before.sum(axis=1)[:, None, None]
            diagonal(cov)[...] = diagonal(cov) * (1 + RIDGE) + FLOOR
            factor = factorise(cov)
            log_det.flat[moving] = factor.log_det
            flat[moving] = after = lowest(squared_distances(factor.whitener, deviations), h)
            if not len(moving := moving[(after != before).any(axis=1)]):
                break
    return log_det


def subset_moments(x: Floats, subset: Bools) -> tuple[Floats, Floats, Floats]:
    """The mean (G, p) of a `subset` (G, rows), all rows less that, and the subset's scatter."""
    weights = subset.astype(float)
    mean = (x @ weights[:, :, None]) / weights.sum(axis=1)[:, None, None]
    deviations = x - mean
    members = deviations * weights[:, None]
    return mean[:, :, 0], deviations, members @ members.swapaxes(1, 2)


def squared_distances(whitener: Floats, deviations: Floats) -> Floats:
    """(G, rows), for `deviations` (G, p, rows)."""
    white = np.ascontiguousarray(whitener) @ deviations
    d2: Floats = np.einsum("gjr,gjr->gr", white, white)
    return d2


def lowest(scores: Floats, h: int) -> Bools:
    """The h lowest of `scores` (..., rows), the earliest among equals."""
    limit = np.partition(scores, h - 1, axis=-1)[..., h - 1, None]
    chosen: Bools = scores <= limit
    if (tied := chosen.sum(axis=-1) > h).any():
        below, equal = scores[tied] < limit[tied], scores[tied] == limit[tied]
        room = h - below.sum(axis=-1, keepdims=True)
        chosen[tied] = below | (equal & (equal.cumsum(axis=-1) <= room))
    return chosen
