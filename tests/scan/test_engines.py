"""Both kernels against exact arithmetic and each other."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mvn as mvn
from polars_mvn.compiled import hash_table, sorting
from polars_mvn.scan.engines import shards, worker
from tests.support import A, B, assert_same_fit, assert_scatter, close, exact_moments, frame, sample

pytestmark = pytest.mark.filterwarnings("ignore::polars_mvn.DroppedRowsWarning")


@given(
    seed=st.integers(0, 10**6),
    rows=st.integers(8, 150),
    p=st.integers(1, 13),
    groups=st.integers(1, 9),
    offset=st.sampled_from([0, 1e6, -1e12]),
    size=st.integers(1, 200),
    weighted=st.booleans(),
    pooled_only=st.booleans(),
)
def test_moments_are_exact_however_batched(
    engine,
    batch_rows,
    seed,
    rows,
    p,
    groups,
    offset,
    size,
    weighted,
    pooled_only,
):
    rng = np.random.default_rng(seed)
    x, g = offset + rng.normal(size=(rows, p)), rng.integers(0, groups, rows)
    w = (10 ** rng.uniform(0, 7, rows)).astype(int) if weighted else np.ones(rows, int)
    x[1:][rng.random(rows - 1) < 0.1, 0] = np.nan
    batch_rows(size)
    data = frame(x, g=g, weight=w)
    fit = mvn.fit(
        data,
        data.columns[:p],
        group_by="g",
        missing="drop",
        fweights="weight" if weighted else None,
        pooled_only=pooled_only,
    )
    kept, pooled = ~np.isnan(x[:, 0]), 0
    for i, key in enumerate(fit.groups["g"]):
        own = (g == key) & kept
        assert (fit.n[i], fit.n_dropped[i]) == (w[own].sum(), w[(g == key) & ~kept].sum())
        if own.any():
            mean, scatter = exact_moments(x[own], w[own])
            stats, pooled = fit.stats().row(i, named=True), pooled + scatter
            parts = zip(stats["mean"], stats["mean_residual"], mean, strict=True)
            assert all(abs(Fraction(a) + Fraction(b) - m) < 1e-13 for a, b, m in parts)
            if not pooled_only:
                assert_scatter(fit.scatter[i], scatter)
    assert_scatter(fit.pooled_scatter, pooled)


@pytest.mark.parametrize("size", [7, 1000, 10**6])
def test_t2_holds_for_data_at_1e12(engine, batch_rows, size):
    batch_rows(size)
    far = sample(1, [900, 1100], 3).with_columns(pl.col("x", "y", "z") + 1e12)
    near = far.with_columns(pl.col("x", "y", "z") - 1e12)
    a, b = (near.filter(g=g).drop("g").to_numpy() for g in (0, 1))
    d, s = a.mean(0) - b.mean(0), (899 * np.cov(a.T) + 1099 * np.cov(b.T)) / 1998
    fit = mvn.fit(far, group_by="g")
    close(fit.hotelling_two_sample(0, 1)["t2"], d @ np.linalg.solve(s, d) * 900 * 1100 / 2000)
    close(
        fit.hotelling_one_sample(1e12)["t2"][0],
        900 * a.mean(0) @ np.linalg.solve(np.cov(a.T), a.mean(0)),
    )


@pytest.mark.parametrize("first", [1e9, 0.0])
def test_an_outlier_first_or_a_trend_costs_no_accuracy(engine, first):
    x = np.column_stack([np.arange(300_000.0), np.tile([0.0, 1, 3], 100_000)])
    x[0] = first
    whole = x.astype(np.int64).astype(object)
    sums = whole.sum(axis=0)
    assert_scatter(
        mvn.fit(frame(x)).scatter, (len(x) * (whole.T @ whole) - np.outer(sums, sums)) / len(x)
    )


@pytest.mark.parametrize("p", [2, 9])
@pytest.mark.parametrize("rows", [4096, 65536])
def test_a_step_leaves_room_under_the_singularity_threshold(engine, rows, p):
    # Repeated values round the same way each time, and the step leaves the origin behind.
    for seed in range(3):
        (a, b), first = np.random.default_rng(seed).random((2, p)), rows // 16
        x = np.repeat([a, b], [2 * first, 2 * (rows - first)], axis=0)
        fit = mvn.fit(frame(x, g=np.tile([0, 1], rows)), group_by="g")
        assert_scatter(fit.scatter, np.outer(a - b, a - b) * first * (1 - first / rows), 3e-13)


@pytest.mark.parametrize("groups", [1, 3])
def test_one_hot_columns_stay_singular_over_millions_of_rows(engine, groups):
    rng = np.random.default_rng(0)
    hot = np.eye(3)[rng.choice(3, 3_000_000, p=[0.9, 0.09, 0.01])]
    fit = mvn.fit(frame(hot, g=rng.integers(0, groups, len(hot))), group_by="g")
    assert set(fit.status) == {"singular"}


@pytest.mark.parametrize("pooled_only", [False, True])
@pytest.mark.parametrize("p", [5, 130])
@pytest.mark.parametrize("stripe_values", [1, 10**6])
def test_draining_deep_records_loses_nothing(
    engine, batch_rows, monkeypatch, pooled_only, p, stripe_values
):
    data = sample(2, [3000, 40, 1, 700], p)
    expected = sum(
        np.cov(x.T, ddof=0) * len(x)
        for x in (part.drop("g").to_numpy() for part in data.partition_by("g"))
    )
    batch_rows(100)
    monkeypatch.setattr(shards, "MAX_DEPTH", 2)
    monkeypatch.setattr(shards, "SHARD_VALUES", stripe_values)
    monkeypatch.setattr(sorting, "BUFFER_VALUES", 1)
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 5)
    fit = mvn.fit(data, group_by="g", pooled_only=pooled_only)
    assert fit.n.tolist() == [3000, 40, 1, 700]
    assert_scatter(fit.pooled_scatter, expected)


@pytest.mark.parametrize("pooled_only", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("order", ["random", "sorted", "skewed"])
def test_threads_that_share_keys_and_records_lose_nothing(
    batch_rows, monkeypatch, order, weighted, pooled_only
):
    rng, rows = np.random.default_rng(4), 120_000
    g = rng.zipf(1.3, rows) % 9000 if order == "skewed" else rng.integers(0, 9000, rows)
    x = rng.normal(size=(rows, 5)) + 100
    x[rng.random(rows) < 0.03, 2] = np.nan
    data = frame(x, g=np.sort(g) if order == "sorted" else g, weight=rng.integers(1, 50, rows))
    data = data.with_columns(h=pl.format("t{}", pl.col("g") % 700), g=pl.col("g") // 700)

    def fitted(engine):
        monkeypatch.setenv("POLARS_MVN_ENGINE", engine)
        return data.mvn.fit(
            data.columns[:5],
            group_by=["g", "h"],
            # A missing value takes all of a row's repeats with it, which is not at random.
            missing="drop" if weighted else "auto",
            fweights="weight" if weighted else None,
            pooled_only=pooled_only,
        )

    expected = fitted("numpy")
    batch_rows(1501)
    monkeypatch.setattr(shards, "SHARD_VALUES", 5000)
    monkeypatch.setattr(worker, "BUFFER_VALUES", 1)
    monkeypatch.setattr(shards, "MAX_DEPTH", 8)
    monkeypatch.setattr(sorting, "BUFFER_VALUES", 1)
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 6)
    assert_same_fit(fitted("compiled"), expected, pooled_only)


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 1027])
@pytest.mark.parametrize("length", [2, 5, 11])
def test_any_mix_of_dtypes_and_embeddings_reads_as_its_values(engine, rows, length):
    rng = np.random.default_rng(rows)
    parts = {
        "a": rng.integers(-(2**45), 2**45, rows),
        "b": rng.normal(size=(rows, length)).astype(np.float32),
        "c": rng.integers(-(2**31), 2**31, rows, np.int32),
        "d": rng.integers(-(2**40), 2**40, (rows, length)),
        "e": rng.normal(size=rows).astype(np.float32),
        "f": rng.normal(size=rows),
    }
    x, fit = (
        np.column_stack([part.astype(float) for part in parts.values()]),
        mvn.fit(pl.DataFrame(parts)),
    )
    assert np.all(np.abs(fit.mean - x.mean(axis=0)) <= 1e-14 * np.abs(x).max(axis=0))
    assert_scatter(fit.scatter, (x - x.mean(axis=0)).T @ (x - x.mean(axis=0)))


def test_keys_whose_hashes_collide_stay_apart(monkeypatch, batch_rows):
    data = sample(3, [50, 60, 70], 2).with_columns(g=pl.format("a key that is not short {}", "g"))
    expected = mvn.fit(data, group_by="g")
    scores = data.select(expected.mahalanobis_squared())
    batch_rows(20)
    monkeypatch.setenv("POLARS_MVN_ENGINE", "compiled")
    monkeypatch.setattr(pl.Series, "hash", lambda self: pl.zeros(len(self), pl.UInt64, eager=True))
    assert_same_fit(mvn.fit(data, group_by="g"), expected)
    close(data.select(expected.mahalanobis_squared()), scores.to_numpy())


def test_tables_grow_past_the_cache(engine, batch_rows):
    batch_rows(5000)
    keys = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, hash_table.CACHED)
    fit = mvn.fit(frame(np.repeat(B, len(keys), axis=0), g=np.tile(keys, 4)), group_by="g")
    assert np.array_equal(fit.groups["g"], np.sort(keys))
    assert_scatter(fit.scatter, A)


def test_one_hot_columns_stay_singular_when_pooled_over_many_groups(engine):
    rng, rows = np.random.default_rng(0), 2_000_000
    hot = 0.1 * np.eye(3)[rng.choice(3, rows, p=[0.6, 0.3, 0.1])]
    fit = mvn.fit(frame(hot, g=rng.integers(0, 80_000, rows)), group_by="g", pooled_only=True)
    scatter = fit.pooled_scatter
    assert np.abs(scatter.sum(axis=1)).max() < 1e-13 * scatter.max()


def test_a_scatter_just_short_of_overflow_is_finite_and_symmetric(engine):
    x = np.linspace(0, 1, 3_000_000)[:, None] ** [1, 2, 3]
    scatter = mvn.fit(frame(x * 1e149)).scatter
    assert np.array_equal(scatter, scatter.T)
    assert_scatter(scatter / 1e298, np.cov(x.T) * (len(x) - 1))
