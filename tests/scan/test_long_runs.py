"""Interrupts, failures, progress, concurrency and limits."""

import _thread
import importlib
import io
import itertools
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import polars_mvn as mvn
from polars_mvn.runtime import memory, progress
from polars_mvn.scan import moments_reducer
from tests.support import ROOT, assert_same_fit, frame, sample


@pytest.fixture
def interruptible():
    """A background job ignores Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def settings():
    # A fit may load SciPy's BLAS, which must not count as a change.
    importlib.import_module("scipy.linalg")
    return (
        [library["num_threads"] for library in threadpool_info()],
        pl.Config.state(),
        threading.active_count(),
    )


def endless(data, produced, as_frame):
    def rows(*_):
        for i in itertools.count():
            produced.append(i)
            yield data if as_frame else data.to_arrow().to_batches()[0]

    if as_frame:
        return pl.io.plugins.register_io_source(rows, schema=data.schema)
    return pa.RecordBatchReader.from_batches(data.to_arrow().schema, rows())


def assert_stops(produced):
    for _ in range(100):
        before = len(produced)
        time.sleep(0.1)
        if len(produced) == before:
            return
    pytest.fail("The query is still running.")


@pytest.mark.parametrize("as_frame", [True, False])
def test_ctrl_c_stops_an_endless_scan(interruptible, as_frame):
    data, produced = sample(0, [50_000], 3), []
    with threadpool_limits(2):
        before = settings()
        (timer := threading.Timer(0.5, _thread.interrupt_main)).start()
        with pytest.raises(KeyboardInterrupt) as kept:
            mvn.fit(endless(data, produced, as_frame), group_by="g")
        timer.join()
        assert_stops(produced)
        assert kept.traceback
        assert settings() == before


def test_an_error_stops_the_query_even_while_its_traceback_is_kept():
    data, produced = sample(0, [50_000], 3).with_columns(x=None).cast(pl.Float64), []
    with pytest.raises(mvn.InputError) as kept:
        mvn.fit(endless(data, produced, True), missing="raise")
    assert_stops(produced)
    assert kept.traceback


@pytest.mark.parametrize("row_group", [100, None])
def test_an_error_leaves_no_file_open(batch_rows, tmp_path, row_group):
    batch_rows(50)
    sample(0, [5000], 2).with_columns(pl.col("x").shift(200)).write_parquet(
        tmp_path / "a.parquet", row_group_size=row_group
    )
    before = settings()
    with pytest.raises(mvn.InputError) as kept:
        mvn.fit(tmp_path, missing="raise")
    assert kept.traceback
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
    assert settings() == before


def test_concurrent_fits_are_right_and_restore_blas(engine, batch_rows):
    frames = [sample(seed, [900, 700, 20], 2 + seed) for seed in range(8)]
    expected = [mvn.fit(data, group_by="g") for data in frames]
    batch_rows(64)
    with threadpool_limits(2):
        before = settings()
        with ThreadPoolExecutor(4) as pool:
            fits = list(pool.map(lambda data: mvn.fit(data.lazy(), group_by="g"), frames))
        assert settings() == before
    for fit, other in zip(fits, expected, strict=True):
        assert_same_fit(fit, other)


@pytest.mark.parametrize(
    ("terminal", "long", "option", "shown"),
    [
        (True, True, None, True),
        (True, False, None, False),
        (False, True, None, False),
        (False, False, True, True),
        (True, True, False, False),
    ],
)
def test_the_bar_shows_in_a_terminal_once_a_run_is_long(
    monkeypatch, batch_rows, tmp_path, terminal, long, option, shown
):
    class Output(io.StringIO):
        def isatty(self):
            return terminal

    batch_rows(100)
    sample(0, [2000], 2).write_parquet(tmp_path / "a.parquet", row_group_size=100)
    monkeypatch.setattr(sys, "stderr", output := Output())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0 if long else 1e9)
    threads = threading.active_count()
    mvn.fit(tmp_path, progress=option)
    assert ("2.00k/2.00k" in output.getvalue()) if shown else not output.getvalue()
    assert threading.active_count() == threads


def test_a_state_too_large_for_memory_is_refused(engine, monkeypatch):
    for module in (memory, moments_reducer):
        monkeypatch.setattr(module, "available_memory", lambda: 10**9)
    data = pl.DataFrame({"e": np.ones((3000, 500), np.float32), "g": np.arange(3000)})
    with pytest.raises(
        mvn.TooLargeError, match=r"3,000 or more groups × 500 columns take 6\.0 GB.*pooled_only"
    ):
        data.mvn.fit(group_by="g")
    assert len(data.mvn.fit(group_by="g", pooled_only=True).n) == 3000


def test_more_pairs_than_memory_holds_are_refused():
    fit = frame(np.ones((10**6, 1)), g=np.arange(10**6)).mvn.fit(group_by="g")
    with pytest.raises(MemoryError, match=r"499,999,500,000 pairs.*reference=.*within="):
        fit.hotelling_pairwise()
    assert repr(fit).endswith("and 999,990 more groups")


def run(code, **options):
    return subprocess.run(
        [sys.executable, "-W", "error", "-c", code],
        check=True,
        capture_output=True,
        text=True,
        **options,
    ).stdout


def test_a_small_analysis_imports_nothing_heavy():
    code = """
import sys, polars as pl, polars_mvn
heavy = {"numba", "duckdb", "pyarrow", "pandas", "scipy.stats", "altair", "dask", "formulaic"}
print(heavy.union({"scipy"}) & set(sys.modules))
pl.read_csv("data/iris.csv").mvn.fit(group_by="species").hotelling_pairwise()
print(heavy & set(sys.modules))
"""
    assert run(code, cwd=ROOT).split() == ["set()", "set()"]
