"""Each row's matrix is that of the complete rows in its window, and of no others."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
from numpy.testing import assert_allclose

import polars_mvn as mvn
from polars_mvn.runtime import blocks, memory
from tests.support import assert_scatter, exact_moments, frame, sample

XY = ["x", "y"]
KINDS = {
    "rolling_cov": (lambda c: mvn.expr.rolling_cov(c, 9), lambda d: d.rolling(9).cov()),
    "long rolling_cov": (
        lambda c: mvn.expr.rolling_cov(c, 70, min_samples=3),
        lambda d: d.rolling(70, min_periods=3).cov(),
    ),
    "rolling_corr": (
        lambda c: mvn.expr.rolling_corr(c, 12, min_samples=5),
        lambda d: d.rolling(12, min_periods=5).corr(),
    ),
    "ewm_cov": (lambda c: mvn.expr.ewm_cov(c, half_life=4.5), lambda d: d.ewm(halflife=4.5).cov()),
    "ewm_corr": (
        lambda c: mvn.expr.ewm_corr(c, half_life=20, min_samples=4),
        lambda d: d.ewm(halflife=20, min_periods=4).corr(),
    ),
}


def matrices(data, expr):
    return data.select(expr).to_series().to_numpy()


def assert_as_pandas(found, rows, peer):
    rows = np.where(np.isfinite(rows).all(axis=1)[:, None], rows, np.nan)
    expected = peer(pd.DataFrame(rows)).to_numpy().reshape(len(rows), rows.shape[1], -1)
    assert np.array_equal(found.is_null(), np.isnan(expected).all(axis=(1, 2)))
    assert_allclose(found.to_numpy(), expected, atol=1e-11, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("p", [1, 5])
def test_it_is_pandas_on_the_complete_rows(engine, kind, p):
    ours, peer = KINDS[kind]
    rows = sample(p, [200], p).drop("g").to_numpy(writable=True)
    rows[[0, 30, 31, 150], 0], rows[[60, 199], -1], rows[90, 0] = np.nan, np.nan, np.inf
    data = frame(rows).with_columns(pl.col("x").fill_nan(None))
    found = data.select(ours(cs.all())).to_series()
    assert (found.name, found.dtype) == (kind.split()[-1], pl.Array(pl.Float64, (p, p)))
    assert_as_pandas(found, rows, peer)
    assert np.array_equal(found.to_numpy(), found.to_numpy().mT, equal_nan=True)


@pytest.mark.parametrize("kind", ["long rolling_cov", "ewm_corr"])
@pytest.mark.parametrize("query", ["in-memory", "streaming"])
def test_each_group_is_a_series_of_its_own(engine, kind, query):
    ours, peer = KINDS[kind]
    data = sample(0, [1, 150, 2, 40], 2).with_columns(t=pl.int_range(pl.len()))
    found = (
        data.sample(fraction=1, shuffle=True, seed=0)
        .lazy()
        .with_columns(m=ours(XY).over("g", order_by="t"))
        .collect(engine=query)
    )
    for part in found.sort("t").partition_by("g"):
        assert_as_pandas(part["m"], part.select(XY).to_numpy(), peer)


def test_a_lazy_query_knows_the_shape_and_reads_rows_before_a_filter():
    data, expr = sample(0, [30, 30], 2), mvn.expr.rolling_cov(XY, 5)
    query = pl.concat([data[:20].lazy(), data[20:].lazy()]).with_columns(expr)
    assert query.collect_schema()["rolling_cov"] == pl.Array(pl.Float64, (2, 2))
    whole = data.with_columns(expr)
    assert query.filter(g=1).collect().equals(whole.filter(g=1))
    assert query.tail(3).collect().equals(whole.tail(3))
    assert data.clear().with_columns(expr).equals(whole.clear())
    assert data.clear().with_columns(expr.over("g")).schema == whole.schema
    assert data.group_by("g").agg(expr.last())["rolling_cov"].to_numpy().shape == (2, 2, 2)


@pytest.mark.parametrize("size", [3, 37])
def test_a_spike_leaves_no_trace_and_an_offset_costs_no_digits(engine, size):
    rows = np.random.default_rng(0).normal(size=(130, 2)) + 1e12
    rows[[0, 50], [1, 0]] += 1e13
    rows[90:, 1] = 1e12 + 0.5
    found = matrices(frame(rows), mvn.expr.rolling_cov(XY, size))
    for t in range(size, 131):
        assert_scatter(found[t - 1], exact_moments(rows[t - size : t])[1] / (size - 1))
    last = matrices(frame(rows), mvn.expr.rolling_corr(XY, size))[-1]
    assert np.array_equal(last, [[1, np.nan], [np.nan, np.nan]], equal_nan=True)


def test_decay_is_exact_at_an_offset_and_after_a_long_absence(engine):
    rows = np.random.default_rng(0).normal(size=(90, 2)) + 1e12
    rows[20:80] = np.nan
    found = matrices(frame(rows), mvn.expr.ewm_cov(XY, half_life=1))
    for t in (1, 19, 79, 80, 81, 89):
        used = np.flatnonzero(np.isfinite(rows[: t + 1, 0]))
        weights = [2 ** int(i) for i in used]
        divisor = sum(weights) - Fraction(sum(w * w for w in weights), sum(weights))
        assert_scatter(found[t], exact_moments(rows[used], weights)[1] / divisor)


@pytest.mark.parametrize("size", [4, 700, 2900])
def test_long_windows_cross_pages_calls_and_threads(engine, monkeypatch, size):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 10_000)
    if engine == "compiled":
        for name, value in {"STEP": 500, "THREAD_VALUES": 1, "PAGE_VALUES": 1}.items():
            monkeypatch.setattr(f"polars_mvn.compiled.two_stacks.{name}", value)
    data = sample(0, [3000], 2).drop("g")
    found = data.select(mvn.expr.rolling_cov(XY, size), mvn.expr.ewm_cov(XY, half_life=size))
    assert_as_pandas(found["rolling_cov"], data.to_numpy(), lambda d: d.rolling(size).cov())
    assert_as_pandas(found["ewm_cov"], data.to_numpy(), lambda d: d.ewm(halflife=size).cov())


def test_any_numbers_and_embeddings_are_columns(engine):
    rows = np.random.default_rng(0).integers(0, 50, (20, 5))
    data = pl.DataFrame(
        {
            "huge": rows[:, 0] + 2**60,
            "pair": pl.Series(rows[:, 1:3].astype(np.float32)),
            "small": rows[:, 3].astype(np.uint8),
            "decimal": pl.Series(rows[:, 4]).cast(pl.Decimal(9, 2)),
        }
    )
    assert_scatter(matrices(data, mvn.expr.rolling_cov(cs.all(), 8))[-1], np.cov(rows[-8:].T))


def test_a_result_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 10**8)
    data = frame(np.zeros((2000, 100)))
    with pytest.raises(mvn.TooLargeError, match="100 × 100 matrix for each of 2,000 rows"):
        data.select(mvn.expr.ewm_cov(cs.all(), half_life=3))


def test_text_is_refused_by_name():
    with pytest.raises(mvn.InputTypeError, match="'s' is String"):
        sample(0, [5], 2).with_columns(s=pl.lit("a")).select(mvn.expr.rolling_cov(["x", "s"], 2))


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: mvn.expr.rolling_cov([], 2), "columns"),
        (lambda: mvn.expr.rolling_cov(XY, 1), "window_size"),
        (lambda: mvn.expr.rolling_cov(XY, "7d"), "window_size"),
        (lambda: mvn.expr.rolling_corr(XY, 3, min_samples=4), "min_samples"),
        (lambda: mvn.expr.ewm_cov(XY, half_life=0), "half_life"),
        (lambda: mvn.expr.ewm_cov(XY, half_life="7d"), "half_life"),
        (lambda: mvn.expr.ewm_corr(XY, half_life=2, min_samples=-1), "min_samples"),
    ],
)
def test_bad_options_are_named(make, named):
    with pytest.raises(mvn.MvnError, match=named):
        make()
