"""Peak resident memory, each row in a process of its own."""

import resource

import numpy as np
import polars as pl
import psutil

import polars_mvn as mvn
from benchmarks.harness import FOLDER, apart, peak_memory, row, table, timed, wanted
from benchmarks.workloads import M, Workload

BASE = Workload(5 * M, 32, 100)
CAP = 4 * 10**9


def fit(workload, times=1, lazy=False, **options):
    paths = [workload.path()] * times
    with peak_memory() as peak:
        seconds, found = timed(
            lambda: mvn.fit(
                pl.scan_parquet(paths) if lazy else paths,
                group_by=workload.keys,
                progress=False,
                **options,
            )
        )
    assert np.sum(found.n) == workload.rows * times
    arrays = (found.n, found.mean, found.pooled_scatter if options else found.scatter)
    return seconds, peak[0], sum(np.asarray(array).nbytes for array in arrays) / 1e6


def lazy_fit(workload, times):
    return fit(workload, times, lazy=True)


def pooled_fit(workload):
    return fit(workload, pooled_only=True)


def score(workload, times):
    found = mvn.fit(workload.path(), group_by="g")
    query = pl.scan_parquet([workload.path()] * times).select("g", found.mahalanobis_squared())
    with peak_memory() as peak:
        seconds, _ = timed(lambda: query.sink_parquet(FOLDER / "scores.parquet"))
    return seconds, peak[0], ""


def normality(workload, times):
    with peak_memory() as peak:
        seconds, _ = timed(
            lambda: mvn.normality([workload.path()] * times, group_by="g", progress=False)
        )
    return seconds, peak[0], ""


def refusal():
    def batches(*_):
        for start in range(0, M, 5000):
            yield pl.DataFrame(
                {"e": np.ones((5000, 500), np.float32), "g": np.arange(start, start + 5000)}
            )

    source = pl.io.plugins.register_io_source(batches, schema=next(batches()).schema)
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    def attempt():
        try:
            mvn.fit(source, group_by="g")
        except mvn.TooLargeError as error:
            return str(error)
        raise SystemExit("It was not refused.")

    with peak_memory() as peak:
        seconds, message = timed(attempt)
    return seconds, peak[0], message


def main():
    beyond = int(psutil.virtual_memory().total * 1.1 // (BASE.rows * BASE.p * 8)) + 1
    narrow = Workload(10 * M, 8, 100)
    table("Peak memory", "run", "seconds", "peak MB", "n, mean and scatter, MB")
    for name, function, workload, *rest in [
        ("path", fit, BASE),
        ("path, 10 times over", fit, BASE, 10),
        (
            f"path, {beyond} times over ({beyond * BASE.rows * BASE.p * 8 / 1e9:.0f} GB decoded)",
            fit,
            BASE,
            beyond,
        ),
        ("LazyFrame", lazy_fit, BASE, 1),
        ("LazyFrame, 10 times over", lazy_fit, BASE, 10),
        ("LazyFrame, to stay under 600 MB", lazy_fit, Workload(10 * M, 24, 70), 1),
        ("LazyFrame", lazy_fit, Workload(12 * M, 32, 100, stored="1M-row groups"), 1),
        ("path", fit, Workload(10 * M, 32, 100, stored="one row group")),
        ("LazyFrame", lazy_fit, Workload(10 * M, 32, 100, stored="one row group"), 1),
        ("path", fit, Workload(10 * M, 32, 100, values="compressible")),
        ("path", fit, Workload(10 * M, 8, 100, stored="Arrow IPC")),
        ("path", fit, Workload(10 * M, 8, M, "sparse")),
        ("pooled_only", pooled_fit, Workload(4 * M, 64, M, values="Float32")),
        ("path", fit, Workload(30_000, 2000, 1, values="Float32")),
        ("scores to sink_parquet", score, narrow, 1),
        ("scores to sink_parquet, 10 times over", score, narrow, 10),
        ("normality", normality, narrow, 1),
        ("normality, 5 times over", normality, narrow, 5),
    ]:
        if wanted(name := f"{workload.name}: {name}"):
            apart(workload.path)
            row(name, *apart(function, workload, *rest))
    for threads, workload in (64, Workload(10 * M, 24, 70)), (16, Workload(200_000, 768, 50)):
        if wanted(name := f"{workload.name}: path, {threads} threads"):
            apart(workload.path)
            row(name, *apart(fit, workload, POLARS_MAX_THREADS=str(threads)))
    if wanted("refusal"):
        seconds, peak, message = apart(refusal)
        row(f"1M groups × 500 under a cap of {CAP / 1e9:.0f} GB: refused", seconds, peak, "")
        print(f"\n{message}")
