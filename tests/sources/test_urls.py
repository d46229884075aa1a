"""URLs, against servers that these tests start on loopback."""

import logging
import pickle
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from uuid import uuid4

import boto3
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pyarrow.fs as pafs
import pytest
from distributed import Client
from moto.server import ThreadedMotoServer

import polars_mvn as mvn
from polars_mvn.sources.files import Files
from polars_mvn.sources.opening import open_source
from tests.sources.test_table_formats import LOGS
from tests.support import A, B, close, frame

# PyArrow has no counterpart of this option, so Polars reads, as it does from Azure or Google.
BY_POLARS = {"aws_unsigned_payload": "false"}
readers = pytest.mark.parametrize("extra", [{}, BY_POLARS], ids=["pyarrow", "polars"])


@pytest.fixture(scope="module")
def options():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield {
            "aws_endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "aws_access_key_id": "dummy",
            "aws_secret_access_key": "dummy",
            "aws_region": "us-east-1",
        }
        server.stop()


@pytest.fixture(scope="module")
def client(options):
    endpoint, key, secret, region = options.values()
    return boto3.client(
        "s3", region, endpoint_url=endpoint, aws_access_key_id=key, aws_secret_access_key=secret
    )


class Bucket:
    def __init__(self, client):
        self.client, self.name = client, uuid4().hex
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, key, data, write=pl.DataFrame.write_parquet):
        if not isinstance(data, bytes):
            write(data, buffer := BytesIO())
            data = buffer.getvalue()
        self.client.put_object(Bucket=self.name, Key=key, Body=data)


@pytest.fixture
def bucket(client):
    return Bucket(client)


@pytest.mark.parametrize(
    ("extra", "end"),
    [({}, ""), ({}, "/*/*.parquet"), (BY_POLARS, "/"), (BY_POLARS, "/*/*.parquet")],
)
def test_a_url_has_the_partitions_and_columns_of_a_path(bucket, options, extra, end):
    data = frame(B, lr=[0.1, 0.1, 0.3, 0.5]).to_pandas().set_index(pd.Index([7, 1, 5, 3], name="i"))
    for code in ("01001", "10001"):
        bucket.put(f"lr=0.1/seed=1/zip={code}/a.parquet", data, pd.DataFrame.to_parquet)
    bucket.put("lr=0.1/seed=1/_SUCCESS", b"")
    url = f"{bucket.url}/lr=0.1/seed=1{end}"
    assert "seed" not in open_source(url, options | extra).schema
    fit = mvn.fit(url, group_by="zip", storage_options=options | extra)
    assert (fit.columns, fit.groups["zip"].to_list()) == (("x", "y", "lr"), ["01001", "10001"])
    close(fit.scatter[:, :2, :2], [A, A])


@readers
@pytest.mark.parametrize("log", list(LOGS)[:2])
def test_a_tables_files_are_refused_at_a_url(bucket, options, extra, log):
    bucket.put("table/data/k=1/a.parquet", frame(B))
    bucket.put(f"table/{log}", b"{}")
    for path in ("table/data/k=1/a.parquet", "**/*.parquet"):
        with pytest.raises(mvn.InputError, match=LOGS[log]):
            mvn.fit(f"{bucket.url}/{path}", storage_options=options | extra)


def test_a_dataset_in_a_bucket_is_held_to_the_same_rules(bucket, options):
    endpoint, key, secret, region = options.values()
    filesystem = pafs.S3FileSystem(
        access_key=key, secret_key=secret, region=region, endpoint_override=endpoint
    )
    bucket.put("k=1/a.parquet", frame(B))
    dataset = ds.dataset(bucket.name, filesystem=filesystem, partitioning="hive")
    assert mvn.fit(dataset).columns == ("x", "y")
    bucket.put("_delta_log/0.json", b"{}")
    with pytest.raises(mvn.InputError, match="scan_delta"):
        mvn.fit(dataset)


def test_an_object_replaced_at_once_by_one_of_its_size_is_noticed(bucket, options):
    bucket.put("a.arrow", frame(B), pl.DataFrame.write_ipc)
    source = pickle.loads(pickle.dumps(open_source(bucket.url, options)))
    assert isinstance(source, Files)
    close(source.collect(), B)
    bucket.put("a.arrow", frame(2 * B), pl.DataFrame.write_ipc)
    with pytest.raises(mvn.ReadError, match=r"a\.arrow changed"):
        source.collect()


def test_settings_may_come_from_the_environment(bucket, options, monkeypatch):
    bucket.put("a.csv", frame(B), pl.DataFrame.write_csv)
    for name, value in options.items():
        monkeypatch.setenv(name.upper(), value)
    close(mvn.fit(f"{bucket.url}/a.csv").scatter, A)


@readers
def test_a_url_that_matches_nothing_is_named(bucket, options, extra):
    with pytest.raises(mvn.ReadError, match=r"none\.parquet"):
        mvn.fit(f"{bucket.url}/none.parquet", storage_options=options | extra)


def test_storage_options_are_only_for_paths():
    with pytest.raises(mvn.InputError, match="storage_options is for URLs"):
        mvn.fit(frame(B), storage_options={"token": "dummy"})


class Ranges(SimpleHTTPRequestHandler):
    def do_GET(self):
        whole = self.server.contents
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        span = range(len(whole))[
            slice(int(first), int(last) + 1) if first else slice(-int(last), None)
        ]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {span[0]}-{span[-1]}/{len(whole)}")
        self.send_header("Content-Length", len(span))
        self.end_headers()
        self.wfile.write(whole[span.start : span.stop])

    def log_message(self, *_):
        pass


def test_files_on_a_web_server(tmp_path):
    for k in (1, 2):
        frame(B).write_parquet(path := tmp_path / f"k={k}/a.parquet", mkdir=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Ranges, directory=tmp_path)) as server:
        server.contents = path.read_bytes()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            urls = [f"http://127.0.0.1:{server.server_port}/k={k}/a.parquet?v=1" for k in (1, 2)]
            close(mvn.fit(urls[0]).scatter, A)
            close(mvn.fit(urls, group_by="k").scatter, [A, A])
        finally:
            server.shutdown()


@readers
def test_dask_workers_see_the_partitions_of_all_the_urls(bucket, options, extra):
    for k in ("1", "a"):
        bucket.put(f"k={k}/a.parquet", frame(B))
    urls = [f"{bucket.url}/k={k}/a.parquet" for k in ("1", "a")]
    with Client(
        processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ):
        fit = mvn.distributed.fit(urls, group_by="k", storage_options=options | extra)
    assert fit.groups["k"].to_list() == ["1", "a"]
    close(fit.scatter, [A, A])


def test_saved_fits_in_a_bucket(bucket, options, tmp_path):
    frame(B).mvn.fit().save(tmp_path / "a.parquet")
    bucket.put("day=1/a.parquet", (tmp_path / "a.parquet").read_bytes())
    assert mvn.from_stats(bucket.url, storage_options=options).groups.to_dicts() == [{"day": 1}]
