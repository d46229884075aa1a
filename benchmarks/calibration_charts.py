"""False alarms of the control charts, by simulation, when each baseline is estimated."""

import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.harness import row, table

ALPHA, RUN_LENGTH, SMOOTHING = 0.0027, 200, 0.1
# A run this long is cut short, which only a baseline that hardly ever alarms can reach.
LONGEST = 100 * RUN_LENGTH


def rows(draw, keys, p):
    return keys.hstack(pl.DataFrame(draw(size=(len(keys), p))))


def repeated(experiments, size):
    return pl.DataFrame({"e": np.arange(experiments).repeat(size)})


def percent(alarms):
    return f"{100 * alarms.mean():.2f}%"


def subgroups(rng, experiments):
    table(f"Subgroups that alarm at alpha = {ALPHA}", "subgroups", "p", "phase I", "phase II")
    for sizes, p in [([4] * 20, 2), ([1, 2, 5, 12] * 3, 5)]:
        batch = np.tile(np.arange(len(sizes)).repeat(sizes), experiments)
        keys = repeated(experiments, sum(sizes)).with_columns(batch=batch)
        old, new = (mvn.fit(rows(rng.normal, keys, p), group_by=keys.columns) for _ in range(2))
        found = (new.subgroup_t2(ALPHA, reference=fit, within="e") for fit in (None, old))
        name = f"{len(sizes)} of {' or '.join(map(str, sorted(set(sizes))))} rows"
        row(name, str(p), *(percent(frame["t2"] > frame["upper"]) for frame in found))


def heavy_tails(rng, experiments):
    table(f"New t₅ rows that alarm at alpha = {ALPHA}", "baseline", "p", "exact", "empirical")
    for n, p in [(400, 20), (2000, 4)]:
        history, new = (
            rows(lambda size: rng.standard_t(5, size), repeated(experiments, size), p)
            for size in (n, 400)
        )
        fit = mvn.fit(history, group_by="e")
        d2 = new.select(fit.mahalanobis_squared()).to_series()
        limits = (fit.control_limit(ALPHA, rows="new", source=s)["upper"] for s in (None, history))
        row(f"{n:,} rows", str(p), *(percent(d2 > upper[new["e"]]) for upper in limits))


def run_lengths(rng, fit, upper):
    """The rows up to each baseline's first false alarm."""
    mean, precision = fit.mean, fit.precision() * (2 - SMOOTHING) / SMOOTHING
    lengths, running, z = np.zeros(len(mean)), np.arange(len(mean)), np.zeros(mean.shape)
    for _ in range(LONGEST):
        lengths[running] += 1
        z = SMOOTHING * (rng.normal(size=z.shape) - mean[running]) + (1 - SMOOTHING) * z
        quiet = np.einsum("gi,gij,gj->g", z, precision[running], z) <= upper[running]
        if not len(running := running[quiet]):
            break
        z = z[quiet]
    return lengths


def mewma(rng, experiments):
    table(
        f"MEWMA at run length {RUN_LENGTH}: the limit, and the mean (median) rows to a false alarm",
        *("baseline", "p", "known", "estimated"),
    )
    for n, p in [(30, 2), (100, 2), (300, 2), (2000, 2), (100, 10), (2000, 10)]:
        fit, cells = mvn.fit(rows(rng.normal, repeated(experiments, n), p), group_by="e"), []
        for method in ("known", "estimated"):
            upper = fit.mewma_limit(RUN_LENGTH, smoothing=SMOOTHING, method=method)["upper"]
            lengths = run_lengths(rng, fit, upper.to_numpy())
            cells.append(f"{upper[0]:.2f}: {lengths.mean():,.0f} ({np.median(lengths):,.0f})")
        row(f"{n:,} rows", str(p), *cells)


def main(experiments=2000):
    rng = np.random.default_rng(0)
    subgroups(rng, 10 * experiments)
    heavy_tails(rng, experiments // 2)
    mewma(rng, experiments)
