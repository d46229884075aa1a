"""Timing, measuring memory, and printing tables."""

import multiprocessing
import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

import psutil

ROOT = Path(__file__).parents[1]
# Generated inputs are kept here between runs; they take about 35 GB.
FOLDER = Path(
    os.environ.get("MVN_BENCHMARK_DATA", Path(tempfile.gettempdir(), "polars_mvn_benchmarks"))
)
RESULTS = ROOT / "build/benchmarks"
ONLY = ""


def wanted(name):
    return ONLY in name


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def best(work, runs=5, budget=3.0):
    """The least time of up to `runs` calls, and the result. It stops once `budget` is spent."""
    times = []
    while len(times) < runs and sum(times) < budget:
        result = None
        seconds, result = timed(work)
        times.append(seconds)
    return min(times), result


@contextmanager
def peak_memory():
    """Yields a list that ends up holding the process's highest resident size, in MB."""
    process, peak, done = psutil.Process(), [0.0], threading.Event()

    def watch():
        while True:
            peak[0] = max(peak[0], process.memory_info().rss / 1e6)
            if done.wait(0.005):
                return

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def apart(function, *arguments, patience=None, **environment):
    """Call `function` in a new process. None if it takes longer than `patience` seconds."""
    with (
        mock.patch.dict(os.environ, environment),
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        try:
            return pool.apply_async(function, arguments).get(patience)
        except multiprocessing.TimeoutError:
            return None


@contextmanager
def recording(suite):
    """Copy all that is printed to a file in `RESULTS`."""

    class Tee:
        def write(self, text):
            sys.__stdout__.write(text)
            return file.write(text)

        def flush(self):
            sys.__stdout__.flush()
            file.flush()

    RESULTS.mkdir(parents=True, exist_ok=True)
    with (RESULTS / f"{suite}.md").open("w", encoding="utf-8") as file, redirect_stdout(Tee()):
        yield


def table(title, *headings):
    print(f"\n### {title}\n")
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells):
    print(
        "|",
        " | ".join(figure(cell) if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
