"""How far apart two normal distributions are."""

from dataclasses import dataclass

import numpy as np

from polars_mvn.arrays import Floats, diagonal, outer
from polars_mvn.core.linalg import Factor, dot, factorise, trace_of_product
from polars_mvn.core.result import Result
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.spectra import aligned_gap, eigenvectors
from polars_mvn.core.status import Codes, Status, first_failure
from polars_mvn.formulas.covariance_tests import cumulants

# A correlation matrix's eigenvalues below this share of the largest are rounding. Their square
# roots would not be small enough to ignore.
EIGENVALUE_NOISE = 1e-14


@dataclass(frozen=True)
class Estimate:
    """Covariances (G, p, p) with their `factor`.

    Attributes:
        n: (G,), the rows of which each is the plain sample covariance; else NaN.
        status: (G,), why a group has no covariance at all, even a singular one.
    """

    cov: Scatter
    factor: Factor
    n: Floats
    status: Codes


@dataclass(frozen=True, kw_only=True)
class Frechet(Result):
    frechet_squared: Floats
    frechet: Floats


@dataclass(frozen=True, kw_only=True)
class Divergences(Result):
    """The measures that need both covariances to have an inverse."""

    kl_mean: Floats
    kl_cov: Floats
    bhattacharyya: Floats
    kl: Floats
    kl_unbiased: Floats


def frechet(d: Floats, a: Estimate, b: Estimate) -> Frechet:
    """Between N(μ + d, a) and N(μ, b). The columns of largest variance should come first."""
    # With Σ = L·Lᵀ, Fréchet's term is the least |Lₐ − Lᵦ·R|² over rotations R. The usual
    # difference of traces cancels to noise when the columns' units differ widely.
    squared = dot(d, d) + aligned_gap(_root(a), _root(b))
    return Frechet(
        frechet_squared=squared, frechet=np.sqrt(squared), status=np.maximum(a.status, b.status)
    )


def divergences(d: Floats, a: Estimate, b: Estimate) -> Divergences:
    """Of N(μ + d, a) from N(μ, b)."""
    p, d2 = d.shape[1], b.factor.quadratic(d)
    trace = trace_of_product(b.factor.inverse(), a.cov.matrix)
    log_ratio = b.factor.log_det - a.factor.log_det
    kl_cov = np.maximum(trace - p + log_ratio, 0) / 2
    middle = factorise((a.cov.matrix + b.cov.matrix) / 2)
    shape = np.maximum(middle.log_det - (a.factor.log_det + b.factor.log_det) / 2, 0)
    return Divergences(
        kl_mean=d2 / 2,
        kl_cov=kl_cov,
        bhattacharyya=middle.quadratic(d) / 8 + shape / 2,
        kl=d2 / 2 + kl_cov,
        kl_unbiased=_unbiased_kl(d2, trace, log_ratio, a.n, b.n, p),
        status=np.maximum(
            first_failure(a.status, a.factor.status), first_failure(b.status, b.factor.status)
        ),
    )


def _unbiased_kl(
    d2: Floats, trace: Floats, log_ratio: Floats, n_a: Floats, n_b: Floats, p: int
) -> Floats:
    """For independent normal samples, its expectation is the true KL, with or without drift."""
    # S⁻¹ averages Σ⁻¹ over this share, and has no mean unless that is positive.
    share = np.where(n_b > p + 2, (n_b - p - 2) / (n_b - 1), np.nan)
    # log det S averages this much under log det Σ.
    short_a, short_b = (cumulants(n - 1, p)[:, 0] / (n - 1) for n in (n_a, n_b))
    mean_part = share * (d2 - trace / n_a) - p / n_b
    cov_part = share * trace - p + log_ratio + short_b - short_a
    kl: Floats = (mean_part + cov_part) / 2
    return kl


def _root(estimate: Estimate) -> Floats:
    """R with RᵀR = Σ: the upper Cholesky factor, or for a singular Σ one from its eigenvectors."""
    matrices = estimate.cov.matrix
    root = np.ascontiguousarray(estimate.factor.whitener) @ matrices
    root *= np.tri(root.shape[1]).T
    singular = (estimate.factor.status != Status.OK) & (estimate.status == Status.OK)
    if singular.any():
        deviation = np.sqrt(diagonal(matrices[singular]))
        scale = np.where(deviation > 0, 1 / deviation, 0)
        values, vectors = eigenvectors(matrices[singular] * outer(scale, scale))
        values[values < EIGENVALUE_NOISE * values[:, :1]] = 0
        root[singular] = vectors * outer(np.sqrt(values), deviation)
    return root
