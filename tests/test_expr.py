from datetime import date, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_mvn as mvn
from tests.support import A, B, assert_same_fit, assert_scatter, close, frame, grouped, sample

XYZ = ["x", "y", "z"]
RUNS = {
    "eager": lambda data, query: query(data),
    "streaming": lambda data, query: query(data.lazy()).collect(engine="streaming"),
    "in-memory": lambda data, query: query(data.lazy()).collect(engine="in-memory"),
}


def expected(rows):
    return np.cov(rows.select(XYZ).drop_nulls().to_numpy().T - [[1e12], [0], [0]])


@pytest.fixture(scope="module")
def data():
    rows = sample(0, [50, 400, 7], 3).with_columns(
        pl.col("x") + 1e12, pl.when(pl.row_index() % 23 > 0).then("y")
    )
    return rows.with_columns(day=pl.Series([date(2020, 1, 1) + timedelta(i) for i in range(457)]))


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_every_context_gives_each_groups_covariance(engine, data, run):
    cov, truth = mvn.expr.cov(cs.float()), np.array([expected(data.filter(g=g)) for g in range(3)])
    by_group = run(data, lambda d: d.group_by("g").agg(cov).sort("g"))
    assert by_group.schema["cov"] == pl.Array(pl.Float64, (3, 3))
    assert_scatter(by_group["cov"].to_numpy(), truth)
    assert_scatter(run(data, lambda d: d.select(cov.over("g")))["cov"].to_numpy(), truth[data["g"]])
    assert_scatter(run(data, lambda d: d.select(cov))["cov"].to_numpy(), expected(data))
    windows = run(data, lambda d: d.group_by_dynamic("day", every="1mo", period="2mo").agg(cov))
    spring = data.filter(pl.col("day").is_between(date(2020, 3, 1), date(2020, 4, 30)))
    assert_scatter(windows.filter(day=date(2020, 3, 1))["cov"].to_numpy(), expected(spring))


def test_correlations_and_divisors():
    found = frame(B).select(mvn.expr.corr(["x", "y"]), mvn.expr.cov(["y", pl.col("x") * 2], ddof=0))
    close(found["corr"][0], [[1, 0.8], [0.8, 1]])
    close(found["cov"][0], A * [[1, 2], [2, 4]] / 4)


def test_stats_open_as_the_fit(data):
    stats = data.lazy().group_by("g").agg(mvn.expr.stats(XYZ)).unnest("stats")
    assert_same_fit(mvn.from_stats(stats), mvn.fit(data, XYZ, group_by="g"))


def test_a_group_without_enough_rows_is_null():
    data = grouped(a=B, none=[[np.nan, 1.0]], one=[[1.0, 2]], unseen=[[9.0, 9]], z=B)
    cov = mvn.expr.cov(pl.col("x", "y").filter(pl.col("x").ne(9)))
    found = data.group_by("g").agg(cov).sort("g")["cov"]
    assert found.is_null().to_list() == [False, True, True, True, False]
    assert data.clear().group_by("g").agg(cov).schema["cov"] == found.dtype
    assert data.clear().select(cov)["cov"].to_list() == [None]


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(mvn.InputError, match="differ in length"):
        frame(B).select(mvn.expr.cov(["x", pl.col("y").head(2)]))


def test_names_stay_names_and_arrays_count_as_their_elements():
    data = pl.DataFrame({"^a$": B[:, 0], "position": B[:, 1], "*": B})
    close(data.select(mvn.expr.cov(cs.by_name("^a$", "position"), ddof=3))["cov"][0], A)
    close(data.select(mvn.expr.cov(cs.by_name("*"), ddof=3))["cov"][0], A)


def test_dropping_rows_that_are_unlike_the_rest_is_refused(weather):
    with pytest.raises(mvn.BiasedByMissingError, match="wind_gust"):
        weather.select(mvn.expr.cov(["wind_speed", "wind_gust"]))
    found = weather.select(mvn.expr.cov(["wind_speed", "wind_gust"], missing="drop"))
    close(found["cov"][0], np.cov(weather["wind_speed", "wind_gust"].drop_nulls().to_numpy().T))


def test_a_computed_column_under_its_old_name_cannot_score_rows():
    fit = mvn.from_stats(frame(B).select(mvn.expr.stats([pl.col("x").log(), "y"])).unnest("stats"))
    with pytest.raises(mvn.InputError, match="alias"):
        fit.mahalanobis_squared()


@pytest.mark.parametrize(
    ("column", "message"), [(["a"], "'c' is String"), ([[1.0, 2.0]], r"list\.to_array")]
)
def test_columns_that_cannot_be_fitted_are_named(column, message):
    with pytest.raises(mvn.InputTypeError, match=message):
        pl.DataFrame({"c": column}).select(mvn.expr.cov("c"))
