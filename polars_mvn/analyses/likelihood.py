"""The maximum-likelihood estimates, and the log-likelihood anywhere."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polars_mvn.analyses.arguments import Vector, covariance_matrices, definite, vector
from polars_mvn.arrays import Array
from polars_mvn.core.linalg import factorise
from polars_mvn.core.status import Status, answered
from polars_mvn.errors import SingularError
from polars_mvn.formulas import likelihood
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.runtime.memory import require_memory
from polars_mvn.state.covariance_set import Covariance, CovarianceSet
from polars_mvn.state.frames import result_frame
from polars_mvn.state.refusals import require_group
from polars_mvn.state.selection import Selection
from polars_mvn.state.state import State


def mle(state: State, covariance: Covariance, within: Selection | None) -> pl.DataFrame:
    covariances, moments, p = (
        CovarianceSet.of("mle", state, covariance, within),
        state.moments,
        len(state.columns),
    )
    require_memory(8 * len(state) * p * p, "A covariance in every row", "Use pooled_cov and mean.")
    ids, scatter = covariances.ids, covariances.scatter
    shared = None if covariances.strata is None else scatter.divided(covariances.n)
    factors = shared and shared.factor()

    def work(rows: slice) -> dict[str, Array]:
        part = moments.take(rows)
        sigma = shared.take(ids[rows]) if shared else part.own_scatter.divided(part.n)
        factor = factors.take(ids[rows]) if factors else sigma.factor()
        # At the MLE the squared distances add up to n·p; a group's own scatter says its share.
        value = likelihood.normal_log_likelihood(part.n, p, factor.log_det, part.n * float(p))
        if shared and not part.pooled_only:
            value = likelihood.log_likelihood(part, np.zeros_like(part.mean), factor)[
                "log_likelihood"
            ]
        status = np.maximum(factor.status, part.usable(1))
        return answered(
            status, mean=part.mean, cov=sigma.matrix, log_det=factor.log_det, log_likelihood=value
        )

    fields = blockwise(work, len(state), p * p)
    status = fields.pop("status")
    if factors:
        covariances.require("the MLE", factors.status)
    require_group("the MLE", state, status)
    # A model is all the groups, or a stratum of them, and has no MLE if any with rows has none.
    models, used = ids if shared else np.zeros_like(ids), moments.n > 0
    total, groups, n = (
        np.bincount(models, x)[models]
        for x in (np.where(used, fields["log_likelihood"], 0), used, moments.n)
    )
    if set(state.windowed) - set(covariances.keys.columns if shared else ()):
        # Windows share rows, so together they are no model of anything.
        total = np.full(len(total), np.nan)
    parameters = groups * p + (1 if shared else groups) * p * (p + 1) / 2
    criteria = answered(
        status,
        aic=2 * parameters - 2 * total,
        bic=np.log(np.maximum(n, 1)) * parameters - 2 * total,
    )
    return result_frame(state.keys, {"n": moments.n, **fields, **criteria})


def log_likelihood(state: State, mean: Vector, cov: ArrayLike) -> pl.DataFrame:
    state.require_scatter("log_likelihood", "Use mle(covariance='pooled'), or fit again without it")
    mu, sigma = vector(state, mean, "mean"), covariance_matrices(state, cov, "cov")
    common = definite(sigma, "cov") if len(sigma) == 1 else None

    def work(rows: slice) -> dict[str, Array]:
        part = state.moments.take(rows)
        return likelihood.log_likelihood(
            part, part.offset_from(mu[rows]), common or factorise(sigma[rows])
        )

    fields = blockwise(work, len(state), state.moments.width)
    if len(state) and (fields["status"] == Status.SINGULAR).all():
        raise SingularError("cov must be positive definite, and is singular for every group.")
    require_group("the log-likelihood", state, fields["status"])
    return result_frame(state.keys, {"n": state.moments.n, **fields})
