"""Filling missing values with their conditional means."""

import numpy as np
import polars as pl

from polars_mvn.core.status import Status
from polars_mvn.formulas.em import completion
from polars_mvn.runtime.blocks import BLOCK_VALUES
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.deviations import deviations
from polars_mvn.scan.lookup import Lookup
from polars_mvn.scan.patterns import observed_in, pattern_bits
from polars_mvn.scoring.expression import row_expression
from polars_mvn.scoring.normal import Normal
from polars_mvn.state.frames import floats
from polars_mvn.state.keys import frame_of, index
from polars_mvn.state.state import State


def impute(state: State) -> pl.Expr:
    normal, lookup = Normal.of("imputed values", state, "separate"), Lookup(state.keys)
    moments, p, precision = state.moments, normal.p, normal.factor.inverse()
    answering = np.append(normal.status == Status.OK, False)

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
