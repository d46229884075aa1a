"""The share of true nulls that each test rejects at 5% when normal rows have weights."""

import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.harness import row, table, wanted

EXPERIMENTS, COLUMNS, ARMS = 4000, ["x", "y", "z"], 3
# Each gives the weights (experiments, arms, rows) of arms of so many rows.
SCHEMES = {
    "equal, 14 rows": (14, lambda _, shape: np.ones(shape)),
    "uniform, 20 rows": (20, lambda rng, shape: rng.uniform(size=shape)),
    "half-life 5, 40 rows": (40, lambda _, shape: np.ones(shape) * 0.5 ** (np.arange(40) / 5)),
    "lognormal, 30 rows": (30, lambda rng, shape: rng.lognormal(size=shape)),
    "lognormal, 200 rows": (200, lambda rng, shape: rng.lognormal(size=shape)),
    "one row 20 times the rest, 100 rows": (
        100,
        lambda _, shape: np.ones(shape) * np.r_[20, [1] * 99],
    ),
    "precision, 50 rows": (50, lambda rng, shape: rng.lognormal(size=shape)),
}
TESTS = {
    "`hotelling_one_sample`": lambda fit: fit.hotelling_one_sample(0),
    "`hotelling_two_sample`": lambda fit: fit.hotelling_two_sample(0, 1, within="e"),
    "`manova`, Wilks": lambda fit: fit.manova(within="e").filter(test="wilks"),
    "`repeated_measures`": lambda fit: fit.repeated_measures(within="e").filter(
        method="greenhouse_geisser"
    ),
    "`discriminants`": lambda fit: fit.discriminants(within="e").filter(component=1),
    "`differences`": lambda fit: fit.differences(0, within="e"),
    "`subgroup_t2`": lambda fit: fit.subgroup_t2(within="e"),
    "`regress`": lambda fit: fit.regress("x"),
    "`regress`, pooled": lambda fit: fit.regress("x", covariance="pooled", within="e"),
    "`corr_test`": lambda fit: fit.corr_test(),
    "`canonical_corr`": lambda fit: fit.canonical_corr("x"),
    "`box_m`": lambda fit: fit.box_m(within="e"),
    "`test_cov`, spherical": lambda fit: fit.test_cov("spherical"),
    "`test_cov`, diagonal": lambda fit: fit.test_cov("diagonal"),
    "`test_cov`, given": lambda fit: fit.test_cov(np.eye(len(COLUMNS))),
    "`mauchly`": lambda fit: fit.mauchly(),
}


def experiments(rng, scheme, count):
    """Experiments `e` with arms `g`. Each arm's weights `w` are twice as large as the last's."""
    rows, draw = SCHEMES[scheme]
    e, g, _ = np.indices(shape := (count, ARMS, rows)).reshape(3, -1)
    weights, values = draw(rng, shape).ravel(), rng.normal(size=(len(COLUMNS), len(e)))
    if scheme.startswith("precision"):
        values /= np.sqrt(weights)
    return pl.DataFrame([*values, e, g, weights * 2.0**g], schema=[*COLUMNS, "e", "g", "w"])


def sizes(scheme, count=EXPERIMENTS):
    """Each test's share of rejections, after the median effective size of an arm."""
    rng = np.random.default_rng(0)
    data = experiments(rng, scheme, count)
    fit = mvn.fit(data, COLUMNS, group_by=["e", "g"], weights="w")
    found = {name: test(fit)["p_value"] for name, test in TESTS.items()}
    found["`regress`, HC1"] = fit.regress("x", errors="hc1", source=data, weights="w")["p_value"]
    new = experiments(rng, scheme, count).gather_every(7)
    found["`outlier_p_value`, new rows"] = new.select(fit.outlier_p_value(rows="new")).to_series()
    if scheme.startswith("precision"):
        # These two are about the covariance of a row, which then differs from row to row.
        del found["`test_cov`, given"], found["`outlier_p_value`, new rows"]
    return np.median(fit.n_effective), {name: (p < 0.05).mean() for name, p in found.items()}


def leveraged(rows=500):
    """The sizes of both kinds of errors when the weights depend on the values."""
    x, y = np.random.default_rng(1).normal(size=(2, EXPERIMENTS * rows))
    data = pl.DataFrame({"x": x, "y": y, "w": x * x, "e": np.arange(len(x)) // rows})
    fit = mvn.fit(data, group_by="e", weights="w")
    tables = fit.regress("y"), fit.regress("y", errors="hc1", source=data, weights="w")
    return [(found.filter(term="x")["p_value"] < 0.05).mean() for found in tables]


def main():
    if not (schemes := list(filter(wanted, SCHEMES))):
        return
    effective, found = zip(*map(sizes, schemes), strict=True)
    table("Weights", "", *schemes)
    row("median `n_effective`", *(f"{size:.0f}" for size in effective))
    for name in found[0]:
        row(name, *(f"{100 * shares[name]:.1f}" if name in shares else "" for shares in found))
    table("A slope, with weights that are the predictor's square", "classical", "HC1")
    row(*(f"{100 * share:.1f}" for share in leveraged()))
