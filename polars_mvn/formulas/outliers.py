"""The distribution of a row's squared distance when the mean and covariance are estimated.

A new row is independent of both, and its distance follows a scaled F. A fitted row pulls both
towards itself, and its distance follows a scaled beta. Where ν is None, S is taken for the true
covariance, which is all that can be done for an estimate that is not near Wishart.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
lazy from scipy import special

from polars_mvn.arrays import Array, Floats, diagonal
from polars_mvn.core.linalg import Factor
from polars_mvn.core.result import Result
from polars_mvn.core.status import Codes, Status, flag
from polars_mvn.core.tails import Tail, chi2_tail, f_critical, f_tail
from polars_mvn.formulas.hotelling import t2_critical, t2_to_f

type RowKind = Literal["new", "fitted"]
# The share of its spare degrees of freedom that a robust covariance is worth. By simulation, it
# gives new rows about their nominal alarm rates.
ROBUST_EFFICIENCY = 0.7


@dataclass(frozen=True, kw_only=True)
class ControlLimit(Result):
    upper: Floats


def wishart_dof(estimator: str, dof: Array, p: int) -> Array | None:
    """ν, for a covariance on `dof` degrees. A robust one is treated as a smaller sample's."""
    if estimator == "mcd":
        return np.asarray(p + ROBUST_EFFICIENCY * (dof - 1 - p))
    return dof if estimator == "sample" else None


def t2_tail(t2: Floats, p: int, nu: Array | None) -> Tail:
    return chi2_tail(t2, p) if nu is None else f_tail(t2_to_f(t2, p, nu), p, nu - p + 1)


def t2_limit(alpha: float, p: int, nu: Array | None) -> Floats:
    """The value whose `t2_tail` is `alpha`."""
    return np.asarray(special.chdtri(p, alpha)) if nu is None else t2_critical(alpha, p, nu)


def outlier_p_value(d2: Floats, p: int, n: Array, nu: Array, rows: RowKind) -> Floats:
    if rows == "new":
        return t2_tail(d2 * n / (n + 1), p, nu)["p_value"]
    return f_tail(_odds(d2, n, nu) * (nu - p) / p, p, nu - p)["p_value"]


def control_limit(alpha: float, p: int, n: Array, nu: Array, rows: RowKind) -> Floats:
    """The distance whose `outlier_p_value` is `alpha`."""
    if rows == "new":
        limit = t2_limit(alpha, p, nu) * (n + 1) / n
    else:
        odds = f_critical(alpha, p, nu - p) * p / (nu - p)
        limit = (n - 1.0) * nu / n / (1 + 1 / odds)
    return np.asarray(limit)


def has_distribution(p: int, n: Array, nu: Array, rows: RowKind) -> Codes:
    spare = rows == "fitted"
    return flag((n < 1 + spare) | (nu < p + spare), Status.TOO_FEW_ROWS)


def left_out_distance(d2: Floats, n: Array, nu: Array) -> Floats:
    """A fitted row's squared distance from the fit of the others, for any distribution of rows."""
    return np.asarray(_odds(d2, n, nu) * (nu - 1) * n / (n - 1))


def residual_map(factor: Factor) -> Floats:
    """(G, p, p). Row j turns a deviation into x_j's standardised residual given the others.

    Its square is column j's contribution: how much the squared distance would fall without it.
    """
    precision = factor.inverse()
    return precision / np.sqrt(diagonal(precision))[:, :, None]


def _odds(d2: Floats, n: Array, nu: Array) -> Floats:
    """A fitted row's part of the scatter in its own direction, over the other rows' part."""
    share = d2 * n / ((n - 1.0) * nu)
    return np.asarray(share / np.maximum(1 - share, 0))
