"""`fit(cache=)` against a plain fit: the first run, refreshes, and the space on disk."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.harness import FOLDER, best, row, table, timed, wanted


class Lake(NamedTuple):
    files: int
    rows: int
    groups: int
    pooled_only: bool = False
    columns: int = 8

    @property
    def name(self):
        shape = f"{self.files:,} files of {self.rows:,} × {self.columns}, {self.groups:,} groups"
        return shape + ", pooled" * self.pooled_only

    def write(self, folder, number):
        rng = np.random.default_rng(number)
        rows = pl.DataFrame(rng.normal(size=(self.rows, self.columns)), orient="row")
        rows = rows.with_columns(g=rng.integers(self.groups, size=self.rows))
        rows.write_parquet(folder / f"{number:05}.parquet", mkdir=True)


LAKES = [
    Lake(100, 500_000, 100),
    Lake(100, 100_000, 100),
    Lake(20_000, 200, 10),
    Lake(20, 500_000, 10_000),
    Lake(20, 500_000, 100_000),
    Lake(20, 500_000, 100_000, pooled_only=True),
]
RUNS = 3


def megabytes(folder):
    return sum(file.stat().st_size for file in folder.iterdir()) / 1e6


def compare(lake, folder):
    data, cache = folder / "data", folder / "cache"

    def fit(**options):
        return mvn.fit(data, group_by="g", pooled_only=lake.pooled_only, progress=False, **options)

    def after(change):
        """The least time of a cached fit that follows `change`."""
        seconds = []
        for run in range(RUNS):
            change(run)
            # A fit waits for a file that was written in the last 20 ms, as few refreshes must.
            time.sleep(0.05)
            took, found = timed(lambda: fit(cache=cache))
            seconds.append(took)
        np.testing.assert_allclose(found.mean, fit().mean, rtol=1e-9, atol=1e-12)
        return min(seconds)

    for number in range(lake.files):
        lake.write(data, number)
    plain, _ = best(fit, RUNS + 1, 60)
    first = after(lambda _: shutil.rmtree(cache, ignore_errors=True))
    sizes = megabytes(data), megabytes(cache)
    unchanged = after(lambda _: None)
    added = after(lambda run: lake.write(data, lake.files + run))
    rewritten = after(lambda run: lake.write(data, lake.files // 2 + run))
    speedups = (plain / seconds for seconds in (unchanged, added, rewritten))
    row(lake.name, plain, first / plain, *speedups, *sizes)


def main(lakes=LAKES):
    table(
        "A cached fit against a plain one",
        "lake",
        "plain, seconds",
        "first run, times as long",
        "unchanged, times as fast",
        "one file added",
        "one file rewritten",
        "data, MB",
        "cache, MB",
    )
    FOLDER.mkdir(parents=True, exist_ok=True)
    for lake in lakes:
        if wanted(lake.name):
            with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
                compare(lake, Path(folder))
