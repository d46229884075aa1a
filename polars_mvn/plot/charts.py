"""`fit.plot`."""

from dataclasses import dataclass
from typing import Any, Literal

import altair as alt
import polars as pl

from polars_mvn.analyses import components, differences, estimates
from polars_mvn.analyses.differences import Ratios
from polars_mvn.analyses.labelled import labelled
from polars_mvn.analyses.pairs import PairCovariance
from polars_mvn.errors import InputError, check_choice, check_probability
from polars_mvn.formulas.outliers import RowKind
from polars_mvn.plot import points
from polars_mvn.sources.opening import Data, open_source
from polars_mvn.state.covariance_set import Covariance, CovarianceSet
from polars_mvn.state.frames import result_frame, stored_name
from polars_mvn.state.keys import Group
from polars_mvn.state.selection import Selection
from polars_mvn.state.state import State

# A plain, layered or faceted Altair chart.
type Chart = Any
ALARM, QUIET, RULE = "#d62728", "#4c78a8", "#777777"
FREE = alt.Scale(zero=False)


@dataclass(frozen=True)
class Plots:
    """Each method gives an Altair chart, to show, restyle or `save`."""

    _state: State

    def correlation(self, *, covariance: Covariance = "separate") -> Chart:
        """A heat map of each group's correlations, or of the pooled ones."""
        state = self._state
        keys, p = CovarianceSet.of("correlation", state, covariance).keys, len(state.columns)
        points.require_few(max(keys.height, 1) * p * p)
        values = estimates.corr(state) if covariance == "separate" else estimates.pooled_corr(state)
        data = labelled(
            pl.DataFrame({"group": points.group_names(keys)}), state.columns, values, long=True
        )
        order, step = list(state.columns), max(6, min(40, 400 // p))
        cells = alt.Chart(data).encode(
            alt.X("variable_b:N", sort=order, title=None),
            alt.Y("variable_a:N", sort=order, title=None),
        )
        colour = alt.Color(
            "estimate:Q",
            scale=alt.Scale(scheme="redblue", domain=[-1, 1], reverse=True),
            title="correlation",
        )
        chart: Chart = cells.mark_rect().encode(
            colour, tooltip=["variable_a:N", "variable_b:N", "estimate:Q"]
        )
        if step >= 30:
            ink = (
                alt.when("abs(datum.estimate) > 0.6")
                .then(alt.value("white"))
                .otherwise(alt.value("black"))
            )
            chart += cells.mark_text().encode(alt.Text("estimate:Q", format=".2f"), color=ink)
        chart = chart.properties(width=alt.Step(step), height=alt.Step(step))
        return (
            chart.facet(alt.Facet("group:N", sort=None, title=_title(keys)), columns=3)
            if keys.width
            else chart
        )

    def ellipses(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        level: float = 0.95,
        kind: Literal["data", "confidence"] = "data",
    ) -> Chart:
        """For each group, the ellipse that holds `level` of its "data", or the "confidence" region
        of its mean. The columns default to the first two.
        """
        check_probability("level", level)
        check_choice("kind", kind, ("data", "confidence"))
        self._state.require_scatter("ellipses")
        spare = (name for name in self._state.columns if name not in (x, y))
        x, y = (next(spare, None) if name is None else name for name in (x, y))
        if x is None or y is None or x == y:
            raise InputError("An ellipse needs two different columns.")
        data = points.ellipses(self._state.select([x, y]), level, of_mean=kind == "confidence")
        base = alt.Chart(data, title=f"{100 * level:g}% {kind} ellipses").encode(
            _by_group(self._state.keys)
        )
        outlines = base.mark_line().encode(
            alt.X("x:Q", scale=FREE, title=x), alt.Y("y:Q", scale=FREE, title=y), order="step:Q"
        )
        centres = (
            base.transform_filter("datum.step == 0")
            .mark_point(filled=True, opacity=1)
            .encode(x="mean_x:Q", y="mean_y:Q")
        )
        return outlines + centres

    def differences(
        self,
        reference: Group,
        *,
        relative: bool = False,
        covariance: PairCovariance = "separate",
        level: float = 0.95,
        covariates: Selection | None = None,
        ratios: Ratios | None = None,
        within: Selection | None = None,
    ) -> Chart:
        """`Fit.differences` with intervals, a panel for each variable; lifts if `relative`."""
        points.require_few(len(self._state) * len(self._state.columns))
        found = differences.differences(
            self._state, reference, covariance, level, "none", within, covariates, ratios
        )
        names = ("lift", "lift_lower", "lift_upper") if relative else ("estimate", "lower", "upper")
        variable, middle, lower, upper, group = (
            found[stored_name(name, found.columns) or name]
            for name in ("variable", *names, "group_a")
        )
        keys = found[:, : found.get_column_index(group.name)]
        keys = result_frame(
            keys,
            dict(group.struct.unnest().to_dict()) if group.dtype == pl.Struct else {"group": group},
        )
        data = pl.DataFrame(
            {
                "group": points.group_names(keys),
                "variable": variable,
                "middle": middle,
                "lower": lower,
                "upper": upper,
            }
        )
        axis = alt.Axis(format="%" if relative else alt.Undefined, tickCount=5)
        base = alt.Chart(data).encode(alt.Y("group:N", sort=None, title=None))
        layers = (
            alt.Chart(data).mark_rule(color=RULE, strokeDash=[3, 3]).encode(x=alt.datum(0))
            + base.mark_rule(color=QUIET, size=2).encode(
                alt.X("lower:Q", title=names[0], axis=axis), x2="upper:Q"
            )
            + base.mark_point(color=QUIET, filled=True, opacity=1).encode(
                x="middle:Q", tooltip=["middle:Q", "lower:Q", "upper:Q"]
            )
        )
        panels = layers.properties(width=220).facet(
            alt.Facet(
                "variable:N", sort=variable.unique(maintain_order=True).to_list(), title=None
            ),
            columns=3,
        )
        title = f"Against {reference!r}, with {100 * level:g}% intervals"
        return panels.resolve_scale(x="shared" if relative else "independent").properties(
            title=title
        )

    def scree(
        self,
        *,
        on: Literal["cov", "corr"] = "cov",
        n_components: int | None = None,
        covariance: Covariance = "separate",
    ) -> Chart:
        """The share of variance in each principal component of `Fit.pca`."""
        keys, each = (
            CovarianceSet.of("scree", self._state, covariance).keys,
            n_components or len(self._state.columns),
        )
        points.require_few(max(keys.height, 1) * each)
        found = components.pca(self._state, on, n_components, covariance, None)
        data = pl.DataFrame(
            {"group": [name for name in points.group_names(keys) for _ in range(each)]}
            | {
                name: found[stored_name(name, found.columns) or name]
                for name in ("component", "share")
            }
        )
        return (
            alt.Chart(data)
            .mark_line(point=True)
            .encode(
                alt.X("component:Q", scale=FREE, axis=alt.Axis(tickMinStep=1, format="d")),
                alt.Y("share:Q", title="share of variance", axis=alt.Axis(format="%")),
                _by_group(keys),
            )
        )

    def control_chart(
        self,
        source: Data,
        *,
        rows: RowKind,
        alpha: float = 0.0027,
        x: str | None = None,
        covariance: Covariance = "separate",
    ) -> Chart:
        """The T² chart of `source`, in row order or along its column `x`, from one pass.

        Past 1,000 rows each point is the highest of a run, so no alarm is lost. If the groups'
        limits differ, each distance is shown as a multiple of its own.
        """
        data, limit = points.control_points(
            self._state, open_source(source), x, alpha, rows, covariance
        )
        kind = (
            "T" if data["x"].dtype.is_temporal() else "Q" if data["x"].dtype.is_numeric() else "O"
        )
        scale = alt.Scale(zero=False, nice=False) if kind == "Q" else alt.Undefined
        title = f"{data['alarms'].sum():,} alarms at α = {alpha:g}"
        base = alt.Chart(_drawable(data, "value"), title=title).encode(
            alt.X(f"x:{kind}", title=x or "row", scale=scale),
            alt.Y("value:Q", title="T²" if limit else "T² over its limit"),
        )
        colour = alt.when("datum.alarms > 0").then(alt.value(ALARM)).otherwise(alt.value(QUIET))
        marks = base.mark_circle(size=16, opacity=0.9).encode(
            color=colour, tooltip=["row:Q", "value:Q", "alarms:Q"]
        )
        rule = (
            alt.Chart(pl.DataFrame({"value": [limit or 1.0]}))
            .mark_rule(color=ALARM, strokeDash=[4, 3])
            .encode(y="value:Q")
        )
        return (marks + rule).properties(width=640, height=240)

    def qq(self, source: Data, *, covariance: Covariance = "separate") -> Chart:
        """The squared distances of `source`'s rows against χ² quantiles, from one pass.

        Normal groups that are large beside p follow the line, and heavy tails bend above it.
        """
        data = points.quantile_points(self._state, open_source(source), covariance)
        base = alt.Chart(_drawable(data, "observed")).encode(
            alt.X("expected:Q", title=f"χ²({len(self._state.columns)}) quantile")
        )
        marks = base.mark_circle(size=18, color=QUIET).encode(
            alt.Y("observed:Q", title="squared distance")
        )
        return (
            base.mark_line(color=RULE, size=1).encode(alt.Y("expected:Q", title="squared distance"))
            + marks
        )


def _title(keys: pl.DataFrame) -> str:
    return ", ".join(keys.columns)


def _by_group(keys: pl.DataFrame) -> alt.Color:
    return alt.Color(
        "group:N", sort=None, legend=alt.Legend(title=_title(keys)) if keys.width else None
    )


def _drawable(data: pl.DataFrame, name: str) -> pl.DataFrame:
    """An infinite distance is drawn at the top of the finite ones."""
    return data.with_columns(
        pl.col(name).clip(upper_bound=pl.col(name).filter(pl.col(name).is_finite()).max())
    )
