"""NumPy's products of groups' matrices with stacks of their rows."""

import numpy as np

from polars_mvn.arrays import Floats, Ints


def matrices_of(matrices: Floats, groups: Ints) -> Floats:
    """Those groups' matrices, or one without a copy if there is one group or one for all."""
    if len(matrices) == 1:
        return matrices
    return matrices[groups[0], None] if len(groups) == 1 else matrices[groups]


def squared_length(matrices: Floats, values: Floats) -> Floats:
    """|M·d|² (groups, rows) for matrices M (groups, k, p) and deviations (groups, rows, p)."""
    mapped = matrices @ values.swapaxes(1, 2)
    total: Floats = np.einsum("kjr,kjr->kr", mapped, mapped)
    return total
