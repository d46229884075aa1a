"""Likelihood-ratio tests of covariance matrices.

Each statistic is −2·log of a likelihood ratio, with degrees of freedom in place of sample sizes.
Bartlett's and Box's χ² calibrates it when there are many rows for each column. A gamma
distribution with its exact mean and variance does so at any size.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy import special

from polars_mvn.arrays import Array, Bools, Floats, diagonal
from polars_mvn.core.linalg import Factor, trace_of_product
from polars_mvn.core.result import Result
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.status import Codes
from polars_mvn.core.tails import chi2_tail, f_tail

type Method = Literal["auto", "chi2", "gamma"]
type BoxMethod = Literal["auto", "chi2", "f", "gamma"]

# The χ² holds while its 5% point is within this many standard deviations of the gamma's, which
# keeps its size within about 0.3 points of 5%.
CHI2_SLACK, Z_95 = 0.03, 1.645
# Past this many degrees of freedom for each column, the cumulants are within 1e-7 of their
# limits, and computing them would lose more than that to rounding.
LIMIT_DOF = 1e7


@dataclass(frozen=True, kw_only=True)
class CovarianceTest(Result):
    """Where `gamma` holds, `chi2` and `df1` describe that distribution as a scaled χ²."""

    gamma: Bools
    chi2: Floats
    df1: Floats
    statistic: Floats
    p_value: Floats
    log_p_value: Floats


@dataclass(frozen=True, kw_only=True)
class BoxTest(CovarianceTest):
    f: Floats
    df2: Floats


@dataclass(frozen=True, kw_only=True)
class MauchlyTest(CovarianceTest):
    greenhouse_geisser: Floats
    huynh_feldt: Floats


class Epsilons(NamedTuple):
    greenhouse_geisser: Floats
    huynh_feldt: Floats


class Ratio(NamedTuple):
    """−2·log of a likelihood ratio, and its distribution under the null hypothesis.

    Attributes:
        scale, df: `scale` times the `value` is nearly χ² on `df` degrees of freedom.
        cumulants: (G, 2), the value's exact mean and variance.
    """

    value: Floats
    scale: Floats
    df: Array | float
    cumulants: Floats


# From S and log det S.
type Structure = Callable[[Scatter, Floats], Ratio]


def cumulants(dof: Array, p: int) -> Floats:
    """The mean and variance (G, 2) of ν·(tr S − log det S − p), where ν·S is Wishart(ν, I).

    That is the statistic for Σ = I. Under a structure, it is the structure's own statistic plus
    independent terms of this same form, one for each free block. So their cumulants subtract.
    """
    # Trigamma is slow, and a million groups have few distinct sizes.
    nu, back = np.unique(np.minimum(dof, LIMIT_DOF * p), return_inverse=True)
    nu = np.where(nu > p - 1, nu, np.nan)[:, None]
    halves = (nu - np.arange(p)) / 2
    mean = nu * (np.log(nu / 2) - special.digamma(halves))
    variance = nu * (nu * special.polygamma(1, halves) - 2)
    return np.column_stack([mean.sum(axis=1), variance.sum(axis=1)])[back]


def spherical(s: Scatter, log_det: Floats) -> Ratio:
    p, nu = s.p, s.dof
    return Ratio(
        nu * (p * np.log(diagonal(s.matrix).mean(axis=1)) - log_det),
        1 - (2 * p * p + p + 2) / (6 * p * nu),
        p * (p + 1) / 2 - 1,
        cumulants(nu, p) - cumulants(nu * p, 1),
    )


def compound(s: Scatter, log_det: Floats) -> Ratio:
    """Equal variances and equal covariances: one eigenvalue along (1, ..., 1), one across it."""
    p, nu = s.p, s.dof
    along = s.matrix.sum(axis=(1, 2)) / p
    across = (diagonal(s.matrix).sum(axis=1) - along) / (p - 1)
    return Ratio(
        nu * (np.log(along) + (p - 1) * np.log(across) - log_det),
        1 - p * (p + 1) ** 2 * (2 * p - 3) / (6 * (p - 1) * (p * p + p - 4) * nu),
        p * (p + 1) / 2 - 2,
        cumulants(nu, p) - cumulants(nu, 1) - cumulants(nu * (p - 1), 1),
    )


def independent(sizes: Sequence[int]) -> Structure:
    """Consecutive blocks of these sizes are uncorrelated with each other."""

    def structure(s: Scatter, log_det: Floats) -> Ratio:
        blocks = [
            s.block(slice(end - size, end))
            for size, end in zip(sizes, accumulate(sizes), strict=True)
        ]
        nu = s.dof
        squares, cubes = (s.p**k - sum(size**k for size in sizes) for k in (2, 3))
        free = sum(count * cumulants(nu, size) for size, count in Counter(sizes).items())
        return Ratio(
            nu * (np.sum([block.factor().log_det for block in blocks], axis=0) - log_det),
            1 - (2 * cubes + 3 * squares) / (6 * squares * nu),
            squares / 2,
            cumulants(nu, s.p) - free,
        )

    return structure


def equal_to(sigma: Factor) -> Structure:
    inverse = sigma.inverse()

    def structure(s: Scatter, log_det: Floats) -> Ratio:
        p, nu = s.p, s.dof
        return Ratio(
            nu * (sigma.log_det - log_det + trace_of_product(inverse, s.matrix) - p),
            1 - (2 * p + 1 - 2 / (p + 1)) / (6 * nu - 1),
            p * (p + 1) / 2,
            cumulants(nu, p),
        )

    return structure


def test_structure(scatter: Scatter, structure: Structure, method: Method) -> CovarianceTest:
    """`statistic` is the likelihood ratio to the power 2/ν."""
    s = scatter.divided(scatter.dof)
    factor = s.factor()
    test = _calibrated(structure(s, factor.log_det), method, factor.status)
    return replace(test, statistic=np.exp(-test.statistic / scatter.dof))


def mauchly(scatter: Scatter, columns: int, method: Method) -> MauchlyTest:
    """Sphericity of orthonormal contrasts among `columns` columns. The χ² has R's second term."""
    k = scatter.p
    if k == 1:
        return _one_contrast(scatter)
    test = test_structure(scatter, spherical, method)
    scale = k * (scatter.dof - (2 * k * k + k + 2) / (6 * k))
    # Anderson has 3k where R has 3 × columns. The term is tiny, and R's is the answer to match.
    weight = (
        (k + 2) * (k - 1) * (k - 2) * (2 * k**3 + 6 * k**2 + 3 * columns + 2) / (288 * scale**2)
    )
    first, second = test.log_p_value, chi2_tail(test.chi2, test.df1 + 4)["log_p_value"]
    log_p = np.where(
        test.gamma, first, np.minimum(first + np.log1p(weight * np.expm1(second - first)), 0)
    )
    test = replace(test, p_value=np.exp(log_p), log_p_value=log_p)
    return MauchlyTest(**vars(test), **epsilons(scatter)._asdict())


def epsilons(scatter: Scatter) -> Epsilons:
    """The corrections for non-sphericity. Huynh–Feldt's is in Lecoutre's form, and may exceed 1."""
    k, nu = scatter.p, scatter.dof
    relative = scatter.matrix / diagonal(scatter.matrix).sum(axis=1)[:, None, None]
    effective = 1 / trace_of_product(relative, relative)
    return Epsilons(effective / k, ((nu + 1) * effective - 2) / (k * np.maximum(nu - effective, 0)))


def box_terms(dof: Floats, p: int) -> Floats:
    """(G, 4): 1/ν, 1/ν² and the `cumulants`."""
    return np.column_stack([1 / dof, dof**-2.0, cumulants(dof, p)])


def box_m(
    m: Floats, p: int, groups: Array, terms: Floats, method: BoxMethod, status: Codes
) -> BoxTest:
    """Calibrate M. `terms` is the sum of the groups' `box_terms`, less the pooled matrix's."""
    c1 = terms[:, 0] * (2 * p * p + 3 * p - 1) / (6 * (p + 1) * (groups - 1))
    c2 = terms[:, 1] * (p - 1) * (p + 2) / (6 * (groups - 1))
    df1 = (groups - 1) * p * (p + 1) / 2
    df2 = (df1 + 2) / np.abs(c2 - c1**2)
    ratio = Ratio(m, 1 - c1, df1, terms[:, 2:])
    test = _calibrated(ratio, "chi2" if method == "f" else method, status)
    # In the second case M follows a scaled beta distribution, whose support ends here.
    m, end = test.statistic, df2 / (1 - c1 + 2 / df2)
    f = np.where(
        c2 > c1**2, m * (1 - c1 - df1 / df2) / df1, df2 * m / (df1 * np.maximum(end - m, 0))
    )
    if method == "f":
        test = replace(test, **f_tail(f, df1, df2))
    # Box's F goes with his own df1, which the gamma's has replaced.
    f, df2 = np.where(test.gamma, np.nan, [f, df2])
    return BoxTest(**vars(test), f=f, df2=df2)


def _calibrated(ratio: Ratio, method: Method, status: Codes) -> CovarianceTest:
    value, (mean, variance) = np.maximum(ratio.value, 0), ratio.cumulants.T
    gamma = np.full(len(value), method == "gamma")
    if method == "auto":
        spread = np.sqrt(2 * ratio.df)
        error = ratio.scale * (mean + Z_95 * np.sqrt(variance)) - (ratio.df + Z_95 * spread)
        gamma = np.abs(error) > CHI2_SLACK * spread
    chi2 = value * np.where(gamma, 2 * mean / variance, ratio.scale)
    df = np.where(gamma, 2 * mean**2 / variance, ratio.df)
    return CovarianceTest(
        gamma=gamma, chi2=chi2, df1=df, statistic=value, **chi2_tail(chi2, df), status=status
    )


def _one_contrast(scatter: Scatter) -> MauchlyTest:
    """A single variance is spherical whatever it is."""
    zeros, ones = np.zeros(len(scatter.dof)), np.ones(len(scatter.dof))
    return MauchlyTest(
        gamma=zeros.astype(bool),
        chi2=zeros,
        df1=zeros,
        statistic=ones,
        p_value=ones,
        log_p_value=zeros,
        greenhouse_geisser=ones,
        huynh_feldt=ones,
        status=scatter.usable(1),
    )
