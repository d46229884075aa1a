"""Control charts: of single rows, of their moving average, and of subgroups."""

from functools import partial

import numpy as np
import polars as pl

from polars_mvn.analyses.subgroups import AnyFit, Subgroups
from polars_mvn.core.status import STATUS_NAMES
from polars_mvn.errors import InputError, listing
from polars_mvn.estimators.control_limits import (
    LimitMethod,
    Limits,
    MewmaMethod,
    mewma_limits,
    row_limits,
)
from polars_mvn.formulas.outliers import RowKind
from polars_mvn.plot.base import MAX_PANELS, Chart, Plotter, group_names, headings, key_names
from polars_mvn.plot.downsampling import PeakBuckets
from polars_mvn.plot.panels import Panels
from polars_mvn.plot.peaks import Peaks
from polars_mvn.scan.second_pass import scan_for
from polars_mvn.sources.opening import Data, open_source
from polars_mvn.state.by_name import rows_of, subset
from polars_mvn.state.covariance_set import Covariance
from polars_mvn.state.keys import index
from polars_mvn.state.selection import Selection, choose_names

LIMITS = {
    "new": "exact limits for new rows",
    "fitted": "exact limits for fitted rows",
    "f": "approximate F limits",
    "chi2": "χ² limits",
    "empirical": "empirical limits",
}


class RowCharts(Plotter):
    def control_chart(
        self,
        source: Data,
        *,
        rows: RowKind,
        alpha: float = 0.0027,
        x: str | None = None,
        covariance: Covariance = "separate",
        method: LimitMethod = "auto",
        baseline: Data | None = None,
    ) -> Chart:
        """The T² chart of `source`, in row order or along its column `x`, from one pass.

        The limits are those of `control_limit`, whose `source` is here the `baseline`. Each of up
        to 12 groups has a panel, which states its alarm rate; more groups share one. Past 1,000
        rows each point is the highest of a run, and is red if chance does not explain its alarms.
        A tooltip names the column that contributes most.
        """
        limits = row_limits(self._state, alpha, rows, covariance, method, baseline, "baseline")
        return _row_chart(limits, source, x, 1, f"T² chart, with {LIMITS[limits.method]}")

    def mewma(
        self,
        source: Data,
        *,
        run_length: float = 370,
        smoothing: float = 0.1,
        x: str | None = None,
        covariance: Covariance = "separate",
        method: MewmaMethod = "estimated",
    ) -> Chart:
        """`Fit.mewma` of `source` against `mewma_limit`, drawn as `control_chart` is.

        The average runs in row order, whatever `x` is, and in bounded memory.
        """
        limits = mewma_limits(self._state, run_length, smoothing, covariance, method)
        title = f"MEWMA chart, with smoothing {smoothing:g} and a run length of {run_length:,g}"
        return _row_chart(limits, source, x, float(smoothing), title)


class SubgroupChart(Plotter):
    def subgroup_t2(
        self,
        alpha: float = 0.0027,
        *,
        reference: AnyFit | None = None,
        within: Selection | None = None,
    ) -> Chart:
        """`Fit.subgroup_t2` in the order of the keys, with a panel for each value of `within`."""
        state = self._state
        found = Subgroups.of(state, alpha, reference, within)
        test, scored = found.test, np.flatnonzero(found.test.status == 0)
        strata, ids = index(subset(state.keys, found.within), len(state))
        if together := len(np.unique(ids[scored])) > MAX_PANELS:
            strata, ids = pl.DataFrame(), np.zeros_like(ids)
        shown = [name for name in state.keys.columns if name not in found.within]
        along = subset(state.keys, state.keys.columns if together or not shown else shown)

        def describe(peaks: pl.DataFrame) -> pl.DataFrame:
            groups = peaks["group"].to_numpy()
            keys = rows_of(along, groups)
            plain = keys.width == 1 and not keys.to_series().has_nulls()
            labels = group_names(keys) * (1 if keys.width else len(groups))
            return peaks.with_columns(
                x=keys.to_series().alias("x") if plain else pl.Series(labels),
                variable=found.leading()[groups],
                p_value=test.p_value[groups],
            )

        points = {
            "panel": ids,
            "group": np.arange(len(state)),
            "value": test.t2,
            "upper": test.upper,
        }
        runs = PeakBuckets(int(ids.max()) + 1)
        runs.add(pl.DataFrame(points)[scored], describe)
        reasons = listing(STATUS_NAMES[code] for code in np.unique(test.status) if code)
        note = f"Not scored: {len(state) - len(scored):,} of {len(state):,} subgroups ({reasons})."
        phase = "I" if reference is None else "II"
        panels = Panels(
            f"Subgroup T² chart, phase {phase}", key_names(along), "subgroup", alpha, joined=True
        )
        names = headings(strata, np.unique(ids[scored]))
        return panels.draw(runs.finish(), names, [note] if reasons else [])


def _row_chart(limits: Limits, source: Data, x: str | None, smoothing: float, title: str) -> Chart:
    state, opened = limits.normal.state, open_source(source)
    along = choose_names(opened.schema, x, "x")
    if x is not None and len(along) != 1:
        raise InputError(f"x must be one column; got [{listing(along)}].")
    x = next(iter(along), None)
    scan = scan_for(state, opened, *along)
    runs, together, coverage = scan.run(partial(Peaks, limits, smoothing, x))
    coverage.require_any()
    groups = runs["group"].to_numpy()
    if limits.p_value:
        with np.errstate(all="ignore"):
            runs = runs.with_columns(p_value=limits.p_value(runs["value"].to_numpy(), groups))
    if x is None:
        runs = runs.with_columns(x="row").drop("row")
    if together:
        runs = runs.with_columns(label=pl.Series(group_names(state.keys[groups])))
    names = {0: "All groups"} if together else headings(state.keys, np.unique(groups))
    panels = Panels(
        title,
        x or "row",
        "row",
        limits.alpha,
        independent=smoothing == 1,
        joined=smoothing < 1 and not together,
    )
    return panels.draw(runs, names, coverage.notes())
