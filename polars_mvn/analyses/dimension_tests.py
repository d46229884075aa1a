"""How many discriminants separate the groups."""

import numpy as np

from polars_mvn.analyses.hypotheses import LinearModel
from polars_mvn.analyses.terms import missing_bias_status, stacked
from polars_mvn.analyses.unequal_covariances import (
    GroupCovariances,
    SeparateTerm,
    choose_covariance,
)
from polars_mvn.arrays import Bools, Floats, diagonal
from polars_mvn.core.linalg import apply, transposed
from polars_mvn.core.projectors import Basis, Projector
from polars_mvn.core.spectra import singular_vectors
from polars_mvn.core.status import Codes, Status
from polars_mvn.formulas.manova import MultivariateTest, Roots, wilks_test
from polars_mvn.formulas.missing_bias import Shifts
from polars_mvn.formulas.unequal_covariances import ErrorCovariance, where_result
from polars_mvn.state.refusals import require_stratum
from polars_mvn.state.strata import Strata


def dimension_tests(
    strata: Strata, roots: Floats, covariance: ErrorCovariance
) -> tuple[MultivariateTest, Bools]:
    """Wilks' tests (S, k) that each of the `roots` (S, k) of W⁻¹B and all later ones are zero.

    Also says where the test is the separate one.
    """
    covariance, (_, k) = choose_covariance(strata.state, covariance), roots.shape
    earlier = np.arange(k)
    p, q = len(strata.state.columns) - earlier, strata.n_groups[:, None] - 1 - earlier
    with np.errstate(all="ignore"):
        later = roots[:, None, :] * np.triu(np.ones((k, k)))
        pooled = wilks_test(Roots.of(later, p, q, strata.pooled.dof[:, None]))
        separate = np.full(roots.shape, covariance == "separate")
        test = pooled
        if covariance != "pooled":
            term = stacked(_remainders(LinearModel.of(strata, None), k, covariance))
            own = wilks_test(Roots.of(term.values, p, q, q).rescaled(term.dofs))
            own = own.failing(term.status)
            if covariance == "auto":
                separate = term.evidence.prefers_separate(pooled.log_p_value, own.log_p_value)
            test = where_result(separate, own, pooled)
        if Shifts.of(strata.state.moments):
            test = test.failing(_bias(LinearModel.of(strata, None), separate[:, 0]))
    if (test.status == Status.BIASED_BY_MISSING).any():
        require_stratum("discriminants", strata, test.status)
    return test, separate


def _bias(model: LinearModel, separate: Bools) -> Codes:
    """(S, 1), the one-way MANOVA's check of dropped rows. Every component rests on those means."""
    (whole,) = model.hypotheses(1, intercept=False)
    variances = diagonal(model.error.matrix) / model.error.dof[:, None]
    if separate.any():
        own = GroupCovariances.of(model).term(whole, "separate").variances / whole.df[:, None]
        variances = np.where(separate[:, None], own, variances)
    return missing_bias_status(model.moved(whole)[:, None], variances[:, None], whole.df[:, None])[
        :, 0
    ]


def _remainders(model: LinearModel, k: int, covariance: ErrorCovariance) -> list[SeparateTerm]:
    """The one-way term without its first 0, 1, ... k − 1 discriminants.

    Each takes one direction from the columns, and from the groups the contrast that it scores.
    """
    (whole,) = model.hypotheses(1, intercept=False)
    whitener, p, design = model.error.factor().whitener, model.error.p, model.design
    white = whole.root @ transposed(whitener)
    _, sizes, rotation = singular_vectors(np.pad(white, ((0, 0), (0, p - white.shape[1]), (0, 0))))
    coefficients = rotation @ whitener
    groups, root = GroupCovariances.of(model).mapped(coefficients), white @ transposed(rotation)
    ids, scaled = model.strata.ids, model.strata.deviations * design.scale
    scores = apply(coefficients[:, :k][ids], scaled) / sizes[ids, :k]
    terms = []
    for j in range(k):
        projector = whole.projector - Projector((Basis(design.by_stratum, scores[:, :j]),))
        rest = whole._replace(
            root=root[:, :, j:],
            df=whole.df - j,
            projector=projector,
            weights=projector.diagonal(len(ids)),
        )
        term = GroupCovariances(model, groups.own.block(slice(j, None))).term(rest, covariance)
        values, variances = (np.pad(x, ((0, 0), (0, j))) for x in (term.values, term.variances))
        terms.append(term._replace(values=values, variances=variances))
    return terms
