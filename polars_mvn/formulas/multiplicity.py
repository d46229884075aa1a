"""Adjusting p-values for the other tests in their family."""

from typing import Literal

import numpy as np

from polars_mvn.arrays import Bools, Floats, Ints, ranks
from polars_mvn.errors import check_choice

type Adjust = Literal["holm", "bonferroni", "bh", "none"]


def check_adjust(adjust: Adjust) -> None:
    check_choice("adjust", adjust, Adjust)


def adjusted(p_values: Floats, families: Ints, adjust: Adjust) -> Floats:
    """R's `p.adjust` within each family. A NaN is no test: it stays NaN and is not counted."""
    if adjust == "none":
        return p_values
    untested = np.isnan(p_values)
    sizes = np.bincount(
        families[~untested] if untested.any() else families, minlength=families.max(initial=0) + 1
    )
    result = np.where(untested, np.nan, 1)
    tested = np.flatnonzero(
        _below_one(p_values, families, sizes) if adjust == "holm" else ~untested
    )
    family, p = families[tested], p_values[tested]
    if adjust == "bonferroni":
        raised = p * sizes[family]
    else:
        # Complex numbers order by real part first, which keeps each family to itself in the
        # sort and in the running extremes. Plain floats sort far faster, though.
        order = np.argsort(family + 1j * p, kind="stable") if family.any() else np.argsort(p)
        tested, family, p = tested[order], family[order], p[order]
        size, rank = sizes[family], ranks(family)
        if adjust == "holm":
            raised = np.maximum.accumulate(family + 1j * (p * (size - rank))).imag
        else:
            raised = np.minimum.accumulate((family + 1j * (p * size / (rank + 1)))[::-1]).imag[::-1]
    result[tested] = np.minimum(raised, 1)
    return result


def _below_one(p_values: Floats, families: Ints, sizes: Ints) -> Bools:
    """The tests that Holm's method may leave below 1, which alone need sorting.

    If at most half of a family's m values are below 2/m, the next is multiplied by at least m/2.
    """
    limits = 2 / np.maximum(sizes, 1)
    small: Bools = p_values < (limits if len(limits) == 1 else limits[families])
    crowded = 2 * np.bincount(families[small], minlength=len(sizes)) > sizes
    return small | (crowded[families] & ~np.isnan(p_values)) if crowded.any() else small
