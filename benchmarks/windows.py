"""A matrix for every row against numbagg, pandas and Polars; and windows of one-row groups."""

from itertools import combinations_with_replacement

import numbagg
import numpy as np
import pandas as pd
import polars as pl
import psutil

import polars_mvn as mvn
from benchmarks.harness import apart, best, peak_memory, row, table, wanted

ROWS, COLUMNS, GROUPS = 1_000_000, 8, 1000
WINDOWS, HALF_LIFE = (20, 1000, 100_000), 20
NAMES = [f"x{j}" for j in range(COLUMNS)]


def series(rows):
    values = np.random.default_rng(0).normal(size=(rows, COLUMNS))
    return values, pl.DataFrame(values, NAMES).with_columns(t=pl.int_range(rows))


def all_pairs(window):
    return [
        pl.rolling_cov(a, b, window_size=window).alias(a + b)
        for a, b in combinations_with_replacement(NAMES, 2)
    ]


def seconds(work):
    """After one call, in which Numba compiles."""
    work()
    return best(work)[0]


def expressions():
    values, data = series(ROWS)
    table(
        f"A matrix for each of {ROWS:,} rows × {COLUMNS}, seconds",
        *("job", "polars_mvn", "numbagg", "pandas", "best of those ÷ ours", "Polars, all pairs"),
    )

    def compare(job, ours, fast, frame, pairs=None):
        own, peers = seconds(lambda: data.select(ours)), (seconds(fast), best(frame, 1)[0])
        polars = "" if pairs is None else seconds(lambda: data.select(pairs))
        row(job, own, *peers, min(peers) / own, polars)

    for window in WINDOWS:
        compare(
            f"rolling_cov, window {window:,}",
            mvn.expr.rolling_cov(NAMES, window),
            lambda: numbagg.move_covmatrix(values, window=window),
            lambda: pd.DataFrame(values).rolling(window).cov(),
            all_pairs(window),
        )
    compare(
        "ewm_cov",
        mvn.expr.ewm_cov(NAMES, half_life=HALF_LIFE),
        lambda: numbagg.move_exp_nancovmatrix(values, alpha=1 - 0.5 ** (1 / HALF_LIFE)),
        lambda: pd.DataFrame(values).ewm(halflife=HALF_LIFE).cov(),
    )
    group = pl.col("t") % GROUPS
    ours = mvn.expr.rolling_cov(NAMES, WINDOWS[0]).over(group)
    pairs = [pair.over(group) for pair in all_pairs(WINDOWS[0])]
    own, polars = (seconds(lambda: data.select(job)) for job in (ours, pairs))
    row(f"rolling_cov over {GROUPS:,} groups", own, "", "", "", polars)


def one_row_groups():
    _, data = series(ROWS)
    fit = mvn.fit(data, group_by="t")
    table(
        f"Windows of {ROWS:,} one-row groups, seconds", "job", "Fit", "Polars, all pairs", "ratio"
    )
    for window in WINDOWS:
        own = seconds(lambda: fit.rolling("t", window))
        polars = seconds(lambda: data.select(all_pairs(window)))
        row(f"rolling, window {window:,}", own, polars, own / polars)
    row("ewm", seconds(lambda: fit.ewm("t", HALF_LIFE)), "", "")


def peak_ratio(rows, window, grouped):
    _, data = series(rows)
    expr = mvn.expr.rolling_cov(NAMES, window)
    expr = expr.over(pl.col("t") % GROUPS) if grouped else expr
    data.head(10_000).select(expr)
    before = psutil.Process().memory_info().rss / 1e6
    with peak_memory() as peak:
        result = data.select(expr)
    return (peak[0] - before) / (len(result) * 8 * COLUMNS**2 / 1e6)


def memory():
    table("rolling_cov's peak memory over its output", "window", "groups", "compiled", "NumPy")
    for window, grouped in [(WINDOWS[0], False), (ROWS // 2, False), (WINDOWS[0], True)]:
        ratios = (
            apart(peak_ratio, ROWS, window, grouped, POLARS_MVN_ENGINE=engine)
            for engine in ("compiled", "numpy")
        )
        row(f"{window:,}", GROUPS if grouped else 1, *ratios)


def main():
    for part in (expressions, one_row_groups, memory):
        if wanted(part.__name__):
            part()
