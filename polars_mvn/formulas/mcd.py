"""The minimum covariance determinant of rows in memory, for a stack of groups of one size.

The search is FAST-MCD (Rousseeuw and Van Driessen, 1999): many starts take a few concentration
steps on few rows, and the best go on to more. Its random starts are joined by starts that depend
on the data alone, an idea of Hubert, Rousseeuw and Verdonck (2012).
"""

from math import ceil
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from polars_mvn.arrays import Array, Bools, Floats, Ints
from polars_mvn.formulas.concentration import concentrate
from polars_mvn.formulas.mcd_correction import small_sample_factor
from polars_mvn.formulas.mcd_starts import starts


class Stage(NamedTuple):
    """So many `steps` on the first rows, after which the best `survivors` go on."""

    rows: int
    rows_per_column: int
    steps: int
    survivors: int


STAGES, FINAL_STEPS = (Stage(300, 10, 3, 10), Stage(1500, 30, 30, 1)), 100
# The share of normal rows that reweighting keeps.
COVERAGE = 0.975
# In units of a column's spread. Farther values are no less outlying, and their squares overflow.
FARTHEST = 1e100


def fewest_rows(p: int) -> int:
    """With no more rows than twice the columns, outliers cannot be told from chance."""
    return 2 * p + 1


def subset_size(n: Ints | int, p: int) -> Ints:
    """h, the size that withstands the most outliers."""
    return np.asarray((n + p + 1) // 2)


def consistency_factor(share: Array | float, p: int) -> Floats:
    """What restores the covariance of a normal distribution that is cut to its central `share`."""
    return np.asarray(share / special.chdtr(p + 2, special.chdtri(p, 1 - share)))


def cutoff(n: Ints, kept: Array, p: int) -> Floats:
    """The squared distance, under the plain covariance of the `kept` rows, that marks outliers."""
    factor = consistency_factor(kept / n, p) * small_sample_factor(n, p)
    return np.asarray(factor * special.chdtri(p, 1 - COVERAGE))


def best_subset(x: Floats, h: int, seed: int) -> Bools:
    """The h rows (G, rows) of x (G, p, rows) whose covariance has the least determinant found.

    Each column's median must be 0. The order of the rows, and the columns' units, do not matter.
    """
    _, p, rows = x.shape
    order = _sorted_rows(x)[:, np.random.default_rng(seed).permutation(rows)]
    z = np.take_along_axis(_standardised(x), order[:, None], axis=2)
    lengths = [min(rows, max(stage.rows, stage.rows_per_column * p)) for stage in STAGES]
    sizes = [ceil(h * length / rows) for length in lengths]
    subsets = starts(z[:, :, : lengths[-1]], lengths[0], sizes[0], seed)
    for stage, length, size in zip(STAGES, lengths, sizes, strict=True):
        subsets = _extended(subsets, length)
        log_det = concentrate(z[:, :, :length], subsets, size, stage.steps)
        best = np.argsort(log_det, kind="stable")[:, : stage.survivors]
        subsets = subsets[np.arange(len(x))[:, None], best]
    concentrate(z, subsets := _extended(subsets, rows), h, FINAL_STEPS)
    found = np.empty(order.shape, bool)
    np.put_along_axis(found, order, subsets[:, 0], axis=1)
    return found


def _sorted_rows(x: Floats) -> Ints:
    """The rows in order of their values, which no change of units alters."""
    order = np.argsort(x[:, 0], axis=1)
    tied = (np.diff(np.take_along_axis(x[:, 0], order, axis=1)) == 0).any(axis=1)
    order[tied] = np.lexsort(x[tied].swapaxes(0, 1)[::-1])
    return order


def _standardised(x: Floats) -> Floats:
    """Over each column's median absolute value, or its least positive one if that is zero."""
    size, middle = np.abs(x), x.shape[2] // 2
    size.partition(middle, axis=2)
    scale = size[:, :, middle]
    flat = size[scale == 0]
    scale[scale == 0] = flat.min(axis=1, where=flat > 0, initial=np.inf)
    z: Floats = np.clip(x / scale[:, :, None], -FARTHEST, FARTHEST)
    return z


def _extended(subsets: Bools, rows: int) -> Bools:
    """The same subsets, of more rows."""
    wider = np.zeros((*subsets.shape[:2], rows), bool)
    wider[:, :, : subsets.shape[2]] = subsets
    return wider
