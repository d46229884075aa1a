"""Narrow rows with their keys in every order, against NumPy."""

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from polars_mvn.scan.engines import shards
from tests.support import assert_scatter, frame

pytestmark = pytest.mark.filterwarnings("ignore::polars_mvn.DroppedRowsWarning")
ROWS = 30_001
ORDERS = {
    "one": lambda rng: np.zeros(ROWS, int),
    "random": lambda rng: rng.integers(0, 7, ROWS),
    "sorted": lambda rng: np.sort(rng.integers(0, 300, ROWS)),
    "runs": lambda rng: np.repeat(rng.integers(0, 40, ROWS), rng.integers(1, 12, ROWS))[:ROWS],
    "skewed": lambda rng: rng.zipf(2.5, ROWS),
}


def assert_matches(fit, x, g):
    kept = ~np.isnan(x).any(axis=1)
    assert np.array_equal(fit.groups["g"], np.unique(g))
    for i, key in enumerate(np.unique(g)):
        own = x[kept & (g == key)]
        assert (fit.n[i], fit.n_dropped[i]) == (len(own), np.sum(~kept & (g == key)))
        if len(own):
            np.testing.assert_allclose(fit.mean[i], own.mean(axis=0), rtol=1e-13)
            assert_scatter(
                fit.scatter[i], np.atleast_2d(np.cov(own.T - own[:1].T, ddof=0)) * len(own)
            )


@pytest.mark.parametrize("gaps", ["none", "null", "NaN"])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("p", range(1, 9))
def test_every_width_and_order_of_keys(engine, batch_rows, p, order, gaps):
    rng = np.random.default_rng(p)
    x, g = 1e6 + rng.normal(size=(ROWS, p)) @ rng.normal(size=(p, p)), ORDERS[order](rng)
    x[rng.random(x.shape) < 0.02 * (gaps != "none")] = np.nan
    data = frame(x, g=g)
    batch_rows(7001)
    assert_matches(mvn.fit(data.fill_nan(None) if gaps == "null" else data, group_by="g"), x, g)


@pytest.mark.parametrize("at", [0, 1, 3, 4, 511, 512, 1030, ROWS - 1])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_a_lone_nan_among_nulls_is_dropped_once(engine, at, dtype):
    rng = np.random.default_rng(at)
    x, g = rng.integers(1, 99, (ROWS, 6)).astype(float), np.arange(ROWS) // 512
    x[rng.random(ROWS) < 0.1, 0] = np.nan
    data = frame(x, g=g).fill_nan(None)
    x[at, 5] = data[at, data.columns[5]] = np.nan
    assert_matches(mvn.fit(data.cast(dict.fromkeys(data.columns[:6], dtype)), group_by="g"), x, g)


@pytest.mark.parametrize("threads", [1, 3])
def test_batches_of_few_and_of_many_groups_share_records(engine, batch_rows, monkeypatch, threads):
    rng = np.random.default_rng(0)
    stretches = [(0, 5), (0, 60), (50, 55), (0, 200), (150, 153), (0, 3), (195, 200)] * 3
    g = np.concatenate([np.arange(200), *(rng.integers(*span, 3000) for span in stretches)])
    x = 1e9 + rng.normal(size=(len(g), 5)).cumsum(axis=0)
    x[rng.random(len(g)) < 0.01, 3] = x[:200:2, 0] = np.nan
    batch_rows(500)
    monkeypatch.setattr(shards, "SHARD_VALUES", 10_000)
    monkeypatch.setattr(shards, "MAX_DEPTH", 6)
    monkeypatch.setattr(pl, "thread_pool_size", lambda: threads)
    assert_matches(mvn.fit(frame(x, g=g), group_by="g"), x, g)


def test_a_dropped_infinity_reaches_no_group(engine, batch_rows):
    g = np.repeat(np.arange(40), 50)
    x = np.random.default_rng(0).normal(size=(len(g), 3)) + 5
    x[::7, :2] = np.nan, np.inf
    batch_rows(33)
    assert_matches(mvn.fit(frame(x, g=g).fill_nan(None), group_by="g"), x, g)
