"""`fit_em` and `normality` against a plain fit, EM against R, and its slow cases."""

import shutil
import subprocess
import warnings

import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.harness import FOLDER, best, row, table, wanted
from benchmarks.workloads import M, Workload

R_ROWS = 200_000
LAVAAN = """
x <- read.csv(commandArgs(TRUE)[1]); suppressMessages(library(lavaan))
cat(system.time(lavCor(x, missing = "ml", output = "cov"))[["elapsed"]])
"""


def em():
    whole, rng = Workload(10 * M, 10, 1).frame(), np.random.default_rng(0)
    data = whole.select(
        pl.when(pl.Series(rng.random(len(whole)) > 0.1)).then(name) for name in whole.columns
    ).rechunk()
    FOLDER.mkdir(exist_ok=True)
    data.write_parquet(path := FOLDER / "incomplete.parquet")
    table(
        "10M × 10 with 10% of values missing, seconds", "source", "fit", "fit_em", "ratio", "impute"
    )
    for name, source, lazy in [
        ("zstd Parquet", path, pl.scan_parquet(path)),
        ("in memory", data, data.lazy()),
    ]:
        plain, (seconds, found) = best(lambda: mvn.fit(source))[0], best(lambda: mvn.fit_em(source))
        row(
            name,
            plain,
            seconds,
            seconds / plain,
            best(lambda: lazy.select(found.impute()).collect(), 2)[0],
        )
    if not shutil.which("Rscript"):
        print("\nR with lavaan is not installed, so it was not timed.")
        return
    data.head(R_ROWS).write_csv(path := FOLDER / "incomplete.csv")
    peer = (
        float(
            subprocess.run(["Rscript", "-e", LAVAAN, path], check=True, capture_output=True).stdout
        )
        / R_ROWS
    )
    table("Microseconds a row, in memory", "fit_em, 10M rows", f"lavaan, {R_ROWS:,} rows", "ratio")
    row(seconds / 10, peer * M, peer * M / (seconds / 10))


def iterations():
    table("E steps on slow cases", "case", "rows", "columns", "steps", "seconds")
    rng = np.random.default_rng(0)
    for name, n, p, starts, share in [
        ("staggered starts", 2500, 30, 2440, 0),
        ("staggered starts, 0.2% missing besides", 2500, 30, 2440, 0.002),
        ("80% missing", 2000, 8, 0, 0.8),
        ("90% missing", 5000, 6, 0, 0.9),
    ]:
        x = rng.normal(size=(n, 1)) + rng.normal(size=(n, p))
        x[(np.arange(n)[:, None] < np.linspace(0, starts, p)) | (rng.random((n, p)) < share)] = (
            np.nan
        )
        data = pl.DataFrame(x)
        seconds, found = best(lambda: mvn.fit_em(data, max_iterations=20_000), 2)
        row(name, n, p, found.iterations, seconds)


def normality():
    table("50M × 8 in 10 groups, seconds", "source", "fit", "normality", "ratio")
    path = Workload(50 * M, 8, 10).path()
    for name, source in [("zstd Parquet", path), ("in memory", pl.read_parquet(path))]:
        plain, tests = (
            best(lambda: entry(source, group_by="g"), 3)[0] for entry in (mvn.fit, mvn.normality)
        )
        row(name, plain, tests, tests / plain)


def main():
    warnings.simplefilter("ignore", mvn.DroppedRowsWarning)
    for part in (em, iterations, normality):
        if wanted(part.__name__):
            part()
