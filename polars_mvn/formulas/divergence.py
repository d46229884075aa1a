"""How far apart two normal distributions are."""

import numpy as np

from polars_mvn.arrays import Array, Floats
from polars_mvn.core.linalg import Factor, dot, factorise, trace_of_product
from polars_mvn.core.spectra import aligned_gap


def divergences(
    d: Floats, a: Floats, a_factor: Factor, b: Floats, b_factor: Factor
) -> dict[str, Array]:
    """Of N(μ + d, a) from N(μ, b). The columns of largest variance should come first."""
    kl_mean = b_factor.quadratic(d) / 2
    trace = trace_of_product(b_factor.inverse(), a)
    kl_cov = np.maximum(trace - d.shape[1] + b_factor.log_det - a_factor.log_det, 0) / 2
    middle = factorise((a + b) / 2)
    shape = np.maximum(middle.log_det - (a_factor.log_det + b_factor.log_det) / 2, 0)
    # With Σ = L·Lᵀ, Fréchet's term is the least |Lₐ − Lᵦ·R|² over rotations R. The usual
    # difference of traces cancels to noise when the columns' units differ widely.
    squared = dot(d, d) + aligned_gap(_upper_root(a, a_factor), _upper_root(b, b_factor))
    return {
        "kl": kl_mean + kl_cov,
        "kl_mean": kl_mean,
        "kl_cov": kl_cov,
        "bhattacharyya": middle.quadratic(d) / 8 + shape / 2,
        "frechet": np.sqrt(squared),
        "frechet_squared": squared,
    }


def _upper_root(matrices: Floats, factor: Factor) -> Floats:
    root = np.ascontiguousarray(factor.whitener) @ matrices
    root *= np.tri(root.shape[1]).T
    return root
