"""A fit covers each row of one version of its files exactly once, or raises."""

import os
import pickle
import platform

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import polars_mvn as mvn
from polars_mvn.sources.base import Request
from polars_mvn.sources.opening import open_source
from tests.support import B, frame

WRITERS = {
    "parquet": lambda data, path: data.write_parquet(path, row_group_size=1000),
    "arrow": lambda data, path: data.write_ipc(path, record_batch_size=1000),
    "arrows": lambda data, path: pl.concat(data.iter_slices(1000)).write_ipc_stream(path),
    "csv": pl.DataFrame.write_csv,
}


def write(path, value):
    WRITERS[path.suffix[1:]](frame(np.full((4000, 2), float(value))), path)
    # Some kernels keep a file's times to a few milliseconds only.
    os.utime(path, (value, value))
    return path


def replace(path):
    # With the same size and time, as `rsync` or `cp -p` may leave it.
    os.utime(other := write(path.with_stem("new"), 2), (1, 1))
    other.replace(path)


def append(path):
    with path.open("ab") as file:
        file.write(b"2,2\n")


CHANGES = {
    "replaced": replace,
    "rewritten": lambda path: write(path, 2),
    "truncated": lambda path: os.truncate(path, 100),
    "appended to": append,
    "deleted": os.unlink,
}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_during_a_pass_is_named(tmp_path, suffix, change):
    path = write(tmp_path / f"a.{suffix}", 1)
    chunks = (c for piece in open_source(path).pieces(Request(("x", "y"), 500)) for c in piece())
    first = next(chunks)
    CHANGES[change](path)
    with pytest.raises(mvn.ReadError, match=rf"a\.{suffix} (changed|was deleted) after"):
        list(chunks)
    assert set(first.frame["x"]) == {1}


@pytest.mark.parametrize("route", [str, ds.dataset, pl.scan_parquet])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_between_passes_is_named(tmp_path, route, change):
    write(tmp_path / "a.parquet", 1)
    path = write(tmp_path / "b.parquet", 1)
    source = open_source(route(tmp_path))
    assert len(source.collect()) == 8000
    CHANGES[change](path)
    with pytest.raises(mvn.ReadError, match=r"b\.parquet (changed|was deleted) after"):
        source.collect()


def test_a_file_that_appears_between_passes_is_in_neither(tmp_path):
    write(tmp_path / "a.parquet", 1)
    source = open_source(tmp_path)
    write(tmp_path / "b.parquet", 2)
    assert set(source.collect()["x"]) == {1}


def test_a_worker_on_another_machine_goes_by_size_and_time(tmp_path, monkeypatch):
    path = write(tmp_path / "a.arrow", 1)
    sent = pickle.loads(pickle.dumps(open_source(path)))
    write(tmp_path / "copy.arrow", 1).replace(path)
    monkeypatch.setattr(platform, "node", lambda: "another")
    assert len(sent.collect()) == 4000
    write(path, 2)
    with pytest.raises(mvn.ReadError, match="changed"):
        sent.collect()


def test_an_arrow_stream_that_is_cut_anywhere_or_doubled_is_refused(tmp_path):
    sink, batch = pa.BufferOutputStream(), pa.record_batch({"x": [1.0, 0.0]})
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        for _ in range(3):
            writer.write(batch)
    whole, path = sink.getvalue().to_pybytes(), tmp_path / "a.arrows"
    for contents in (2 * whole, *(whole[:size] for size in range(0, len(whole), 4))):
        path.write_bytes(contents)
        with pytest.raises(mvn.ReadError, match=r"a\.arrows"):
            mvn.fit(path)
    path.write_bytes(whole)
    assert mvn.fit(path).n == 6


def test_a_file_reached_in_two_ways_is_read_once(tmp_path):
    frame(B).write_parquet(path := tmp_path / "day=1/a.parquet", mkdir=True)
    (tmp_path / "current").symlink_to(path.parent)
    (path.parent / "up").symlink_to(tmp_path)
    (path.parent / "b.parquet").symlink_to(path)
    for source in (tmp_path, [tmp_path / "*/a*", tmp_path / "*/*.parquet", path], tmp_path / "**"):
        fit = mvn.fit(source, group_by="day")
        assert (fit.groups.rows(), fit.n.tolist()) == ([(1,)], [4])


def test_repeated_paths_hard_links_and_links_from_two_partitions_are_more_rows(tmp_path):
    frame(B).write_parquet(path := tmp_path / "a.parquet")
    (tmp_path / "b.parquet").hardlink_to(path)
    assert [mvn.fit(source).n for source in ([path] * 3, tmp_path, [tmp_path] * 2)] == [12, 8, 16]
    for k in (1, 2):
        (tmp_path / f"links/k={k}").mkdir(parents=True)
        (tmp_path / f"links/k={k}/a.parquet").symlink_to(path)
    assert mvn.fit(tmp_path / "links", group_by="k").n.tolist() == [4, 4]


@pytest.mark.parametrize("pattern", ["", "*/*.parquet", "**/*.parquet"])
def test_an_unreadable_folder_is_never_passed_over(tmp_path, monkeypatch, pattern):
    for name in ("open", "locked"):
        frame(B).write_parquet(tmp_path / name / "a.parquet", mkdir=True)

    # Permissions do not bind the superuser, who often runs the tests.
    def scandir(path, real=os.scandir):
        if path.endswith("/locked/"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(mvn.ReadError, match=r"Permission denied.*locked"):
        mvn.fit(tmp_path / pattern)


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("gone")])
def test_a_pipe_or_a_broken_link_among_the_files_is_named(tmp_path, make):
    frame(B).write_parquet(tmp_path / "a.parquet")
    make(tmp_path / "b.parquet")
    with pytest.raises(mvn.ReadError, match=r"b\.parquet"):
        mvn.fit(tmp_path)


def test_a_tilde_is_the_home_folder_only_where_it_can_be(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    frame(B).write_parquet(tmp_path / "~old.parquet")
    assert [mvn.fit(path).n for path in ("~old.parquet", "~o*.parquet", "~/*.parquet")] == [4] * 3


def test_wildcards_in_the_name_of_a_folder_that_exists_are_text(tmp_path, monkeypatch):
    frame(B).write_parquet(tmp_path / "run[1]/a.parquet", mkdir=True)
    monkeypatch.chdir(tmp_path / "run[1]")
    assert mvn.fit("*.parquet").n == 4
