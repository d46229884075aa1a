"""An exponentially weighted window is the weighted fit of the rows up to it."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import assert_scatter, close, frame, sample

XY = ["x", "y"]
DAYS = np.array([0, 1, 2, 3, 5, 9, 10])
DATA = sample(0, [70, 70], 2).with_columns(day=np.tile(DAYS, 20))
DAILY = mvn.fit(DATA, group_by=["day", "g"])


@pytest.mark.parametrize("closed", ["right", "left"])
def test_weights_halve_with_the_key_and_not_with_the_groups(engine, closed):
    windows = DAILY.ewm("day", 2.5, closed=closed)
    for i, (day, g) in enumerate(DAILY.groups.rows()):
        rows = DATA.filter(pl.col("day") < day + (closed == "right"), g=g)
        assert windows.n[i] == len(rows)
        if len(rows):
            x, w = rows.select(XY).to_numpy(), 0.5 ** ((day - rows["day"].to_numpy()) / 2.5)
            mean = np.average(x, axis=0, weights=w)
            close(windows.mean[i], mean, 1e-12)
            assert_scatter(windows.cov()[i], np.cov(x.T, aweights=w))
            assert_scatter(windows.scatter[i], np.cov(x.T, aweights=w, ddof=0) * w.sum())
            close(windows.stats()["third_moment"][i], w @ (x - mean) ** 3)


def test_dropped_rows_decay_with_the_others(engine):
    holed = DATA.with_columns(pl.when(pl.int_range(pl.len()) % 13 > 0).then("x"))
    last = mvn.fit(holed, XY, group_by="day").ewm("day", 3).stats().row(-1, named=True)
    lost = holed.filter(pl.col("x").is_null())
    y, w = lost["y"].to_numpy(), 0.5 ** ((10 - lost["day"].to_numpy()) / 3)
    weight, mean, _, squares = np.array(last["dropped_moments"])[:, 1]
    assert last["n_dropped"] == len(lost)
    close([weight, mean, squares], [w.sum(), w @ y / w.sum(), w @ (y - mean) ** 2], 1e-12)


@pytest.mark.parametrize(
    ("times", "half_life"),
    [
        (date(2024, 1, 1) + pl.duration(days="day"), "2d12h"),
        (date(2024, 1, 1) + pl.duration(days="day"), timedelta(2.5)),
        (datetime(2024, 1, 1) + pl.duration(hours="day"), "150m"),
        ((pl.col("day") * 2 + 2**62).cast(pl.Datetime("ns", "Europe/Paris")), "5ns"),
        ((pl.col("day") * 2).cast(pl.UInt8), "5i"),
    ],
)
def test_dates_and_times_take_durations(times, half_life):
    fit = mvn.fit(DATA.with_columns(day=times), group_by=["day", "g"])
    assert_scatter(fit.ewm("day", half_life).scatter, DAILY.ewm("day", 2.5).scatter)


def test_one_row_groups_agree_with_the_expressions(engine):
    data = frame(np.random.default_rng(0).normal(size=(150, 5)) + 1e12, t=np.arange(150))
    fit, columns = mvn.fit(data, group_by="t"), pl.exclude("t")
    for windows, expr in [
        (fit.ewm("t", 7), mvn.expr.ewm_cov(columns, half_life=7)),
        (fit.rolling("t", 40), mvn.expr.rolling_cov(columns, 40, min_samples=2)),
    ]:
        assert_scatter(windows.cov()[1:], data.select(expr).to_series().to_numpy()[1:])


def test_a_long_gap_keeps_the_last_estimate_until_new_rows_replace_it(engine):
    fit = mvn.fit(DATA.with_columns(day=pl.col("g") * 10**6), XY, group_by="day")
    assert_scatter(fit.ewm("day", 1).cov(), fit.cov())
    assert_scatter(fit.ewm("day", 1, closed="left").cov()[1], fit.cov()[0])


def test_they_are_stored_scored_and_refused_as_windows_are(tmp_path):
    made = DAILY.ewm("day", 3, closed="left", min_samples=15)
    made.save(tmp_path / "fit.parquet")
    windows = mvn.load(tmp_path / "fit.parquet")
    assert windows.stats().equals(made.stats())
    assert mvn.from_stats(made.stats()).stats().equals(made.stats())
    assert "ewm over 'day', half-life 3, closed='left'" in repr(windows)
    assert np.array_equal(windows.n == 0, DAILY.rolling("day", 99, closed="left").n < 15)
    today, last = DATA.filter(day=10, g=1), windows.group(day=10, g=1)
    d = today.select(XY).to_numpy() - last.mean
    close(
        today.select(windows.mahalanobis_squared()).to_series(),
        np.sum(d @ np.linalg.inv(last.cov()) * d, axis=1),
    )
    for refused, reason in [
        (lambda: windows.outlier_p_value(rows="fitted"), "closed='left'"),
        (lambda: DAILY.ewm("day", 3).outlier_p_value(rows="new"), "with closed='left'. "),
        (windows.pooled_cov, "share rows"),
        (windows.rollup, "share rows"),
        (lambda: windows.ewm("day", 3), "share rows"),
        (lambda: windows.merge(windows), "Cannot merge"),
    ]:
        with pytest.raises(mvn.InputError, match=reason):
            refused()
    parts = DAILY.filter(g=0).ewm("day", 3), DAILY.filter(g=1).ewm("day", 4)
    with pytest.raises(mvn.FormatError, match="differ in their half-life"):
        mvn.from_stats(pl.concat([part.stats() for part in parts]))


@pytest.mark.parametrize(
    ("dtype", "half_life"),
    [
        *((pl.Int64, value) for value in (0, -1.5, np.nan, np.inf, True, None, "7d")),
        *((pl.Date, value) for value in (7, "1mo", "-2d", "0d", "soon", "", timedelta(0))),
    ],
)
def test_a_bad_half_life_is_named(dtype, half_life):
    fit = mvn.fit(DATA.cast({"day": dtype}), group_by=["day", "g"])
    with pytest.raises(mvn.MvnError, match="half_life"):
        fit.ewm("day", half_life)
