from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import vl_convert

import polars_mvn as mvn
from polars_mvn.plot.panels import BY_CHANCE, FEW, MANY, UNUSUAL
from tests.support import close, sample


def panels(chart):
    """Each panel's heading and points."""
    spec = chart.to_dict()

    def points(panel):
        marks = next(layer for layer in panel["layer"] if "tooltip" in layer.get("encoding", {}))
        data = marks.get("data") or panel.get("data") or spec["data"]
        return pl.DataFrame(spec["datasets"][data["name"]])

    return [(panel["title"]["text"], points(panel)) for panel in spec.get("concat", [spec])]


@pytest.fixture(scope="module")
def long():
    rows = sample(0, [200_000, 30], 3).with_columns(t=pl.row_index() * 2)
    return rows, rows.mvn.fit(["x", "y", "z"], group_by="g")


def test_each_group_has_a_bounded_panel_that_keeps_every_alarm(long, batch_rows):
    batch_rows(1 << 14)
    rows, fit = long
    found = panels(fit.plot.control_chart(rows.lazy(), rows="fitted", alpha=0.01, x="t"))
    rows = rows.with_columns(fit.outlier_p_value(rows="fitted"))
    assert [len(points) for _, points in found] == [782, 30]
    for g, (heading, points) in enumerate(found):
        p, t = rows.filter(g=g)["outlier_p_value", "t"]
        assert (points["alarms"].sum(), points["count"].sum()) == ((p < 0.01).sum(), len(p))
        assert t[p.arg_min()] in points["x"].cast(int)
        assert f"{100 * (p < 0.01).mean():.3g}%, where 1% is expected" in heading


def test_in_a_long_chart_only_what_chance_does_not_explain_is_red(long):
    rows, fit = long
    spike, late = pl.col("t") == 1000, pl.col("t") > 360_000
    rows = rows.with_columns(pl.col("y") + 12 * spike, pl.col("z") + 2.5 * late)
    (_, points), _ = panels(fit.plot.control_chart(rows, rows="new", x="t"))
    early = points.filter(pl.col("x") < 359_000)
    assert (early["kind"] == BY_CHANCE).mean() > 0.4
    assert early.filter(kind=UNUSUAL)["x", "variable"].rows() == [(1000, "y")]
    assert (points.filter(pl.col("x") > 361_000)["kind"] == UNUSUAL).mean() > 0.95


def test_unscored_rows_are_counted_on_the_chart():
    fit = sample(0, [30, 2], 2).mvn.fit(group_by="g")
    rows = pl.DataFrame({"x": [0, None, 0] + [99] * 60, "y": 0, "g": [0, 0, 1] + [7] * 60})
    for chart in (
        fit.plot.control_chart(rows, rows="new"),
        fit.plot.mewma(rows),
        fit.plot.qq(rows),
    ):
        assert chart.title.text[1:] == [
            "Not scored: 62 of 63 rows (60 with a key that the fit never saw, 1 with a missing "
            "value, 1 in a group that cannot answer)."
        ]
    with pytest.raises(mvn.TooFewRowsError, match="60 with a key"):
        fit.plot.control_chart(rows[3:], rows="new")
    with pytest.raises(mvn.TooFewRowsError, match="has none"):
        fit.plot.mewma(rows[:0])


def test_many_groups_share_a_panel_unless_few_have_rows():
    rows = sample(0, range(10, 30), 2)
    fit = rows.mvn.fit(group_by="g")
    ((_, points),) = panels(fit.plot.control_chart(rows, rows="fitted"))
    upper = fit.control_limit(0.0027, rows="fitted")["upper"][rows["g"]]
    close(points["value"], rows.select(fit.mahalanobis_squared()).to_series() / upper)
    few = panels(fit.plot.control_chart(rows.filter(pl.col("g") > 17), rows="fitted"))
    assert [heading[:5] for heading, _ in few] == ["g: 18", "g: 19"]


def test_the_mewma_chart_carries_over_batches_and_files(engine, batch_rows, tmp_path):
    batch_rows(64)
    fit, rows = sample(0, [99, 99], 3).mvn.fit(group_by="g"), sample(1, [200, 150], 3)
    for k, part in enumerate(rows.iter_slices(120)):
        part.write_parquet(tmp_path / f"{k}.parquet")
    rows = rows.with_columns(fit.mewma(), fit.mewma_contributions())
    for g, (_, points) in enumerate(panels(fit.plot.mewma(tmp_path, run_length=200))):
        own = rows.filter(g=g)
        close(points["value"], own["mewma"])
        close(points["upper"], fit.mewma_limit(200)["upper"][g])
        leading = own["mewma_contributions"].struct.unnest().to_numpy().argmax(axis=1)
        assert points["variable"].to_list() == [fit.columns[j] for j in leading]


def test_a_chart_takes_an_empirical_limit_from_its_baseline():
    history, rows = sample(0, [200], 2).drop("g"), sample(1, [20], 2).drop("g")
    fit = history.mvn.fit()
    ((_, points),) = panels(fit.plot.control_chart(rows, rows="new", alpha=0.05, baseline=history))
    close(points["upper"], fit.control_limit(0.05, rows="new", source=history)["upper"][0])
    with pytest.raises(mvn.InputError, match="baseline="):
        fit.plot.control_chart(rows, rows="new", method="empirical")


def test_an_empirical_limit_judges_only_the_number_of_alarms():
    history = sample(0, [20_000], 2).drop("g")
    rows = history.with_columns(pl.col("x") + 9 * (pl.row_index() >= 19_200))
    chart = history.mvn.fit().plot.control_chart(rows, rows="new", baseline=history)
    ((_, points),) = panels(chart.properties(width=300))
    assert ((points["kind"] == MANY) == (points["x"] >= 19_200)).all()
    assert FEW in points["kind"]


def test_notes_stand_above_several_panels():
    rows = sample(0, [20, 20], 2).with_columns(t=pl.Series([np.nan, *range(39)], dtype=float))
    chart = rows.mvn.fit(["x", "y"], group_by="g").plot.control_chart(rows, rows="new", x="t")
    assert chart.title.subtitle == ["Not drawn: 1 point without t."]


def test_the_subgroup_chart_shows_the_frame():
    rows = sample(0, [3, 5, 4, 6] * 5, 2).with_columns(line=pl.col("g") % 2)
    fit = rows.mvn.fit(group_by=["line", "g"])
    for line, (_, points) in enumerate(panels(fit.plot.subgroup_t2(0.1, within="line"))):
        expected = fit.subgroup_t2(0.1, within="line").filter(line=line)
        close(points["x", "value", "upper"], expected["g", "t2", "upper"])
        assert points["variable"].equals(expected["variable"])


def test_many_subgroups_are_thinned_and_absent_ones_counted():
    rows = sample(0, [2] * 6000, 2).with_columns(pl.when(pl.col("g") != 5).then("x"))
    fit = rows.mvn.fit(group_by="g", missing="drop")
    ((_, points),) = panels(chart := fit.plot.subgroup_t2())
    assert len(points) == 750
    assert points["alarms"].sum() == (fit.subgroup_t2()["p_value"] < 0.0027).sum()
    assert chart.title.text[1:] == ["Not scored: 1 of 6,000 subgroups ('too_few_rows')."]


@pytest.mark.parametrize(
    "along",
    [
        [date(2026, 1, day) for day in (1, 2, 9)],
        [time(hour) for hour in (1, 2, 9)],
        [timedelta(days) for days in (1, 2, 9)],
        [Decimal("0.5"), None, Decimal(2)],
        ["b", "<a>", None],
    ],
    ids=["date", "time", "duration", "decimal", "text"],
)
def test_a_chart_runs_along_any_column_and_draws_an_infinity(along):
    rows = pl.DataFrame({"x": [np.inf, 0, 1], "y": 0.0, "t": along})
    chart = sample(0, [30], 2).drop("g").mvn.fit().plot.control_chart(rows, rows="new", x="t")
    ((_, points),) = panels(chart)
    assert points.filter(alarms=1)["variable"].to_list() == ["x"]
    assert "NaN" not in vl_convert.vegalite_to_svg(chart.to_dict())
