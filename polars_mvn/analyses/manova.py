"""MANOVA, and the univariate repeated-measures tests that come from the same matrices."""

from dataclasses import replace

import numpy as np
import polars as pl

from polars_mvn.analyses.arguments import Contrast, contrasted, covariates_first
from polars_mvn.analyses.covariance_tests import orthonormal
from polars_mvn.analyses.hypotheses import Model, SsType, linear_model
from polars_mvn.arrays import Array, diagonal
from polars_mvn.core.linalg import transposed
from polars_mvn.core.spectra import singular_values
from polars_mvn.core.status import Status, answered, first_failure, flag
from polars_mvn.core.tails import f_tail
from polars_mvn.errors import InputError
from polars_mvn.formulas.covariance_tests import epsilons
from polars_mvn.formulas.manova import TESTS
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.frames import Field, long_frame, text
from polars_mvn.state.refusals import require_stratum
from polars_mvn.state.selection import Selection
from polars_mvn.state.state import State
from polars_mvn.state.strata import Strata


def manova(
    state: State,
    formula: str | None,
    ss_type: SsType,
    contrast: Contrast | None,
    covariates: Selection | None,
    within: Selection | None,
) -> pl.DataFrame:
    state, q = covariates_first(state, covariates)
    strata = Strata.of(contrasted(state, contrast, keep=q), within)
    model = linear_model(strata, formula, ss_type, q, intercept=contrast is not None)
    root, df, known = _stacked(model, strata)
    p = model.error.p - q

    def work(rows: slice) -> dict[str, Array]:
        error = model.error.take(rows)
        factor = error.factor()
        # The trailing block whitens the responses' residuals on the covariates.
        white = root[rows] @ transposed(factor.whitener[:, None, q:, q:])
        sizes = singular_values(white.reshape(-1, *white.shape[2:]))
        roots = sizes.reshape(*white.shape[:2], -1) ** 2 * (
            np.arange(sizes.shape[1]) < df[rows, :, None]
        )
        tests = [test(roots, np.array(p), df[rows], error.dof[:, None] - q) for test in TESTS]
        fields = {name: np.stack([test[name] for test in tests], axis=2) for name in tests[0]}
        status = np.maximum(known[rows], factor.status[:, None])[:, :, None]
        status = first_failure(status, flag(fields["df2"] <= 0, Status.TOO_FEW_ROWS))
        effect, tail = fields.pop("effect_size"), f_tail(fields["f"], fields["df1"], fields["df2"])
        return answered(status, **fields, **tail, effect_size=effect)

    fields = blockwise(work, len(strata), root.shape[1] * model.error.p**2)
    return _frame(
        "MANOVA", strata, model, ss_type, "test", [test.__name__ for test in TESTS], fields
    )


def repeated_measures(
    state: State,
    formula: str | None,
    ss_type: SsType,
    contrast: Contrast | None,
    within: Selection | None,
) -> pl.DataFrame:
    # Checked here, where the error can still name a column and not a contrast.
    require_stratum("repeated-measures tests", raw := Strata.of(state, within), raw.finite)
    if not raw.keys.width:
        # One matrix then takes the contrasts, in place of every group's.
        pooled = replace(state.moments, scatter=raw.pooled.matrix[0], pooled_only=True)
        state = replace(state, moments=pooled)
    strata = Strata.of(orthonormal(state, contrast), within)
    model = linear_model(strata, formula, ss_type, 0, intercept=True)
    root, df, known = _stacked(model, strata)
    error, k = model.error, model.error.p
    with np.errstate(all="ignore"):
        corrections = {"uncorrected": np.ones(len(strata)), **epsilons(error)}
        epsilon = np.fmin(np.stack(list(corrections.values()), axis=1), 1)[:, None, :]
        left, nu = diagonal(error.matrix).sum(axis=1)[:, None, None], error.dof[:, None, None]
        odds, df = np.square(root).sum(axis=(2, 3))[:, :, None] / left, df[:, :, None]
        whole = np.maximum(
            error.usable(1), flag(left[:, 0, 0] <= error.noise.sum(axis=1), Status.SINGULAR)
        )
        status, f, df1, df2, effect, epsilon = np.broadcast_arrays(
            np.maximum(known, whole[:, None])[:, :, None],
            odds * nu / df,
            epsilon * k * df,
            epsilon * k * nu,
            odds / (1 + odds),
            epsilon,
        )
        fields = answered(
            status,
            epsilon=epsilon,
            f=f,
            df1=df1,
            df2=df2,
            **f_tail(f, df1, df2),
            effect_size=effect,
        )
    return _frame(
        "repeated-measures tests", strata, model, ss_type, "method", list(corrections), fields
    )


def _stacked(model: Model, strata: Strata) -> tuple[Array, Array, Array]:
    """The terms' roots (S, T, r, k), degrees of freedom (S, T) and status (S, T)."""
    if not model.hypotheses:
        raise InputError("The formula has no term to test.")
    _, roots, dfs, statuses = zip(*model.hypotheses, strict=True)
    most = max(root.shape[1] for root in roots)
    padded = [np.pad(root, ((0, 0), (0, most - root.shape[1]), (0, 0))) for root in roots]
    root, df, status = (np.stack(field, axis=1) for field in (padded, dfs, statuses))
    return root, df, np.maximum(status, strata.finite[:, None])


def _frame(
    what: str,
    strata: Strata,
    model: Model,
    ss_type: int,
    kind: str,
    kinds: list[str],
    fields: dict[str, Array],
) -> pl.DataFrame:
    """From fields (S, terms, kinds)."""
    require_stratum(what, strata, fields["status"])
    size, terms = len(strata), [hypothesis.name for hypothesis in model.hypotheses]
    labels: dict[str, Field] = {
        "term": text([term for term in terms for _ in kinds]),
        kind: text(kinds * len(terms)),
        "ss_type": np.full(size, int(ss_type)),
        "n": strata.n,
    }
    each = len(terms) * len(kinds)
    flat = {name: values.reshape(size, each) for name, values in fields.items()}
    return long_frame(strata.keys, labels | flat, groups=size, each=each)
