"""What follows from an EM fit's details: its estimates, its patterns, and Little's test."""

import numpy as np
import polars as pl

from polars_mvn.analyses import estimates
from polars_mvn.core.status import Status, first_failure, flag
from polars_mvn.errors import InputError
from polars_mvn.formulas.em import little_test
from polars_mvn.state.by_name import rows_of
from polars_mvn.state.frames import Field, result_frame, text
from polars_mvn.state.state import State


def mle(state: State) -> pl.DataFrame:
    fields: dict[str, Field] = {
        "n": state.moments.n,
        "mean": estimates.mean(state),
        "cov": estimates.cov(state),
        "log_likelihood": state.details["log_likelihood"],
        "iterations": state.details["iterations"],
        "status": state.moments.status,
    }
    return result_frame(state.keys, fields)


def patterns(state: State) -> pl.DataFrame:
    cells = _cells(state).sort("group", "n", descending=[False, True], maintain_order=True)
    names = pl.lit(text(state.columns).implode()).list.gather(pl.col("missing"))
    group, n = cells["group"].to_numpy(), cells["n"].to_numpy()
    fields: dict[str, Field] = {
        "missing": cells.select(names).to_series(),
        "n": n,
        "share": n / state.moments.n[group],
    }
    return result_frame(rows_of(state.keys, group), fields)


def little(state: State) -> pl.DataFrame:
    cells, p = _cells(state), len(state.columns)
    df = np.bincount(cells["group"], p - cells["missing"].list.len(), len(state)) - p
    status = first_failure(state.moments.status, flag(df <= 0, Status.NOT_IDENTIFIED))
    if status.all():
        raise InputError(
            "Little's test compares patterns of missing values, and no group with estimates has "
            "two."
        )
    test = little_test(state.details["little"].to_numpy(), df, status)
    return result_frame(state.keys, {"n": state.moments.n, "method": "little", **test.columns()})


def _cells(state: State) -> pl.DataFrame:
    """A row for each `group` and pattern, with the positions of its `missing` columns and `n`."""
    listed = state.details.select("patterns").with_row_index("group")
    return listed.explode("patterns", empty_as_null=False, keep_nulls=False).unnest("patterns")
