"""The difference of two groups' means, adjusted for covariates, and its covariance."""

from dataclasses import dataclass

import numpy as np

from polars_mvn.arrays import Floats
from polars_mvn.core.linalg import apply, dot, trace_of_product
from polars_mvn.core.moments import Moments
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.status import Codes


@dataclass(frozen=True)
class Difference:
    """`estimate` (m, k), whose covariance is the sum of the independent `shares`.

    With covariates, `weights` are the `residual_weights` that adjusted it.
    """

    estimate: Floats
    shares: tuple[Scatter, ...]
    status: Codes
    weights: Floats | None = None


def difference(a: Moments, b: Moments, pooled: Scatter | None, covariates: int) -> Difference:
    """a − b in the columns that follow the first `covariates`, at equal covariates.

    With `pooled`, the groups share that covariance. Without, each has its own, and only the
    slopes on the covariates are common: those of the two groups' pooled scatter.
    """
    d = a.minus(b)
    scatters = [pooled] if pooled is not None else [a.own_scatter, b.own_scatter]
    scales = [1 / a.n_effective, 1 / b.n_effective]
    if pooled is not None:
        scales = [scales[0] + scales[1]]
    status, weights = np.zeros(len(a), np.uint8), None
    if covariates:
        z = slice(covariates)
        common = sum(scatters[1:], scatters[0])
        factor = common.block(z).factor()
        inverse, status = factor.inverse(), factor.status
        weights = residual_weights(common.matrix, inverse)
        # The slopes' own error, which an imbalance in the covariates passes on.
        imbalance = apply(inverse, d[:, z])
        for i, scatter in enumerate(scatters):
            own, residual = scatter.matrix[:, z, z], scatter.mapped(weights)
            spent = covariates if pooled is not None else trace_of_product(inverse, own)
            scales[i] = scales[i] + dot(imbalance, apply(own, imbalance))
            scatters[i] = Scatter(residual.matrix, residual.noise, scatter.dof - spent)
        d = d[:, covariates:] + apply(weights[:, :, z], d[:, z])
    shares = tuple(s.divided(s.dof / scale) for s, scale in zip(scatters, scales, strict=True))
    return Difference(d, shares, status, weights)


def residual_weights(scatter: Floats, leading_inverse: Floats) -> Floats:
    """The maps (G, k, q + k) from x to its last k columns' residuals on the first q."""
    q = leading_inverse.shape[-1]
    slopes = scatter[:, q:, :q] @ leading_inverse
    size, k, _ = slopes.shape
    return np.concatenate([-slopes, np.broadcast_to(np.eye(k), (size, k, k))], axis=2)
