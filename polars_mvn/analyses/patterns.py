"""What follows from an EM fit: its patterns, Little's test, and imputation."""

import numpy as np
import polars as pl

from polars_mvn.arrays import Floats
from polars_mvn.core.linalg import factorise
from polars_mvn.core.status import Status, answered, first_failure, flag
from polars_mvn.core.tails import chi2_tail
from polars_mvn.errors import InputError
from polars_mvn.estimators.em import Completed
from polars_mvn.formulas.em import completion
from polars_mvn.runtime.blocks import BLOCK_VALUES
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.deviations import deviations
from polars_mvn.scan.lookup import Lookup
from polars_mvn.scan.patterns import observed_in, pattern_bits
from polars_mvn.scoring.expression import row_expression
from polars_mvn.state.frames import floats, result_frame, text
from polars_mvn.state.keys import frame_of, index, rows_of


def covariance(fit: Completed) -> Floats:
    """The MLE (G, p, p); NaN for a group that has none."""
    moments = fit.state.moments
    return answered(fit.status, cov=moments.scatter / np.maximum(moments.n, 1)[:, None, None])[
        "cov"
    ]


def patterns(fit: Completed) -> pl.DataFrame:
    cells, state = fit.cells, fit.state
    order = np.lexsort((-cells.n, cells.group))
    rows, columns = np.nonzero(~cells.observed[order])
    lists = (
        pl.DataFrame({"row": rows, "name": text(state.columns).gather(columns)})
        .group_by("row")
        .agg("name")
    )
    missing = pl.DataFrame({"row": np.arange(len(order))}).join(
        lists, "row", "left", maintain_order="left"
    )
    n, group = cells.n[order], cells.group[order]
    fields = {"missing": missing["name"].fill_null([]), "n": n, "share": n / state.moments.n[group]}
    return result_frame(rows_of(state.keys, group), fields)  # type: ignore[arg-type]


def little(fit: Completed) -> pl.DataFrame:
    cells, state = fit.cells, fit.state
    df = np.bincount(cells.group, cells.observed.sum(axis=1), len(state)) - len(state.columns)
    status = first_failure(fit.status, flag(df <= 0, Status.NOT_IDENTIFIED))
    if status.all():
        raise InputError(
            "Little's test compares patterns of missing values, and no group with estimates has "
            "two."
        )
    fields = answered(status, chi2=fit.little, df1=df, **chi2_tail(fit.little, df))
    return result_frame(state.keys, {"n": state.moments.n, "method": "little", **fields})


def impute(fit: Completed) -> pl.Expr:
    state, p = fit.state, len(fit.state.columns)
    moments, lookup, precision = (
        state.moments,
        Lookup(state.keys),
        factorise(covariance(fit)).inverse(),
    )
    answering = np.append(fit.status == Status.OK, False)

    def compute(batch: Batch) -> pl.Series:
        values = np.ascontiguousarray(batch.matrix().T)
        if batch.incomplete is not None:
            words, ids = pattern_bits(batch), lookup.ids(batch)
            hidden = ~observed_in(words.T, p).T
            values[hidden] = np.nan
            wanted = np.flatnonzero(batch.incomplete & answering[ids])
            cells, cell = index(pl.DataFrame([ids[wanted], *words[:, wanted]]), len(wanted))
            groups, observed = cells.to_series().to_numpy(), observed_in(cells[:, 1:].to_numpy(), p)
            # A batch can have as many patterns as rows, so their matrices come a block at a time.
            step = max(1, 4 * BLOCK_VALUES // p**2)
            for start in range(0, len(groups), step):
                group, seen = groups[start : start + step], observed[start : start + step]
                fill, local = completion(precision[group], seen)[0], np.full(len(batch), -1)
                local[wanted] = np.where(cell < start + step, cell - start, -1)
                for at, rows, d in deviations(
                    batch, local, moments.mean[group], moments.residual[group]
                ):
                    expected = (
                        np.where(seen[at, None], d, 0) @ fill[at].swapaxes(1, 2)
                        + moments.mean[group[at], None]
                    )
                    values[:, rows] = np.where(
                        hidden[:, rows], expected.reshape(-1, p).T, values[:, rows]
                    )
        return frame_of(state.columns, map(floats, values)).to_struct()

    return row_expression(
        "imputed",
        pl.Struct(dict.fromkeys(state.columns, pl.Float64)),
        state.columns,
        state.keys.columns,
        compute,
    )
