"""Pairwise correlations beside Polars, numbagg and pandas, each given its own kind of input."""

from itertools import combinations

import numbagg
import numpy as np
import pandas as pd
import polars as pl

import polars_mvn as mvn
from benchmarks.harness import best, row, table, wanted

# Polars needs an expression for each pair, and beyond this many it is far behind the others.
MAX_EXPRESSIONS = 5000


def scattered(rows, p, share):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(p, rows)) + rng.normal(size=rows)
    values[rng.random((p, rows)) < share] = np.nan
    return values


def staggered(rows, p):
    """Random walks that start on different days, so that many pairs are summed twice."""
    values = scattered(rows, p, 0).cumsum(axis=1)
    values[np.arange(rows) < np.linspace(0, 0.95 * rows, p)[:, None]] = np.nan
    return values


def as_frame(values):
    return pl.DataFrame({f"x{j}": column for j, column in enumerate(values)}, nan_to_null=True)


def polars_pairs(frame):
    return [pl.corr(a, b).alias(f"{a} {b}") for a, b in combinations(frame.columns, 2)]


def compare(name, values):
    """`values` is (p, rows), which is how numbagg takes them and how pandas stores them."""
    frame, other = as_frame(values), pd.DataFrame(values.T)

    def ours():
        return mvn.fit_pairwise(frame).corr()

    # Both load their compiled code first.
    ours()
    numbagg.nancorrmatrix(values[:2])
    seconds, found = best(ours)
    peers = {"Polars": None, "numbagg": best(lambda: numbagg.nancorrmatrix(values))[0]}
    if len(values) * (len(values) - 1) / 2 <= MAX_EXPRESSIONS:
        peers["Polars"] = best(lambda: frame.select(polars_pairs(frame)))[0]
    peers["pandas"], expected = best(other.corr)
    np.testing.assert_allclose(found, expected, atol=1e-9)
    ratio = min(filter(None, peers.values())) / seconds
    row(name, seconds, *(peer or "not run" for peer in peers.values()), ratio)


def grouped(rows, p, groups):
    frame = as_frame(scattered(rows, p, 0.1))
    keyed = frame.with_columns(g=np.random.default_rng(0).integers(groups, size=rows))
    ours = best(lambda: mvn.fit_pairwise(keyed, group_by="g").corr())[0]
    peer = best(lambda: keyed.group_by("g").agg(polars_pairs(frame)))[0]
    row(f"{rows:,} × {p} in {groups:,} groups", ours, peer, peer / ours)


def main():
    headings = "fit_pairwise", "Polars", "numbagg", "pandas", "best peer / ours"
    table("Pairwise correlations, seconds", "data", *headings)
    for name, make in {
        "1M × 32, 10% nulls": lambda: scattered(1_000_000, 32, 0.1),
        "10,000 × 500, 10% nulls": lambda: scattered(10_000, 500, 0.1),
        "1M × 32, 90% nulls": lambda: scattered(1_000_000, 32, 0.9),
        "10,000 × 500, staggered prices": lambda: staggered(10_000, 500),
    }.items():
        if wanted(name):
            compare(name, make())
    if wanted("groups"):
        table("By group, with 10% nulls, seconds", "data", "fit_pairwise", "Polars", "ratio")
        for groups in (100, 100_000):
            grouped(1_000_000, 8, groups)
