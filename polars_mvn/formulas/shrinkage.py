"""Moving a covariance S towards a target T, as (1 − λ)·S + λ·T, and the choice of λ."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from polars_mvn.arrays import Array, Floats, diagonal, outer, reciprocal
from polars_mvn.core.linalg import trace_of_product
from polars_mvn.core.result import Result
from polars_mvn.core.scatter import Scatter

type Target = Literal["identity", "diagonal", "constant_corr"]


@dataclass(frozen=True, kw_only=True)
class Amount(Result):
    amount: Floats


def target_of(s: Floats, target: Target) -> Floats:
    """T (G, p, p) for covariances `s`."""
    variance = diagonal(s)
    if target == "constant_corr":
        root = np.sqrt(variance)
        matrix = outer(root, root) * _mean_correlation(s)[:, None, None]
    else:
        matrix = np.zeros(s.shape)
    diagonal(matrix)[...] = mean_variance(s)[:, None] if target == "identity" else variance
    return matrix


def mean_variance(s: Floats) -> Floats:
    level: Floats = diagonal(s).mean(axis=1)
    return level


def shrunk(s: Scatter, amount: Floats, target: Target) -> Scatter:
    """The covariances after each `amount` (G,). Degrees of freedom do not limit their rank."""
    matrix = s.matrix * (1 - amount)[:, None, None]
    matrix += target_of(s.matrix, target) * amount[:, None, None]
    noise = s.noise
    if target == "identity":
        noise = noise * (1 - amount)[:, None]
    else:
        diagonal(matrix)[...] = diagonal(s.matrix)
    return Scatter(matrix, noise, np.where((amount > 0) & (s.dof > 0), np.inf, s.dof))


def oas(s: Scatter) -> Floats:
    """The oracle approximating λ for the identity (Chen and others, 2010), without 2/p terms."""
    relative = s.matrix / mean_variance(s.matrix)[:, None, None]
    square = trace_of_product(relative, relative) / s.p**2
    bottom = (s.dof + 2) * (square - 1 / s.p)
    return np.where(bottom > square + 1, (square + 1) / bottom, 1.0)


def ledoit_wolf(s: Floats, fourth: Floats, n: Array, target: Target) -> Floats:
    """λ = (π − ρ) / (n·γ), held to [0, 1], as in Ledoit and Wolf's two papers of 2004.

    π sums the variances of the entries of √n·S, ρ their covariances with those of √n·T, and
    γ = ‖S − T‖². A target that keeps the variances cancels the diagonal out of π − ρ.

    Args:
        s: (G, p, p), with divisor n.
        fourth: (G,), the mean over the rows of what `fourth_moment_sums` adds up.
    """
    p, gap = s.shape[1], s - target_of(s, target)
    expected = s * s
    if target == "constant_corr":
        root = np.sqrt(diagonal(s))
        expected -= _mean_correlation(s)[:, None, None] * outer(root, root) * s
    top = fourth - (expected.sum(axis=(1, 2)) if target == "identity" else _off_diagonal(expected))
    bottom = n * trace_of_product(gap, gap)
    # With so few columns T is S, and any gap between them is rounding.
    apart = (bottom > 0) & (p > 1 + (target == "constant_corr"))
    return np.where(apart, np.clip(top / bottom, 0, 1), 0)


def fourth_moment_sums(
    d: Floats, weights: Floats | None, unit: Floats, factors: Floats, target: Target
) -> Floats:
    """(k,), the part of π − ρ that S cannot give, summed over deviations `d` (k, rows, p).

    It is in units of the variance `unit` (k,), so that fourth powers do not overflow. Only
    "constant_corr" needs the `correlation_factors` (k, 2, p).
    """
    if target == "identity":
        lengths = np.einsum("krj,krj->kr", d, d) / unit[:, None]
        total: Floats = np.vecdot(lengths, lengths if weights is None else lengths * weights)
        return total
    z = d / np.sqrt(unit)[:, None, None]
    squares = z * z
    weighted = (squares if weights is None else squares * weights[:, :, None]).swapaxes(1, 2)
    # Entry by entry, since taking the diagonal out of a total would cancel under mixed units.
    products = weighted @ squares
    if target == "constant_corr":
        products -= outer(factors[:, 0], factors[:, 1]) * ((weighted * z.swapaxes(1, 2)) @ z)
    return _off_diagonal(products)


def correlation_factors(s: Floats) -> Floats:
    """(G, 2, p), r̄/σ and σ: their outer product weights the mean of dᵢ³·dⱼ in ρ."""
    root = np.sqrt(diagonal(s))
    return np.stack([_mean_correlation(s)[:, None] * reciprocal(root), root], axis=1)


def _mean_correlation(s: Floats) -> Floats:
    """r̄ (G,), over the pairs of columns that vary."""
    scale = reciprocal(np.sqrt(diagonal(s)))
    varying = np.count_nonzero(scale, axis=1)
    total = _off_diagonal(s * scale[:, :, None] * scale[:, None, :])
    mean: Floats = total / np.maximum(varying * (varying - 1), 1)
    return mean


def _off_diagonal(matrices: Floats) -> Floats:
    total: Floats = matrices.sum(axis=(1, 2), where=~np.eye(matrices.shape[1], dtype=bool))
    return total
