"""Whether the rows that have a column can support its regression on the others.

Take the columns that are present in all of those rows. If they are constant or collinear there,
the likelihood is unbounded or has a flat ridge, along which EM would stop anywhere.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polars_mvn.arrays import Floats, Ints, diagonal, outer
from polars_mvn.core.linalg import ARITHMETIC_NOISE
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.segments import segment_sum
from polars_mvn.formulas.em import Cells


class Support(NamedTuple):
    """For some `groups`, the covariance of some `columns` in the rows that have `column`.

    In a group where one of them is not always present, it stands as an independent column.
    """

    column: int
    groups: Ints
    columns: Ints
    cov: Scatter


def supports(cells: Cells, together: Floats, noise: Floats) -> Iterator[Support]:
    """From the rows (G, p, p) that each pair of columns shares, and each column's noise (G, p)."""
    counts, p = diagonal(together), noise.shape[1]
    always = (together == counts[:, :, None]) & (counts > 0)[:, :, None]
    # A column that is always present with another is covered by that one's check.
    earlier_twin = np.triu(always & always.swapaxes(1, 2))
    needed = ~(always & ~earlier_twin).any(axis=1) & (always.sum(axis=2) > 1)
    for column in range(p):
        if not len(groups := np.flatnonzero(needed[:, column])):
            continue
        columns = np.flatnonzero(always[groups, column].any(axis=0))
        at = np.flatnonzero(cells.observed[:, column] & needed[cells.group, column])
        owners, n = np.searchsorted(groups, cells.group[at]), counts[groups, column, None]
        means = cells.mean[np.ix_(at, columns)]
        totals = means * cells.n[at, None]
        products = cells.scatter[np.ix_(at, columns, columns)] + outer(totals, means)
        mean = segment_sum(totals, owners, len(groups)) / n
        cov = segment_sum(products, owners, len(groups)) / n[:, None] - outer(mean, mean)
        present = always[groups, column][:, columns]
        cov = np.where(outer(present, present), cov, np.eye(len(columns)))
        rounding = (noise[np.ix_(groups, columns)] + ARITHMETIC_NOISE * mean**2) * present
        yield Support(column, groups, columns, Scatter(cov, rounding, np.full(len(cov), np.inf)))
