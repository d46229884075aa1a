"""Putting the results for a model's terms together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_mvn.analyses.unequal_covariances import methods, needs_own_covariances
from polars_mvn.arrays import Array, Bools, Floats
from polars_mvn.core.result import Result
from polars_mvn.core.status import Codes, Status
from polars_mvn.formulas.missing_bias import biased
from polars_mvn.state.by_name import rows_of
from polars_mvn.state.frames import Field, result_frame, text
from polars_mvn.state.refusals import require_stratum
from polars_mvn.state.strata import Strata


def stacked(terms: Sequence[Any]) -> Any:
    """Each term's array (S, ...) or tuple of them, as one with arrays (S, terms, ...)."""
    if isinstance(first := terms[0], np.ndarray):
        return np.stack(terms, axis=1)
    fields = [stacked(field) for field in zip(*terms, strict=True)]
    return getattr(type(first), "_make", tuple)(fields)


def missing_bias_status(moved: Floats, variances: Floats, df: Array) -> Codes:
    """(S, terms, 1), whether dropping rows changed a diagonal entry of H too much.

    `moved` (S, terms, k) holds the changes. With one degree of freedom the limit is one standard
    error. It grows as the entry's own standard deviation does, with √df.
    """
    return biased((moved / variances).max(axis=2) / np.sqrt(df))[:, :, None]


def term_frame(
    what: str,
    strata: Strata,
    terms: list[str],
    ss_type: int,
    result: Result,
    separate: Bools,
    **kinds: Sequence[str],
) -> pl.DataFrame:
    """A row for each stratum, term and kind of test. The one keyword names and lists the kinds.

    The covariance that was used goes in `method`, or in `covariance` if the kinds take that name.
    """
    what += needs_own_covariances(separate, result.status)
    if ss_type == 3 and (result.status == Status.NOT_IDENTIFIED).any():
        what += " of type 3 (ss_type=2 allows empty cells)"
    require_stratum(what, strata, result.status)
    ((kind, names),) = kinds.items()
    stratum, term, position = np.indices(result.status.shape, np.uint32).reshape(3, -1)
    fields: dict[str, Field] = {
        "term": text(terms)[term],
        kind: text(names)[position],
        "covariance" if kind == "method" else "method": methods(separate),
        "ss_type": np.full(len(term), int(ss_type)),
        "n": strata.n[stratum],
    }
    for name, values in result.columns().items():
        fields[name] = np.broadcast_to(values, result.status.shape).ravel()
    return result_frame(rows_of(strata.keys, stratum), fields)
