"""Hotelling's T² and its F calibration."""

import numpy as np

from polars_mvn.arrays import Array, Floats, diagonal
from polars_mvn.core.linalg import Factor, dot, trace_of_product
from polars_mvn.core.moments import Moments
from polars_mvn.core.status import Codes, answered, first_failure, non_finite
from polars_mvn.core.tails import f_critical, f_tail
from polars_mvn.formulas.difference import difference


def one_sample(moments: Moments, mu: Floats) -> dict[str, Array]:
    """Test that each group's mean is `mu`, (p,) or (G, p)."""
    factor, nu = moments.own_scatter.factor(), moments.n - 1
    d2 = nu * factor.quadratic(moments.offset_from(mu))
    return calibrated(
        moments.n * d2,
        d2,
        moments.p,
        nu,
        first_failure(np.maximum(factor.status, moments.usable(1)), non_finite(mu)),
    )


def pooled_two_sample(
    a: Moments, b: Moments, pooled: Factor, dof: Array, covariates: int = 0
) -> dict[str, Array]:
    """Test a against b, given their common scatter and its `dof`; covariates come first."""
    white, nu = pooled.whiten(a.minus(b)), dof - covariates
    imbalance, gap = white[:, :covariates], white[:, covariates:]
    d2 = nu * dot(gap, gap)
    t2 = d2 / (1 / a.n + 1 / b.n + dot(imbalance, imbalance))
    status = np.maximum(pooled.status, np.maximum(a.usable(1), b.usable(1)))
    return calibrated(t2, d2, a.p - covariates, nu, status)


def separate_two_sample(a: Moments, b: Moments, covariates: int = 0) -> dict[str, Array]:
    """Test a against b with unequal covariances (Krishnamoorthy and Yu, 2004)."""
    gap, p = difference(a, b, None, covariates), a.p - covariates
    factor = (gap.shares[0] + gap.shares[1]).factor()
    t2 = factor.quadratic(gap.estimate)
    # The two whitened shares add up to the identity, so one gives the traces of both.
    first = factor.sandwich(gap.shares[0].matrix)
    trace, square = diagonal(first).sum(axis=1), trace_of_product(first, first)
    scatter = (square + trace**2) / gap.shares[0].dof
    scatter += (p - 2 * trace + square + (p - trace) ** 2) / gap.shares[1].dof
    status = first_failure(
        np.maximum(a.usable(a.p + 1), b.usable(a.p + 1)), gap.status, factor.status
    )
    return calibrated(t2, t2 * (1 / a.n + 1 / b.n), p, (p + p * p) / scatter, status)


def two_sample(a: Moments, b: Moments, *, pooled: bool, covariates: int = 0) -> dict[str, Array]:
    """Test a against b from those two groups alone."""
    if not pooled:
        return separate_two_sample(a, b, covariates)
    common = a.own_scatter + b.own_scatter
    return pooled_two_sample(a, b, common.factor(), common.dof, covariates)


def calibrated(t2: Floats, d2: Floats, p: int, nu: Array, status: Codes) -> dict[str, Array]:
    """The test's fields, where ν is the degrees of freedom of the S behind T²."""
    f, df2 = t2_to_f(t2, p, nu), nu - p + 1
    return answered(status, t2=t2, f=f, df1=np.array(p), df2=df2, **f_tail(f, p, df2), d2=d2)


def t2_to_f(t2: Floats, p: int, nu: Array) -> Floats:
    f: Floats = t2 * (nu - p + 1) / (nu * p)
    return f


def t2_critical(alpha: float, p: int, nu: Array) -> Floats:
    """The value that T² exceeds with probability `alpha`; NaN unless ν ≥ p."""
    with np.errstate(all="ignore"):
        return f_critical(alpha, p, nu - p + 1) / t2_to_f(np.ones(1), p, nu)
