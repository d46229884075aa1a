"""Hotelling's tests between groups."""

from collections.abc import Callable

import polars as pl

from polars_mvn.analyses.arguments import covariates_first
from polars_mvn.analyses.pairs import PairCovariance, Pairs
from polars_mvn.arrays import Array
from polars_mvn.formulas import hotelling
from polars_mvn.formulas.multiplicity import Adjust, adjusted, check_adjust
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.frames import result_frame
from polars_mvn.state.selection import Selection
from polars_mvn.state.state import State
from polars_mvn.state.strata import Strata


def compare(
    state: State,
    choose: Callable[[Strata], Pairs],
    covariance: PairCovariance,
    adjust: Adjust | None,
    within: Selection | None,
    covariates: Selection | None,
) -> pl.DataFrame:
    """A row for each chosen pair; with `p_adjusted` unless `adjust` is None."""
    if adjust is not None:
        check_adjust(adjust)
    state, q = covariates_first(state, covariates)
    pairs = choose(strata := Strata.of(state, within))
    pairs.check(covariance)
    pooled = strata.pooled_factor if covariance == "pooled_all" else None

    def work(rows: slice) -> dict[str, Array]:
        if pooled is None:
            return hotelling.two_sample(
                *pairs.sides(rows), pooled=covariance == "pooled", covariates=q
            )
        at = pairs.stratum[rows if len(strata) > 1 else slice(1)]
        return hotelling.pooled_two_sample(
            *pairs.sides(rows), pooled.take(at), strata.pooled.dof[at], q
        )

    fields = blockwise(work, len(pairs), 2 * state.moments.width)
    status = fields.pop("status")
    pairs.require("Hotelling's T²", status, whole_stratum=pooled is not None)
    if adjust is not None:
        d2 = fields.pop("d2")
        fields |= {"p_adjusted": adjusted(fields["p_value"], pairs.stratum, adjust), "d2": d2}
    return result_frame(
        pairs.keys, {**pairs.counts, "method": covariance, **fields, "status": status}
    )
