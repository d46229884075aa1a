import os
import signal

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import polars_mvn as mvn
from tests.support import assert_same_fit, assert_scatter, sample


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def parts():
    """Sorted by key, so that most keys are in only some parts; two parts are empty."""
    data = sample(0, [4000, 50, 1, 3000, 900], 3).sort("g")
    data = data.with_columns(
        pl.col("x") + 1e12,
        pl.when(pl.row_index() % 50 > 0).then("y"),
        pl.format("k{}", "g"),
        w=pl.row_index() % 3,
    )
    return [data.clear(), *data.iter_slices(900), data.clear()]


@pytest.mark.parametrize("kind", ["files", "row groups", "lazy", "dask"])
def test_the_answer_is_that_of_a_local_fit(client, parts, tmp_path, kind):
    whole = pl.concat(parts)
    for i, part in enumerate(parts if kind != "row groups" else [whole]):
        part.write_parquet(tmp_path / f"{i}.parquet", row_group_size=500)
    source = {"lazy": [part.lazy() for part in parts], "dask": dd.read_parquet(tmp_path)}.get(
        kind, tmp_path
    )
    for options in (
        {"group_by": "g", "fweights": "w"},
        {"group_by": "g", "weights": pl.col("w") / 7},
        {"columns": ["z", pl.col("y") * 2], "group_by": pl.col("w") > 0},
        {},
    ):
        assert_same_fit(
            mvn.distributed.fit(source, client=client, **options), mvn.fit(whole, **options)
        )
    found = mvn.distributed.fit(source, group_by="g", pooled_only=True)
    assert_scatter(found.pooled_scatter, mvn.fit(whole, group_by="g").pooled_scatter)


def test_a_killed_worker_counts_no_row_twice(client, parts, tmp_path):
    marker = tmp_path / "killed"

    def kill_once(rows):
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

    frames = [part.lazy() for part in parts]
    frames[5] = frames[5].map_batches(kill_once)
    assert_same_fit(
        mvn.distributed.fit(frames, group_by="g", client=client),
        pl.concat(parts).mvn.fit(group_by="g"),
    )
    assert marker.exists()


def test_errors_and_warnings_are_those_of_fit(client, parts, tmp_path):
    frames = [part.lazy() for part in parts]
    with pytest.raises(mvn.InputError, match="null or NaN in 'y'"):
        mvn.distributed.fit(frames, missing="raise")
    with pytest.raises(mvn.InputError, match="looks across rows"):
        mvn.distributed.fit(frames, pl.col("x") - pl.mean("x"))
    with pytest.raises(mvn.TooFewRowsError):
        mvn.distributed.fit(frames[:1])
    with pytest.warns(mvn.DroppedRowsWarning, match="'z'"):
        mvn.distributed.fit(frames, pl.when(pl.col("w") > 0).then("z"))
    for i in range(3):
        parts[1].write_parquet(tmp_path / f"{i}.parquet")
    (tmp_path / "2.parquet").write_bytes(np.zeros(99).tobytes())
    with pytest.raises(mvn.ReadError, match=r"2\.parquet"):
        mvn.distributed.fit(tmp_path)


@pytest.mark.parametrize("kind", ["files", "dask"])
def test_a_counter_across_small_parts_is_left_out(client, tmp_path, kind):
    data = sample(0, [60, 60], 2).with_row_index("row")
    data = data.with_columns(pl.when(pl.col("row") % 20 > 0).then("y"), user_id=7)
    for i, part in enumerate(data.iter_slices(30)):
        part.write_parquet(tmp_path / f"{i}.parquet")
    source = dd.read_parquet(tmp_path) if kind == "dask" else tmp_path
    fit = mvn.distributed.fit(source, group_by="g", client=client)
    assert fit.left_out == {"user_id": "identifier", "row": "row counter"}
    assert_same_fit(fit, mvn.fit(data, ["x", "y"], group_by="g"))
    doubled = mvn.distributed.fit(source, pl.col("x") * 2, client=client)
    with pytest.raises(mvn.InputError, match="alias"):
        doubled.mahalanobis_squared()


def test_a_pairwise_fit_is_that_of_one_process(client, parts):
    options = {"group_by": "g", "fweights": "w"}
    found = mvn.distributed.fit_pairwise([part.lazy() for part in parts], **options)
    expected = mvn.fit_pairwise(pl.concat(parts), **options)
    assert found.n.tolist() == expected.n.tolist()
    np.testing.assert_allclose(found.corr(), expected.corr(), rtol=0, atol=1e-12)


def test_a_robust_fit_is_that_of_one_process(client):
    data = sample(1, [34_000, 60, 2], 2).sort("g")
    data = data.with_columns(pl.col("x") + 9 * (pl.row_index() < 8000))
    found = mvn.distributed.fit_robust([p.lazy() for p in data.iter_slices(9000)], group_by="g")
    expected = mvn.fit_robust(data, group_by="g")
    assert found.status.tolist() == ["ok", "ok", "too_few_rows"]
    assert found.n_outliers[0] > 8000
    assert_frame_equal(found.summary(), expected.summary(), rel_tol=1e-12, abs_tol=1e-12)


def test_em_and_normality_are_those_of_one_process(client, parts):
    lazy, whole = [part.lazy() for part in parts], pl.concat(parts)
    options = {"group_by": "g", "fweights": "w"}
    found, expected = mvn.distributed.fit_em(lazy, **options), mvn.fit_em(whole, **options)
    assert found.status.tolist() == expected.status.tolist()
    assert found.patterns().equals(expected.patterns())
    assert_scatter(found.cov()[found.status == "ok"], expected.cov()[found.status == "ok"], 1e-10)
    for method in ("auto", "chi2"):
        assert_frame_equal(
            mvn.distributed.normality(lazy, method=method, **options),
            mvn.normality(whole, method=method, **options),
            rel_tol=1e-8,
        )
