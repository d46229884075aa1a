"""Tests of correlations: between two columns, and between two sets of columns."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from polars_mvn.arrays import Array, Floats, diagonal
from polars_mvn.core.linalg import ARITHMETIC_NOISE, apply
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.spectra import leading_sign, singular_vectors
from polars_mvn.core.status import Codes, Status, flag
from polars_mvn.core.tails import f_tail
from polars_mvn.formulas.manova import Roots, wilks_test
from polars_mvn.formulas.regression import Relation


@dataclass(frozen=True, kw_only=True)
class CorrelationTest(Relation):
    lower: Floats
    upper: Floats
    statistic: Floats
    df2: Floats
    log_p_value: Floats
    estimate: Floats
    p_value: Floats


@dataclass(frozen=True, kw_only=True)
class CanonicalCorrelations(Relation):
    coefficients_first: Floats
    coefficients_second: Floats
    f: Floats
    df1: Array
    df2: Array
    log_p_value: Floats
    canonical_corr: Floats
    statistic: Floats
    p_value: Floats


def correlation_test(
    r: Floats, n: Array, level: float, status: Codes, noise: Floats | float = 0.0
) -> CorrelationTest:
    """H₀: ρ = 0, for correlations `r` from `n` rows each. The arrays broadcast.

    Take one from `n` for each column partialled out and each further group pooled. `noise` is the
    share of the two variances that may be rounding.
    """
    df = np.broadcast_to(n - 2.0, r.shape)
    unexplained = (1 - r) * (1 + r)
    perfect = unexplained <= 2 * ARITHMETIC_NOISE + noise
    tested = np.where(perfect, np.nan, r)
    t, z = tested * np.sqrt(df / unexplained), np.arctanh(tested)
    half = -special.ndtri((1 - level) / 2) / np.sqrt(np.where(df > 1, df - 1, np.nan))
    return CorrelationTest(
        lower=np.tanh(z - half),
        upper=np.tanh(z + half),
        statistic=t,
        df2=df,
        estimate=r,
        **f_tail(t**2, 1, df),
        perfect=perfect,
        status=np.maximum(status, flag(df <= 0, Status.TOO_FEW_ROWS)),
    )


def canonical_correlations(scatter: Scatter, q: int) -> CanonicalCorrelations:
    """Between the first q columns and the others: (G, k), where k is the smaller set's size."""
    first, second = scatter.block(slice(q)).factor(), scatter.block(slice(q, None)).factor()
    cross = first.whitener @ scatter.matrix[:, :q, q:] @ second.whitener.swapaxes(1, 2)
    left, rho, right = singular_vectors(cross)
    a, b, rho = left.swapaxes(1, 2) @ first.whitener, right @ second.whitener, np.minimum(rho, 1)
    unexplained = (1 - rho) * (1 + rho)
    noise = scatter.noise + ARITHMETIC_NOISE * diagonal(scatter.matrix)
    perfect = unexplained <= apply(a**2, noise[:, :q]) + apply(b**2, noise[:, q:])

    # Wilks' test that this correlation and all later ones are zero.
    earlier, dof = np.arange(rho.shape[1]), scatter.dof[:, None]
    roots = np.where(perfect, np.nan, rho**2 / unexplained)
    later = np.where(earlier >= earlier[:, None], roots[:, None], 0)
    test = wilks_test(Roots.of(later, q - earlier, scatter.p - q - earlier, dof - (scatter.p - q)))
    scale = leading_sign(a) * np.sqrt(dof)[:, :, None]
    status = np.maximum.reduce([first.status, second.status, scatter.usable(scatter.p)])
    return CanonicalCorrelations(
        coefficients_first=a * scale,
        coefficients_second=b * scale,
        f=test.f,
        df1=np.broadcast_to(test.df1, rho.shape),
        df2=test.df2,
        canonical_corr=rho,
        statistic=test.statistic,
        p_value=test.p_value,
        log_p_value=test.log_p_value,
        perfect=perfect,
        status=np.broadcast_to(status[:, None], rho.shape),
    )
