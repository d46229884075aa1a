"""The normal log-likelihood, from moments alone."""

from dataclasses import dataclass

import numpy as np

from polars_mvn.arrays import Array, Floats
from polars_mvn.core.linalg import Factor, trace_of_product
from polars_mvn.core.moments import Moments
from polars_mvn.core.result import Result
from polars_mvn.core.status import first_failure, non_finite

LOG_2PI = float(np.log(2 * np.pi))


@dataclass(frozen=True, kw_only=True)
class Likelihood(Result):
    log_likelihood: Floats


def normal_log_likelihood(n: Array | float, p: Array | int, log_det: Floats, d2: Array) -> Floats:
    """Of n rows in p columns whose squared Mahalanobis distances sum to `d2`."""
    value: Floats = -(n * (p * LOG_2PI + log_det) + d2) / 2
    return value


def log_likelihood(moments: Moments, offset: Floats, sigma: Factor) -> Likelihood:
    """Each group's log-likelihood at Σ and at the μ that its mean exceeds by `offset` (G, p)."""
    n, scatter = moments.n_effective, moments.own_scatter.matrix
    d2 = trace_of_product(sigma.inverse(), scatter) + n * sigma.quadratic(offset)
    value = normal_log_likelihood(n, moments.p, sigma.log_det, d2)
    status = first_failure(np.maximum(moments.usable(0), sigma.status), non_finite(offset))
    return Likelihood(log_likelihood=value, status=status)
