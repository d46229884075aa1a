"""With groups, a measurement that depends on row order needs `over`."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_mvn as mvn
from tests.support import assert_same_fit

pytestmark = pytest.mark.filterwarnings("ignore::polars_mvn.DroppedRowsWarning")
x, y, text = pl.col("x"), pl.col("y"), pl.col("text")
rng = np.random.default_rng(0)
DATA = pl.DataFrame(
    {
        "x": rng.uniform(1, 9, 40),
        "y": rng.integers(1, 9, 40),
        "g": ["a", "b"] * 20,
        "sector": pl.Series(["s"] * 40, dtype=pl.Categorical),
        "day": [date(2020, 1, 1) + timedelta(i) for i in range(40)],
        "text": [f"2020-01-{i % 28 + 1:02}" for i in range(40)],
        "e": rng.normal(size=(40, 2)),
        "s": [{"v": float(i % 7)} for i in range(40)],
    }
)
ORDERED = [
    x.diff(),
    x.shift(-1),
    x.shift(5000),
    x.pct_change(),
    x.log().diff() * 100,
    x.cum_sum(),
    x.cum_max(),
    x.cum_min(),
    y.cum_prod(),
    y.cum_count(),
    (x > 1e6).cum_sum(),
    x.rolling_mean(3),
    x.rolling_std(5000),
    x.rolling_mean_by("day", "3d"),
    (x - x.mean()).rolling_sum_by("day", "3d"),
    x.mean().rolling("day", period="3d"),
    pl.rolling_corr("x", "y", window_size=5),
    x.ewm_mean(half_life=2),
    x.ewm_mean_by("day", half_life="2d"),
    x.forward_fill(),
    x.fill_null(strategy="backward"),
    x.interpolate(),
    x.interpolate_by("day"),
    x.reverse(),
    x.sort(),
    x.sort_by("day").diff(),
    x / x.first(),
    x - x.diff().mean(),
    pl.int_range(pl.len()),
    pl.when(x > 1e6).then(x.diff()).otherwise(0),
    x.diff().over("g") / x.shift(),
    x.diff().over("g").cum_sum(),
    x.diff().over("g").shift(5000),
    x.diff().over(pl.lit(1)) + y.diff(),
    text.str.to_date().diff().dt.total_days(),
    pl.col("day").diff().dt.total_days(),
    pl.col("e").shift(),
    pl.col("s").struct.field("v").diff(),
    cs.numeric().diff(),
    x.map_batches(lambda series: series.diff(), pl.Float64),
]
UNORDERED = [
    x - x.mean(),
    (x - x.mean()) / x.std(),
    (cs.numeric() - cs.numeric().median()).name.suffix("_centred"),
    x.cast(pl.Float32) / x.cast(pl.Float32).sum(),
    x / pl.len(),
    x.rank(),
    x.bin_quantiles(10, labels=False),
    x.fill_null(x.mean()),
    x.fill_null(strategy="mean"),
    y.fill_null(y.mode().first()),
    y.is_duplicated(),
    x.clip(x.quantile(0.1), x.quantile(0.9)),
    x - x.filter(pl.col("g") == "a").mean(),
    x - x.sort().head(3).mean(),
    x - x.sort_by("day").first(),
    x > x.mean(),
    y.is_in(y.top_k(3).implode()),
    text.str.to_date().dt.day() - text.str.to_date().dt.day().mean(),
    x.map_batches(np.log, pl.Float64),
    pl.col("e").arr.to_list().list.eval(pl.element().cum_sum()),
    x.diff().over("g"),
    x.diff().over("g", "sector").alias("change"),
    x.diff().over("g", order_by="day", descending=True),
    x.diff().over("g", order_by=["day", "y"]),
    x.diff().over(pl.col("day").dt.year()) * 2,
    x.rolling_mean_by("day", "3d").over("g"),
    x.diff().over("g") / x.diff().over("g").std(),
    x.diff().over("sector") / x.shift().over("g"),
    x.diff().over(pl.lit(1)) - x.mean(),
    cs.numeric().pct_change().over("g"),
]


@pytest.mark.parametrize("expr", ORDERED, ids=lambda expr: str(expr)[:60])
def test_an_expression_that_runs_across_groups_is_refused(expr):
    with pytest.raises(mvn.InputError, match=r"order of the rows.*\.over\('g'\)"):
        mvn.fit(DATA, expr, group_by="g")


@pytest.mark.parametrize("expr", UNORDERED, ids=lambda expr: str(expr)[:60])
def test_any_other_gives_the_fit_of_its_values(expr):
    names = DATA.select(expr).columns
    expected = mvn.fit(DATA.with_columns(expr), names, group_by="g", missing="drop")
    assert_same_fit(mvn.fit(DATA, expr, group_by="g", missing="drop"), expected)


def test_a_column_named_like_a_pattern_is_checked_as_itself():
    data = DATA.select("g", x.alias("^a$"))
    assert mvn.fit(data, cs.float() - cs.float().mean(), group_by="g").columns == ("^a$",)


def test_without_groups_order_is_no_matter():
    assert mvn.fit(DATA, x.diff()).n == 39


@pytest.mark.parametrize(
    "entry", [mvn.fit_em, mvn.normality, lambda rows, *a, **k: rows.lazy().mvn.stats(*a, **k)]
)
def test_every_entry_point_refuses(entry):
    with pytest.raises(mvn.InputError, match="over"):
        entry(DATA, ["y", x.pct_change()], group_by="g")
