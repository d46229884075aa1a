"""Which variable moved: each group against a reference, one variable at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_mvn.analyses.arguments import covariates_first
from polars_mvn.analyses.pairs import PairCovariance, Pairs
from polars_mvn.arrays import Array, Floats, diagonal
from polars_mvn.core.moments import Moments
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.status import Status, answered, first_failure, flag, worst_by
from polars_mvn.core.tails import f_tail, t_critical
from polars_mvn.errors import InputTypeError, check_probability
from polars_mvn.formulas.difference import difference
from polars_mvn.formulas.multiplicity import Adjust, adjusted, check_adjust
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.frames import long_frame, text
from polars_mvn.state.keys import Group
from polars_mvn.state.selection import Selection, require_distinct
from polars_mvn.state.state import State
from polars_mvn.state.strata import Strata

type Ratios = Mapping[str, tuple[str, str]]


def differences(
    state: State,
    reference: Group,
    covariance: PairCovariance,
    level: float,
    adjust: Adjust,
    within: Selection | None,
    covariates: Selection | None,
    ratios: Ratios | None,
) -> pl.DataFrame:
    check_probability("level", level)
    check_adjust(adjust)
    finite = np.append(state.moments.usable(0), np.uint8(Status.OK))
    state, q = covariates_first(_with_ratios(state, ratios) if ratios else state, covariates)
    pairs = Pairs.against(strata := Strata.of(state, within), reference)
    pairs.check(covariance)
    broken = np.maximum(finite[pairs.a], finite[pairs.b])
    pooled = strata.pooled if covariance == "pooled_all" else None
    if pooled is not None:
        broken = worst_by(finite[:-1], strata.ids, len(strata))[pairs.stratum]

    def work(rows: slice) -> dict[str, Array]:
        a, b = pairs.sides(rows)
        common = pooled and pooled.take(pairs.stratum[rows])
        fields = _compare(
            a, b, a.own_scatter + b.own_scatter if covariance == "pooled" else common, q, level
        )
        return answered(np.maximum(fields.pop("status"), broken[rows, None]), **fields)

    fields, each = blockwise(work, len(pairs), len(state.columns) ** 2), len(state.columns) - q
    status = fields.pop("status")
    pairs.require("differences", status, whole_stratum=pooled is not None)
    family = np.repeat(pairs.stratum, each)
    fields["p_adjusted"] = adjusted(fields["p_value"].ravel(), family, adjust).reshape(-1, each)
    labels = {"variable": text(state.columns[q:]), **pairs.counts, "method": covariance}
    return long_frame(
        pairs.keys, {**labels, **fields, "status": status}, groups=len(pairs), each=each
    )


def _compare(
    a: Moments, b: Moments, pooled: Scatter | None, q: int, level: float
) -> dict[str, Array]:
    gap = difference(a, b, pooled, q)
    shares = [diagonal(share.matrix) for share in gap.shares]
    variance, estimate = np.sum(shares, axis=0), gap.estimate
    # Welch and Satterthwaite's degrees of freedom; with a single share, that share's own.
    df = 1 / np.sum(
        [(v / variance) ** 2 / s.dof[:, None] for v, s in zip(shares, gap.shares, strict=True)],
        axis=0,
    )
    error, critical = np.sqrt(variance), t_critical(1 - level, df)

    # The delta method for estimate / baseline, which share the reference group's noise.
    own, baseline = pooled or b.own_scatter, b.mean[:, q:]
    baseline_variance = diagonal(own.matrix)[:, q:] / (own.dof * b.n.astype(float))[:, None]
    shared = shares[1] if pooled is None else variance * (a.n / (a.n + b.n))[:, None]
    lift = np.where(baseline != 0, estimate / baseline, np.nan)
    lift_half = (
        critical
        * np.sqrt(variance + 2 * lift * shared + lift**2 * baseline_variance)
        / np.abs(baseline)
    )

    short = (a.n == 0) | (b.n == 0) | np.any([~(share.dof > 0) for share in gap.shares], axis=0)
    whole = first_failure(gap.status, flag(short, Status.TOO_FEW_ROWS))[:, None]
    constant = flag(
        variance <= np.sum([share.noise for share in gap.shares], axis=0), Status.SINGULAR
    )
    status = first_failure(
        whole,
        np.maximum(constant, flag(~np.isfinite(estimate + variance), Status.NON_FINITE)),
    )
    return {
        "estimate": estimate,
        "std_error": error,
        "lower": estimate - critical * error,
        "upper": estimate + critical * error,
        "lift": lift,
        "lift_lower": lift - lift_half,
        "lift_upper": lift + lift_half,
        "statistic": estimate / error,
        "df2": df,
        **f_tail((estimate / error) ** 2, 1, df),
        "status": status,
    }


def _with_ratios(state: State, ratios: Ratios) -> State:
    """Append for each ratio of means the linear variable that has its value and its variance."""
    state.require_scatter("ratios=")
    if not isinstance(ratios, Mapping) or any(
        not isinstance(pair, tuple | list) or len(pair) != 2 for pair in ratios.values()
    ):
        raise InputTypeError(f"ratios must be {{name: (numerator, denominator)}}; got {ratios!r}.")
    columns, moments, p = (*state.columns, *ratios), state.moments, len(state.columns)
    require_distinct(columns, "ratios, with the fitted columns,")
    top, bottom = (state.positions(side) for side in zip(*ratios.values(), strict=True))
    added = np.arange(p, len(columns))

    def work(rows: slice) -> dict[str, Any]:
        part = moments.take(rows)
        base = np.where(part.n[:, None] > 0, part.mean[:, bottom], 1)
        ratio: Floats = part.mean[:, top] / base
        weights = np.tile(np.eye(len(columns), p), (len(part), 1, 1))
        weights[:, added, top] += 1 / base
        weights[:, added, bottom] -= ratio / base
        scatter = part.own_scatter.mapped(weights)
        return {
            "mean": np.hstack([part.mean, ratio]),
            "residual": np.hstack([part.residual, np.zeros_like(ratio)]),
            "noise": scatter.noise,
            "scatter": scatter.matrix,
        }

    return replace(
        state,
        columns=columns,
        moments=replace(
            moments,
            third=None,
            dropped_moments=None,
            **blockwise(work, len(state), len(columns) ** 2),
        ),
    )
