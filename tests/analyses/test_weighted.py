"""What each method of a fit does under `weights=`."""

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_mvn as mvn
from benchmarks.calibration_weights import sizes
from tests.support import assert_rate, assert_same_fit, assert_scatter, close, frame, sample

RNG = np.random.default_rng(0)
COLUMNS = ["x", "y", "z"]
DATA = sample(2, [40, 90, 400], 3, shift=0.2).with_columns(
    pl.col("z").exp(),
    w=(1 + pl.col("g")) * pl.Series(RNG.exponential(size=530)),
    half=pl.row_index() % 2,
)
FIT = mvn.fit(DATA, COLUMNS, group_by="g", weights="w")
# How to call each public method. `d` is the data, and `w` the option that weights it, if any.
CALLS = {
    "box_m": lambda f, d, w: f.box_m(),
    "canonical_corr": lambda f, d, w: f.canonical_corr("x", covariance="pooled"),
    "conditional": lambda f, d, w: f.conditional({"x": 1.0}),
    "conditional_mean": lambda f, d, w: f.conditional_mean("x"),
    "contributions": lambda f, d, w: f.contributions(),
    "control_limit": lambda f, d, w: f.control_limit(0.1, rows="new", source=d),
    "corr": lambda f, d, w: f.corr(),
    "corr_test": lambda f, d, w: f.corr_test(partial=True),
    "cov": lambda f, d, w: f.cov(shrinkage="oas"),
    "differences": lambda f, d, w: f.differences(2, ratios={"r": ("x", "z")}, covariates="y"),
    "discriminants": lambda f, d, w: f.discriminants(),
    "divergence": lambda f, d, w: f.divergence(0),
    "ewm": lambda f, d, w: f.ewm("g", 1).cov(),
    "filter": lambda f, d, w: f.filter(pl.col("n") > 50).cov(),
    "group": lambda f, d, w: f.group(1).cov(),
    "hotelling_one_sample": lambda f, d, w: f.hotelling_one_sample(0.1),
    "hotelling_paired": lambda f, d, w: f.hotelling_paired("x", "y"),
    "hotelling_pairwise": lambda f, d, w: f.hotelling_pairwise(covariance="pooled_all"),
    "hotelling_two_sample": lambda f, d, w: f.hotelling_two_sample(0, 2),
    "ledoit_wolf": lambda f, d, w: f.ledoit_wolf(d, covariance="pooled", **w).amount,
    "log_density": lambda f, d, w: f.log_density(covariance="pooled", ddof=0),
    "log_likelihood": lambda f, d, w: f.log_likelihood(0, np.eye(3)),
    "mahalanobis_squared": lambda f, d, w: f.mahalanobis_squared("nearest"),
    "manova": lambda f, d, w: f.manova(),
    "mauchly": lambda f, d, w: f.mauchly(covariance="pooled"),
    "mean_intervals": lambda f, d, w: f.mean_intervals(),
    "merge": lambda f, d, w: f.merge(f).cov(),
    "mewma": lambda f, d, w: f.mewma(),
    "mewma_contributions": lambda f, d, w: f.mewma_contributions(),
    "mewma_limit": lambda f, d, w: f.mewma_limit(200),
    "mle": lambda f, d, w: f.mle("pooled"),
    "outlier_p_value": lambda f, d, w: f.outlier_p_value(rows="new"),
    "partial_corr": lambda f, d, w: f.partial_corr(),
    "pca": lambda f, d, w: f.pca(),
    "pooled_corr": lambda f, d, w: f.pooled_corr(),
    "pooled_cov": lambda f, d, w: f.pooled_cov(),
    "precision": lambda f, d, w: f.precision(),
    "predict": lambda f, d, w: f.predict(),
    "predict_proba": lambda f, d, w: f.predict_proba(),
    "project": lambda f, d, w: f.project(2, on="corr"),
    "reconstruction_error": lambda f, d, w: f.reconstruction_error(1),
    "regress": lambda f, d, w: f.regress("x", errors="hc1", source=d, **w),
    "repeated_measures": lambda f, d, w: f.repeated_measures(),
    "rolling": lambda f, d, w: f.rolling("g", 2).cov(),
    "rollup": lambda f, d, w: f.rollup().cov(),
    "sample": lambda f, d, w: f.sample(3, seed=0),
    "select": lambda f, d, w: f.select("z", "x").cov(),
    "stats": lambda f, d, w: mvn.from_stats(f.stats()).cov(),
    "subgroup_t2": lambda f, d, w: f.subgroup_t2(),
    "test_cov": lambda f, d, w: f.test_cov("compound"),
    "to_frame": lambda f, d, w: f.to_frame("cov"),
    "transform": lambda f, d, w: f.transform({"gap": {"x": 1, "y": -1}}).cov(),
    **{
        name: lambda f, d, w, name=name: getattr(f, name)
        for name in ("mean", "n", "n_dropped", "n_effective", "skewness")
    },
}
# These hold no estimate, or are sums of weights, and have tests of their own.
OTHERS = {"columns", "groups", "left_out", "status", "plot", "save"}
OTHERS |= {"scatter", "pooled_scatter", "between_scatter"}


def answers(data, **weights):
    fit = mvn.fit(data, COLUMNS, group_by="g", **weights)
    found = {name: call(fit, data, weights) for name, call in CALLS.items()}
    finer = mvn.fit(data, COLUMNS, group_by=["g", "half"], **weights)
    found["strata"] = finer.differences(2, strata="half")
    found["factorial"] = finer.manova("g * half", covariance="separate")
    return {k: data.select(v) if isinstance(v, pl.Expr) else v for k, v in found.items()}


def assert_same_answers(found, expected):
    for name, value in expected.items():
        if isinstance(value, pl.DataFrame):
            assert_frame_equal(found[name], value, rel_tol=1e-8, abs_tol=1e-11)
        else:
            np.testing.assert_allclose(found[name], value, 1e-9, err_msg=name)


def test_the_walk_covers_every_public_method():
    assert {name for name in dir(mvn.Fit) if not name.startswith("_")} == {*CALLS, *OTHERS}


def test_scaling_the_weights_changes_no_answer():
    data = DATA.with_columns(y=pl.when(pl.row_index() % 23 > 0).then("y"))
    expected = answers(data, weights="w")
    for scale in (1e-90, 1e90):
        assert_same_answers(answers(data, weights=pl.col("w") * scale), expected)


def test_equal_weights_give_the_answers_of_no_weights():
    equal = DATA.with_columns(w=0.3)
    assert_same_answers(answers(equal, weights="w"), answers(equal))
    fit, plain = (mvn.fit(equal, COLUMNS, weights=weights) for weights in ("w", None))
    assert_frame_equal(*(f.control_limit(0.01, rows="fitted") for f in (fit, plain)))


def test_the_algebra_gives_the_fit_of_the_same_rows():
    def direct(data, columns=COLUMNS, **options):
        return mvn.fit(data, columns, weights="w", **options)

    first, rest = DATA[:200], DATA[200:]
    for found, expected in [
        (FIT.rollup(), direct(DATA)),
        (FIT.rolling("g", 2).group(2), direct(DATA.filter(pl.col("g") > 0))),
        (
            FIT.transform({"d": {"x": 1, "y": -2}}).rollup(),
            direct(DATA, (pl.col("x") - 2 * pl.col("y")).alias("d")),
        ),
        (
            direct(first).merge(mvn.fit(rest, COLUMNS)),
            direct(pl.concat([first, rest.with_columns(w=1.0)])),
        ),
        (direct(DATA, group_by="g", pooled_only=True).rollup(), direct(DATA)),
    ]:
        assert_same_fit(found, expected)
        close(found.n_effective, expected.n_effective, 1e-13)
    assert_scatter(FIT.pooled_scatter + FIT.between_scatter, FIT.rollup().scatter)


def test_pooling_counts_each_row_as_its_weight_says(engine):
    parts = [DATA.filter(g=g) for g in range(3)]
    divisors = [part["w"].sum() - (part["w"] ** 2).sum() / part["w"].sum() for part in parts]
    own = [np.cov(part[COLUMNS].to_numpy().T, aweights=part["w"]) for part in parts]
    lean = mvn.fit(DATA, COLUMNS, group_by="g", weights="w", pooled_only=True)
    for fit in (FIT, lean):
        assert_scatter(fit.pooled_cov(), np.average(own, axis=0, weights=divisors))
        assert_scatter(fit.pooled_cov(ddof=0), FIT.scatter.sum(axis=0) / DATA["w"].sum())
    assert_frame_equal(*(fit.regress("x", covariance="pooled") for fit in (FIT, lean)))
    assert_frame_equal(*(DATA.select(fit.predict_proba()) for fit in (FIT, lean)))
    assert lean.mle("pooled")["log_likelihood"].null_count() == 3
    with pytest.raises(mvn.InputError, match=r"have weights needs .* pooled_only"):
        lean.manova()


@pytest.mark.parametrize("covariance", ["separate", "pooled"])
def test_regression_is_weighted_least_squares_with_its_sandwich(covariance):
    data = DATA.filter(g=0) if covariance == "separate" else DATA
    w, y = data["w"].to_numpy(), data["x"].to_numpy()
    x = np.hstack([data["g"].to_dummies().to_numpy(), data["y", "z"].to_numpy()])
    bread = np.linalg.inv(x.T * w @ x)
    beta = bread @ (x.T * w) @ y
    scores = x * (w * (y - x @ beta))[:, None]
    hc0 = np.diag(bread @ scores.T @ scores @ bread)
    fit = mvn.fit(data, COLUMNS, group_by="g", weights="w")
    found = fit.regress("x", covariance=covariance, errors="hc1", source=data, weights="w")
    close(found["estimate"], beta[-found.height :])
    # The factor n / df, where n is in the units of the degrees of freedom.
    df = found["df2"][0]
    n = (df + 2) * fit.pooled_cov()[0, 0] / fit.pooled_cov(ddof=0)[0, 0]
    close(found["std_error"] ** 2, hc0[-found.height :] * n / df)


def test_weights_cannot_stand_for_fweights_in_a_second_pass():
    counts = pl.col("half") + 1
    with pytest.raises(mvn.ReadError, match="stands for fweights"):
        mvn.fit(DATA, COLUMNS, fweights=counts).regress(
            "x", errors="hc1", source=DATA, weights=counts
        )


def test_priors_are_the_shares_of_the_weights():
    shares = DATA.group_by("g").agg(pl.col("w").sum()).sort("g")["w"].to_list()
    assert_frame_equal(*(DATA.select(FIT.predict_proba(priors=p)) for p in (None, shares)))


def test_what_needs_equal_weights_is_refused_or_null():
    for use in (FIT.outlier_p_value, lambda rows: FIT.control_limit(0.01, rows=rows)):
        with pytest.raises(mvn.InputError, match="depends on its own weight"):
            use(rows="fitted")
    assert FIT.mle().select("aic", "bic").null_count().row(0) == (3, 3)
    assert FIT.divergence(0)["kl_unbiased"].null_count() == 2


def test_a_small_effective_size_scores_rows_and_gives_no_test():
    x, w = np.random.default_rng(1).normal(size=(30, 5)), 0.3 ** np.arange(30)
    data = frame(x)
    fit = mvn.fit(data.with_columns(weight=w), weights="weight")
    assert fit.n_effective < 2
    assert fit.status == "ok"
    d, cov = x - np.average(x, axis=0, weights=w), np.cov(x.T, aweights=w)
    distances = np.vecdot(d, np.linalg.solve(cov, d.T).T)
    close(data.select(fit.mahalanobis_squared()).to_series(), distances)
    close(fit.pca()["eigenvalue"], np.linalg.eigvalsh(cov)[::-1])
    given = fit.mean[0] + d[:, 1:] @ np.linalg.solve(cov[1:, 1:], cov[1:, 0])
    close(data.select(fit.conditional_mean("x")).to_series(), given)
    close(np.diag(np.cov(fit.sample(5000, seed=0).to_numpy().T)), np.diag(cov), 0.1)
    for test in (lambda: fit.hotelling_one_sample(0), lambda: fit.outlier_p_value(rows="new")):
        with pytest.raises(mvn.TooFewRowsError, match=r"n_effective = 1\.86"):
            test()


def test_a_group_whose_weight_is_all_in_one_row_has_no_covariance():
    data = frame(np.eye(3), g=[0, 1, 1], weight=[0.7, 1, 1e-15])
    assert np.isnan(mvn.fit(data, group_by="g", weights="weight").cov()).all()


def test_sql_reads_weighted_statistics():
    connection = duckdb.connect()
    mvn.sql.register(connection)
    connection.register("stats", FIT.stats())
    query = "SELECT mvn_cov(s), mvn_hotelling_one_sample(s, [0, 0, 0]).p_value FROM stats s"
    cov, p_value = zip(*connection.sql(f"{query} ORDER BY g").fetchall(), strict=True)
    close(np.array(cov), FIT.cov())
    close(FIT.hotelling_one_sample(0)["p_value"], p_value)


def test_values_missing_at_random_pass_and_others_are_refused():
    rng = np.random.default_rng(2)
    data = frame(rng.normal(size=(4000, 2)), weight=rng.lognormal(size=4000) * 1e-5)
    with pytest.warns(mvn.DroppedRowsWarning, match="Dropped 1,000 of 4,000"):
        mvn.fit(data.with_columns(y=pl.when(pl.row_index() % 4 > 0).then("y")), weights="weight")
    with pytest.raises(mvn.BiasedByMissingError, match="Missing values in 'y'"):
        mvn.fit(data.with_columns(y=pl.when(pl.col("x") > 0).then("y")), weights="weight")


def test_an_empirical_limit_from_the_fitted_rows_holds_for_new_ones():
    rng = np.random.default_rng(3)
    old, new = (frame(rng.normal(size=(59_000, 3)), g=np.arange(59_000) // 59) for _ in range(2))
    fit = mvn.fit(old.with_columns(w=rng.exponential(size=59_000)), group_by="g", weights="w")
    upper = fit.control_limit(0.1, rows="new", source=old)["upper"].to_numpy()
    hits = new.select(fit.mahalanobis_squared()).to_numpy().reshape(-1, 59) > upper[:, None]
    assert_rate(hits.ravel(), 0.1, slack=0.005)


def test_tests_keep_their_size():
    _, shares = sizes("half-life 5, 40 rows", 1000)
    # HC1 is liberal in 14 rows, with or without weights.
    assert shares.pop("`regress`, HC1") < 0.1
    assert {name: share for name, share in shares.items() if not 0.003 < share < 0.065} == {}
