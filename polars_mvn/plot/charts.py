"""`fit.plot`."""

import altair as alt
import polars as pl

from polars_mvn.formulas.outliers import RowKind
from polars_mvn.plot import points
from polars_mvn.plot.base import ALARM, QUIET, RULE, Chart
from polars_mvn.plot.coefficients import CoefficientPlots
from polars_mvn.plot.differences import DifferencePlots
from polars_mvn.plot.estimates import EstimatePlots
from polars_mvn.plot.scores import ScorePlots
from polars_mvn.sources.opening import Data, open_source
from polars_mvn.state.covariance_set import Covariance


class Plots(EstimatePlots, DifferencePlots, CoefficientPlots, ScorePlots):
    """Each method gives an Altair chart, to show, restyle or `save`."""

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


def _drawable(data: pl.DataFrame, name: str) -> pl.DataFrame:
    """An infinite distance is drawn at the top of the finite ones."""
    return data.with_columns(
        pl.col(name).clip(upper_bound=pl.col(name).filter(pl.col(name).is_finite()).max())
    )
