"""How one row's squared distance from a mean of n rows is distributed, by an S on ν degrees.

A new row is independent of both, and its distance follows a scaled F. A fitted row pulls both
towards itself, and its distance follows a scaled beta.
"""

from typing import Literal

import numpy as np

from polars_mvn.arrays import Array, Floats
from polars_mvn.core.status import Codes, Status, flag
from polars_mvn.core.tails import f_critical, f_tail
from polars_mvn.formulas.hotelling import t2_critical, t2_to_f

type RowKind = Literal["new", "fitted"]


def outlier_p_value(d2: Floats, p: int, n: Array, nu: Array, rows: RowKind) -> Floats:
    if rows == "new":
        return f_tail(t2_to_f(d2 * n / (n + 1), p, nu), p, nu - p + 1)["p_value"]
    share = d2 * n / ((n - 1.0) * nu)
    return f_tail(share / np.maximum(1 - share, 0) * (nu - p) / p, p, nu - p)["p_value"]


def control_limit(alpha: float, p: int, n: Array, nu: Array, rows: RowKind) -> Floats:
    """The distance whose `outlier_p_value` is `alpha`."""
    if rows == "new":
        limit = t2_critical(alpha, p, nu) * (n + 1) / n
    else:
        odds = f_critical(alpha, p, nu - p) * p / (nu - p)
        limit = (n - 1.0) * nu / n / (1 + 1 / odds)
    return np.asarray(limit)


def has_distribution(p: int, n: Array, nu: Array, rows: RowKind) -> Codes:
    spare = rows == "fitted"
    return flag((n < 1 + spare) | (nu < p + spare), Status.TOO_FEW_ROWS)
