"""S3 and Dask, against servers that these tests start on loopback."""

import pytest
from distributed import Client

import polars_mvn as mvn
from polars_mvn.cache import runners
from polars_mvn.sources import stores
from tests.sources.test_urls import BY_POLARS, bucket, client, options  # noqa: F401
from tests.support import B, assert_same_fit, frame, sample


@pytest.fixture(scope="module")
def cluster():
    # Without an address, the scheduler takes port 8787, and warns if another one has it.
    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, threads_per_worker=2, **local) as started:
        yield started


def test_objects_are_told_apart_by_their_etags(lake, bucket, options, monkeypatch):  # noqa: F811
    def put(key, rows):
        plainly = {"compression": "uncompressed", "statistics": False}
        bucket.put(key, frame(rows), lambda data, file: data.write_parquet(file, **plainly))

    # Every object seems to have been written long ago, in the same second.
    monkeypatch.setattr(stores, "_seconds", lambda _: 10**9)
    arguments = {"source": bucket.url, "group_by": "k", "storage_options": options}
    for key in ("k=1/alpha", "k=2/bravo", "k=2/charlie"):
        put(f"{key}.parquet", B)
    assert lake.check(**arguments) == ["alpha", "bravo", "charlie"]
    put("k=2/bravo.parquet", B + 10)
    bucket.client.delete_object(Bucket=bucket.name, Key="k=1/alpha.parquet")
    assert lake.check(**arguments) == ["bravo"]
    stored = b"".join(entry.read_bytes() for entry in lake.entries())
    assert b"alpha" not in stored
    assert b"dummy" not in stored
    lake.put("k=1/local", frame(B))
    lake.check(group_by="k")
    assert lake.fit(**arguments).mean.tolist() == [[8, 8]]
    assert lake.read == []


def test_a_store_without_versions_is_refused(lake, bucket, options):  # noqa: F811
    with pytest.raises(mvn.InputError, match="could not tell"):
        lake.fit(source=bucket.url, storage_options=options | BY_POLARS)


@pytest.mark.parametrize("pooled_only", [False, True])
def test_a_cluster_shares_the_cache_and_splits_large_files(lake, cluster, monkeypatch, pooled_only):
    def check():
        lake.read.clear()
        found = mvn.distributed.fit(lake.path, **arguments, cache=lake.cache, client=cluster)
        assert_same_fit(found, mvn.fit(lake.path, **arguments), pooled_only)
        return sorted(lake.read)

    monkeypatch.setattr(runners, "LARGE_FILE", 10_000)
    files, arguments = lake.fill(4), {"group_by": "g", "pooled_only": pooled_only}
    assert check() == list("0123")
    files[2].unlink()
    sample(0, [900, 900], 2).write_parquet(lake.path / "large.parquet", row_group_size=450)
    read = check()
    assert (set(read), len(read) > 1) == ({"large"}, True)
    lake.put(7, sample(7, [4], 2))
    assert lake.check(**arguments) == ["7"]
    assert check() == []
