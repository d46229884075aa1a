"""Likelihood-ratio tests of covariance matrices, with Bartlett's and Box's corrections."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from polars_mvn.arrays import Array, Floats, diagonal
from polars_mvn.core.linalg import Factor, trace_of_product
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.status import answered
from polars_mvn.core.tails import chi2_tail

# From S and log det S: −log of the ratio per degree of freedom, what the correction takes off
# those degrees of freedom, and the χ² distribution's own.
type Structure = Callable[[Scatter, Floats], tuple[Floats, Array | float, float]]


def test_structure(scatter: Scatter, structure: Structure) -> dict[str, Array]:
    s = scatter.divided(scatter.dof)
    factor = s.factor()
    distance, correction, df = structure(s, factor.log_det)
    distance = np.maximum(distance, 0)
    chi2 = (scatter.dof - correction) * distance
    return answered(
        factor.status,
        statistic=np.exp(-distance),
        chi2=chi2,
        df1=np.array(df),
        **chi2_tail(chi2, df),
    )


def spherical(s: Scatter, log_det: Floats) -> tuple[Floats, float, float]:
    p = s.p
    distance = p * np.log(diagonal(s.matrix).mean(axis=1)) - log_det
    return distance, (2 * p * p + p + 2) / (6 * p), p * (p + 1) / 2 - 1


def compound(s: Scatter, log_det: Floats) -> tuple[Floats, float, float]:
    """Equal variances and equal covariances: one eigenvalue along (1, ..., 1), one across it."""
    p = s.p
    along = s.matrix.sum(axis=(1, 2)) / p
    across = (diagonal(s.matrix).sum(axis=1) - along) / (p - 1)
    correction = p * (p + 1) ** 2 * (2 * p - 3) / (6 * (p - 1) * (p * p + p - 4))
    return np.log(along) + (p - 1) * np.log(across) - log_det, correction, p * (p + 1) / 2 - 2


def independent(sizes: Sequence[int]) -> Structure:
    """Consecutive blocks of these sizes are uncorrelated with each other."""

    def structure(s: Scatter, log_det: Floats) -> tuple[Floats, float, float]:
        blocks = [
            s.block(slice(end - size, end))
            for size, end in zip(sizes, accumulate(sizes), strict=True)
        ]
        squares, cubes = (s.p**k - sum(size**k for size in sizes) for k in (2, 3))
        distance = np.sum([block.factor().log_det for block in blocks], axis=0) - log_det
        return distance, (2 * cubes + 3 * squares) / (6 * squares), squares / 2

    return structure


def equal_to(sigma: Factor) -> Structure:
    inverse = sigma.inverse()

    def structure(s: Scatter, log_det: Floats) -> tuple[Floats, Array, float]:
        p, nu = s.p, s.dof
        distance = sigma.log_det - log_det + trace_of_product(inverse, s.matrix) - p
        return distance, nu * (2 * p + 1 - 2 / (p + 1)) / (6 * nu - 1), p * (p + 1) / 2

    return structure


def mauchly(scatter: Scatter, columns: int) -> dict[str, Array]:
    """Sphericity of orthonormal contrasts among `columns` columns, with R's second-order tail."""
    fields, k = test_structure(scatter, spherical), scatter.p
    scale = k * (scatter.dof - (2 * k * k + k + 2) / (6 * k))
    # Anderson has 3k where R has 3 × columns. The term is tiny, and R's is the answer to match.
    weight = (
        (k + 2) * (k - 1) * (k - 2) * (2 * k**3 + 6 * k**2 + 3 * columns + 2) / (288 * scale**2)
    )
    first, second = (
        fields["log_p_value"],
        chi2_tail(fields["chi2"], fields["df1"] + 4)["log_p_value"],
    )
    log_p = np.minimum(first + np.log1p(weight * np.expm1(second - first)), 0)
    status = fields.pop("status")
    return answered(
        status, **fields | {"p_value": np.exp(log_p), "log_p_value": log_p}, **epsilons(scatter)
    )


def epsilons(scatter: Scatter) -> dict[str, Array]:
    """The corrections for non-sphericity. Huynh–Feldt's is in Lecoutre's form, and may exceed 1."""
    k, nu = scatter.p, scatter.dof
    relative = scatter.matrix / diagonal(scatter.matrix).sum(axis=1)[:, None, None]
    effective = 1 / trace_of_product(relative, relative)
    return {
        "greenhouse_geisser": effective / k,
        "huynh_feldt": ((nu + 1) * effective - 2) / (k * np.maximum(nu - effective, 0)),
    }


def box_calibration(
    m: Floats, p: int, groups: Array, first: Floats, second: Floats
) -> dict[str, Array]:
    """Box's χ² and F for M. `first` is Σ 1/νᵢ − 1/Σνᵢ, and `second` the same in squares."""
    c1 = first * (2 * p * p + 3 * p - 1) / (6 * (p + 1) * (groups - 1))
    c2 = second * (p - 1) * (p + 2) / (6 * (groups - 1))
    df1 = (groups - 1) * p * (p + 1) / 2
    df2 = (df1 + 2) / np.abs(c2 - c1**2)
    # In the second case M follows a scaled beta distribution, whose support ends here.
    end = df2 / (1 - c1 + 2 / df2)
    f = np.where(
        c2 > c1**2, m * (1 - c1 - df1 / df2) / df1, df2 * m / (df1 * np.maximum(end - m, 0))
    )
    return {"statistic": m, "chi2": m * (1 - c1), "f": f, "df1": df1, "df2": df2}
