"""Some columns given the others: the partitioned normal distribution."""

import numpy as np

from polars_mvn.arrays import Floats, Ints, diagonal
from polars_mvn.core.linalg import ARITHMETIC_NOISE, apply, factorise
from polars_mvn.core.scatter import Scatter


def partialled(scatter: Scatter, whitener: Floats) -> tuple[Floats, Scatter]:
    """The slopes (G, k, q) of the last k columns on the first q, and the scatter left about them.

    `whitener` (G, q, q) is that of the first q columns. The degrees of freedom are left as given.
    """
    q = whitener.shape[-1]
    white = scatter.matrix[:, q:, :q] @ whitener.swapaxes(1, 2)
    slopes = white @ whitener
    left = scatter.matrix[:, q:, q:] - white @ white.swapaxes(1, 2)
    np.maximum(diagonal(left), 0, out=diagonal(left))
    # What is left is a difference, so it carries the rounding of everything that went into it.
    noise = scatter.noise + ARITHMETIC_NOISE * diagonal(scatter.matrix)
    return slopes, Scatter(left, noise[:, q:] + apply(slopes**2, noise[:, :q]), scatter.dof)


def expected_missing(precision: Floats, missing: Ints, deviations: Floats) -> Floats:
    """E[x − μ] (m, h) in each row's `missing` columns (m, h), given the row's other values.

    `precision` (m, h, p) holds those columns' rows of Σ⁻¹, and `deviations` (m, p) is zero in them.
    This form solves for the h missing values, where `partialled` solves for the p − h others.
    """
    factor = factorise(np.take_along_axis(precision, missing[:, None], axis=2))
    return -apply(factor.whitener.swapaxes(1, 2), factor.whiten(apply(precision, deviations)))
