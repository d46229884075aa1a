"""Expressions that score each row against a group."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from polars_mvn.analyses.answers import require_group
from polars_mvn.analyses.classes import Classes
from polars_mvn.analyses.laws import Laws
from polars_mvn.analyses.units import Covariance
from polars_mvn.core import outliers
from polars_mvn.core.arrays import Array, blockwise, diagonal
from polars_mvn.core.likelihood import normal_log_likelihood
from polars_mvn.core.outliers import RowKind
from polars_mvn.core.spread import Shrinkage
from polars_mvn.core.status import answered
from polars_mvn.errors import InputError, check_choice, check_probability
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.lookup import Lookup
from polars_mvn.scan.projection import Projection
from polars_mvn.scan.rows import row_expression
from polars_mvn.state.frames import floats, result_frame, struct_of
from polars_mvn.state.keys import Group
from polars_mvn.state.state import State

NEAREST = "nearest"


def mahalanobis_squared(
    state: State, to: Group, covariance: Covariance, shrinkage: Shrinkage
) -> pl.Expr:
    laws = _laws("distances", state, to, covariance, shrinkage)
    return _scores(
        "mahalanobis_squared", laws, to, lambda batch, ids: floats(laws.distances(batch, ids))
    )


def log_density(
    state: State, to: Group, covariance: Covariance, shrinkage: Shrinkage, ddof: int
) -> pl.Expr:
    laws = _laws("densities", state, to, covariance, shrinkage, ddof)

    def compute(batch: Batch, ids: Array) -> pl.Series:
        return floats(
            normal_log_likelihood(1, laws.p, _of(laws.log_det, ids), laws.distances(batch, ids))
        )

    return _scores("log_density", laws, to, compute)


def outlier_p_value(state: State, rows: RowKind, to: Group, covariance: Covariance) -> pl.Expr:
    if rows == "fitted" and to is not None:
        raise InputError(
            "A fitted row's law holds in its own group only, so rows='fitted' takes no to=."
        )
    laws = _with_law(_laws("outlier p-values", state, to, covariance), rows)

    def compute(batch: Batch, ids: Array) -> pl.Series:
        n, dof = _of(laws.state.moments.n, ids), _of(laws.dof, ids)
        return floats(outliers.outlier_p_value(laws.distances(batch, ids), laws.p, n, dof, rows))

    return _scores("outlier_p_value", laws, to, compute)


def control_limit(
    state: State, alpha: float, rows: RowKind, covariance: Covariance
) -> pl.DataFrame:
    check_probability("alpha", alpha)
    laws, n = _with_law(Laws.of("control limits", state, covariance), rows), state.moments.n
    with np.errstate(all="ignore"):
        limit = outliers.control_limit(alpha, laws.p, n, laws.dof, rows)
    return result_frame(state.keys, {"n": n, "method": rows, **answered(laws.status, upper=limit)})


def contributions(state: State, to: Group, covariance: Covariance, shrinkage: Shrinkage) -> pl.Expr:
    laws = _laws("contributions", state, to, covariance, shrinkage)

    def standardised(rows: slice) -> dict[str, Array]:
        # Row j of the precision, so scaled, gives x_j's residual on the rest over its deviation.
        precision = laws.factor.take(rows).inverse()
        return {"matrix": precision / np.sqrt(diagonal(precision))[:, :, None]}

    matrices = blockwise(standardised, len(laws.factor.status), laws.p**2)["matrix"]
    residuals = Projection(laws.state.moments, matrices, summed=False)

    def compute(batch: Batch, ids: Array) -> pl.Series:
        return struct_of(state.columns, residuals.squares(batch, ids), ids < 0)

    return _scores(
        "contributions", laws, to, compute, pl.Struct(dict.fromkeys(state.columns, pl.Float64))
    )


def _laws(
    what: str,
    state: State,
    to: Group,
    covariance: Covariance,
    shrinkage: Shrinkage = None,
    ddof: int = 1,
) -> Laws:
    return Laws.of(what, state, covariance, shrinkage, ddof, None if _is_nearest(to) else to)


def _is_nearest(to: Group) -> bool:
    return isinstance(to, str) and to == NEAREST


def _with_law(laws: Laws, rows: RowKind) -> Laws:
    check_choice("rows", rows, RowKind)
    status = np.maximum(laws.status, outliers.has_law(laws.p, laws.state.moments.n, laws.dof, rows))
    require_group(f"the law of {rows} rows", laws.state, status)
    return replace(laws, status=status)


def _of(values: Array, ids: Array) -> Array:
    """Each row's entry of `values` (G,), in a form that broadcasts."""
    return values if len(values) == 1 else values.take(ids)


def _scores(
    name: str,
    laws: Laws,
    to: Group,
    compute: Callable[[Batch, Array], pl.Series],
    dtype: pl.DataType | None = None,
) -> pl.Expr:
    """`compute` gets the id of the group that each row is scored against, or −1 for none."""
    keys = laws.state.keys if to is None else pl.DataFrame()
    choose = Classes.by_distance(laws).best if _is_nearest(to) else Lookup(keys).ids
    return row_expression(
        name,
        dtype or pl.Float64(),
        laws.state.columns,
        keys.columns,
        lambda batch: compute(batch, laws.answering(batch, choose(batch))),
    )
