"""How far apart two normal laws are."""

import numpy as np

from polars_mvn.core.arrays import Array, Floats, diagonal
from polars_mvn.core.linalg import Factor, dot, factorise, singular_values, transposed


def divergences(
    d: Floats, a: Floats, a_factor: Factor, b: Floats, b_factor: Factor
) -> dict[str, Array]:
    """Of N(μ + d, a) from N(μ, b). Rounding never takes one below zero."""
    kl_mean = b_factor.quadratic(d) / 2
    trace = diagonal(b_factor.sandwich(a)).sum(axis=1)
    kl_cov = np.maximum(trace - d.shape[1] + b_factor.log_det - a_factor.log_det, 0) / 2
    middle = factorise((a + b) / 2)
    shape = np.maximum(middle.log_det - (a_factor.log_det + b_factor.log_det) / 2, 0)
    # With Σ = L·Lᵀ, the trace of (ΣₐΣᵦ)^½ is the sum of the singular values of LₐᵀLᵦ.
    overlap = singular_values((a_factor.whitener @ a) @ transposed(b_factor.whitener @ b)).sum(
        axis=1
    )
    squared = dot(d, d) + np.maximum(
        diagonal(a).sum(axis=1) + diagonal(b).sum(axis=1) - 2 * overlap, 0
    )
    return {
        "kl": kl_mean + kl_cov,
        "kl_mean": kl_mean,
        "kl_cov": kl_cov,
        "bhattacharyya": middle.quadratic(d) / 8 + shape / 2,
        "frechet": np.sqrt(squared),
        "frechet_squared": squared,
    }
