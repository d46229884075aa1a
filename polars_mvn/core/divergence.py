"""How far apart two normal laws are."""

import numpy as np

from polars_mvn.core.arrays import Array, Floats, diagonal
from polars_mvn.core.linalg import (
    Factor,
    dot,
    factorise,
    singular_vectors,
    trace_of_product,
    transposed,
)


def divergences(
    d: Floats, a: Floats, a_factor: Factor, b: Floats, b_factor: Factor
) -> dict[str, Array]:
    """Of N(μ + d, a) from N(μ, b). The columns of largest variance should come first."""
    kl_mean = b_factor.quadratic(d) / 2
    trace = diagonal(b_factor.sandwich(a)).sum(axis=1)
    kl_cov = np.maximum(trace - d.shape[1] + b_factor.log_det - a_factor.log_det, 0) / 2
    middle = factorise((a + b) / 2)
    shape = np.maximum(middle.log_det - (a_factor.log_det + b_factor.log_det) / 2, 0)
    # With Σ = L·Lᵀ, Fréchet's term is the least |Lₐ − Lᵦ·R|² over rotations R. The usual
    # difference of traces cancels to noise when the columns' units differ widely.
    first, second = np.triu(a_factor.whitener @ a), np.triu(b_factor.whitener @ b)
    left, _, right = singular_vectors(first @ transposed(second))
    gap = first - left @ right @ second
    squared = dot(d, d) + trace_of_product(gap, gap)
    return {
        "kl": kl_mean + kl_cov,
        "kl_mean": kl_mean,
        "kl_cov": kl_cov,
        "bhattacharyya": middle.quadratic(d) / 8 + shape / 2,
        "frechet": np.sqrt(squared),
        "frechet_squared": squared,
    }
