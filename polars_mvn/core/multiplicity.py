"""Adjusting p-values for the other tests in their family."""

from typing import Literal, get_args

import numpy as np

from polars_mvn.core.arrays import Floats, Ints, ranks
from polars_mvn.errors import check_choice

Adjust = Literal["holm", "bonferroni", "bh", "none"]


def check_adjust(adjust: Adjust) -> None:
    check_choice("adjust", adjust, get_args(Adjust))


def adjusted(p_values: Floats, families: Ints, adjust: Adjust) -> Floats:
    """R's `p.adjust` within each family. A NaN is no test: it stays NaN and is not counted."""
    if adjust == "none":
        return p_values
    tested = np.flatnonzero(~np.isnan(p_values))
    family, p = families[tested], p_values[tested]
    if adjust == "bonferroni":
        raised = p * np.bincount(family)[family]
    else:
        # Complex numbers order by real part first, which keeps each family to itself in the
        # sort and in the running extremes. Plain floats sort far faster, though.
        order = np.argsort(family + 1j * p, kind="stable") if family.any() else np.argsort(p)
        tested, family, p = tested[order], family[order], p[order]
        size, rank = np.bincount(family)[family], ranks(family)
        if adjust == "holm":
            raised = np.maximum.accumulate(family + 1j * (p * (size - rank))).imag
        else:
            raised = np.minimum.accumulate((family + 1j * (p * size / (rank + 1)))[::-1]).imag[::-1]
    result = np.full(len(p_values), np.nan)
    result[tested] = np.minimum(raised, 1)
    return result
