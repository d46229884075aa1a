"""Regression against polars-ds, its row expressions against scikit-learn, and `impute`."""

import warnings

import numpy as np
import polars as pl
import polars_ds as pds
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

import polars_mvn as mvn
from benchmarks.harness import apart, best, peak_memory, row, table, wanted
from benchmarks.workloads import M, Workload

TRAINING_ROWS = 5000


def tables(workload):
    data, (y, *x) = workload.frame(), workload.columns
    ours, found = best(lambda: mvn.fit(data, group_by="g").regress(y))
    # polars-ds fails on HC1 errors under group_by, so those have no peer.
    robust = best(lambda: mvn.fit(data, group_by="g").regress(y, errors="hc1", source=data))[0]
    report = pds.lin_reg_report(*x, target=y, add_bias=True)
    query = data.lazy().group_by("g").agg(report.alias("report")).explode("report").unnest("report")
    peer, expected = min(
        (best(lambda: query.collect(engine=engine)) for engine in ("in-memory", "streaming")),
        key=lambda timing: timing[0],
    )
    np.testing.assert_allclose(
        found.filter(term=x[0])["estimate", "std_error"].to_numpy(),
        expected.filter(features=x[0]).sort("g")[:, 2:4].to_numpy(),
        1e-6,
    )
    row(workload.name, ours, peer, peer / ours, robust)


def many_groups(groups, rows_each):
    data = Workload(rows_each * groups, 8, 1).frame()
    fit = mvn.fit(data.with_columns(g=pl.int_range(pl.len()) // rows_each), group_by="g")
    del data
    row(f"{groups:,}", rows_each, best(lambda: fit.regress("x0"), 3, 10)[0])


def expressions(workload):
    if not any(map(wanted, ("conditional_mean", "project(2)", "reconstruction_error(2)"))):
        return
    data, (y, *x) = workload.frame(), workload.columns
    fit, training, predictors = mvn.fit(data.head(TRAINING_ROWS)), data[:TRAINING_ROWS], data[x]
    line, pca = LinearRegression().fit(training[x], training[y]), PCA(2).fit(training)

    def error():
        rest = pca.inverse_transform(pca.transform(data))
        rest -= data.to_numpy()
        return np.einsum("ij,ij->i", rest, rest)

    for name, make, peer in [
        ("conditional_mean", lambda: fit.conditional_mean(y), lambda: line.predict(predictors)),
        ("project(2)", lambda: fit.project(2), lambda: pca.transform(data)),
        ("reconstruction_error(2)", lambda: fit.reconstruction_error(2), error),
    ]:
        if wanted(name):
            # The first call may compile.
            data.select(make())
            (ours, found), (theirs, expected) = best(lambda: data.select(make())), best(peer)
            np.testing.assert_allclose(found.to_series().to_numpy(), expected, 1e-6, 1e-6)
            row(workload.name, name, ours, theirs, theirs / ours)


def impute(workload, share):
    whole, rng = workload.frame(), np.random.default_rng(0)
    data = whole.with_columns(
        pl.when(pl.Series(rng.random(len(whole)) > share)).then(name).alias(name)
        for name in workload.columns
    ).rechunk()
    keys = workload.keys or None
    plain = best(lambda: mvn.fit(data, group_by=keys, missing="drop"))[0]
    em = mvn.fit_em(data, group_by=keys)
    ours = best(lambda: data.select(em.impute()))[0]
    # The floor for any result of this size.
    filled = best(lambda: data.select(pl.col(workload.columns).fill_null(0)))[0]
    row(workload.name, f"{share:.0%}", plain, filled, ours, ours / plain)


def coverage(rows, count):
    """The share of 95% intervals that hold a slope of 1 or a correlation of 0.6."""
    x, e = np.random.default_rng(rows).normal(size=(2, count * rows))
    columns = {"x": x, "even": x + 4 / 3 * e, "growing": x + x * e}
    data = pl.DataFrame({**columns, "g": np.arange(len(x)) // rows})
    fit = mvn.fit(data, group_by="g")

    def share(found, truth):
        return f"{((found['lower'] <= truth) & (truth <= found['upper'])).mean():.1%}"

    slopes = [
        share(fit.regress(y, "x", **options).filter(term="x"), 1)
        for y in ("even", "growing")
        for options in ({}, {"errors": "hc1", "source": data})
    ]
    row(rows, *slopes, share(fit.select(["x", "even"]).corr_test(), 0.6))


def peaks(path):
    """The highest memory during HC1 errors, and during predictions that stream."""
    fit = mvn.fit(path, group_by="g")
    with peak_memory() as robust:
        fit.regress("x0", errors="hc1", source=path)
    scores = fit.conditional_mean("x0").sum(), fit.project(2).arr.first().sum()
    with peak_memory() as streaming:
        pl.scan_parquet(path).select(scores).collect(engine="streaming")
    return robust[0], streaming[0]


def main(m=M):
    warnings.simplefilter("ignore", mvn.DroppedRowsWarning)
    memory = {"stored": "in memory"}
    table("From rows to a finished table, seconds", "rows", "ours", "polars-ds", "ratio", "HC1")
    for groups in (100, m // 50) * wanted("tables"):
        tables(Workload(m, 8, groups, **memory))

    table("regress on a fit of 8 columns", "groups", "rows in each", "seconds")
    for rows_each in (12, 30) * wanted("many groups"):
        many_groups(m, rows_each)

    table("Row expressions on one frame, seconds", "rows", "call", "ours", "scikit-learn", "ratio")
    for workload in Workload(10 * m, 8, 1, **memory), Workload(m, 64, 1, **memory):
        expressions(workload)

    table("impute, seconds", "rows", "missing", "fit", "fill_null(0)", "impute", "impute ÷ fit")
    for groups, share in [(1, 0.1), (1, 0.01), (10, 0.1)] * wanted("impute"):
        impute(Workload(10 * m, 10, groups, **memory), share)

    table(
        "Coverage of 95% intervals, when the residual spread is even or grows with the predictor",
        *("rows", "even", "even, HC1", "growing", "growing, HC1", "correlation"),
    )
    for rows in (10, 30, 100, 300) * wanted("coverage"):
        coverage(rows, m // 100)

    table("Peak memory from Parquet, MB", "rows", "HC1 errors", "row expressions")
    for rows in (10 * m, 50 * m) * wanted("memory"):
        workload = Workload(rows, 8, 10)
        row(workload.name, *apart(peaks, workload.path()))
