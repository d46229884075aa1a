import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_mvn as mvn
from tests.support import SIZE, B, R, assert_rate, close, experiments, frame, grouped


def test_welch_matches_r(species):
    found = species.differences("Adelie", adjust="bonferroni")
    assert found.select("group_a", "group_b", "variable").row(5) == ("Gentoo", "Adelie", SIZE[1])
    close(found[["estimate", "std_error", "lower", "upper", "df2", "p_value"]], R["welch"], 1e-8)
    close(found["p_adjusted"], np.minimum(found["p_value"].to_numpy() * 8, 1))
    close(found["lift"], (species.mean[1:] / species.mean[0] - 1).ravel())


def test_covariates_match_lm(species):
    fields = ["estimate", "std_error", "p_value", "lower", "upper"]
    everyone = species.differences("Adelie", covariance="pooled_all", covariates=SIZE[2:])
    close(everyone[fields], np.swapaxes(R["ancova_all"], 0, 1).reshape(4, 5), 1e-8)
    pair = species.differences("Adelie", covariance="pooled", covariates=SIZE[2:]).head(2)
    close(pair[fields], np.reshape(R["ancova_pair"], (2, 5)), 1e-8)
    close(species.differences("Adelie", covariates=SIZE[2:]).head(2)["estimate"], pair["estimate"])


def test_a_ratio_is_the_test_of_its_linearised_variable():
    rng = np.random.default_rng(0)
    views = rng.poisson(20, 500) + 1
    data = pl.DataFrame(
        {
            "views": views,
            "clicks": rng.binomial(views, 0.2),
            "before": views + rng.normal(size=500),
            "g": np.arange(500) % 3,
        }
    )
    ratio = (pl.sum("clicks") / pl.sum("views")).over("g")
    linear = data.with_columns(
        ctr=ratio + (pl.col("clicks") - ratio * pl.col("views")) / pl.mean("views").over("g")
    )
    for options in ({}, {"covariates": "before"}, {"covariance": "pooled_all"}):
        found = data.mvn.fit(group_by="g").differences(
            0, ratios={"ctr": ("clicks", "views")}, **options
        )
        expected = linear.mvn.fit(group_by="g").differences(0, **options)
        close(found.select(pl.col(pl.Float64)), expected.select(pl.col(pl.Float64)).to_numpy())


@pytest.mark.parametrize("sign", [1, -1])
def test_each_end_of_the_lift_interval_is_just_rejected(sign):
    a, b = sign * (2 * B + 9), sign * (np.vstack([B, B + 1]) + 4)
    found = grouped(a=a, b=b).mvn.fit(group_by="g").differences("b").row(0, named=True)
    close(found["lift"], sign * 7.5 / 7.5)
    assert found["lift_lower"] < found["lift"] < found["lift_upper"]
    for end in ("lift_lower", "lift_upper"):
        t = stats.ttest_ind(a[:, 0], b[:, 0] * (1 + sign * found[end]), equal_var=False).statistic
        close(abs(t), stats.t.isf(0.025, found["df2"]))


@pytest.mark.parametrize("options", [{}, {"covariates": "z"}, {"covariance": "pooled"}])
def test_sizes_and_coverage(options):
    scales = None if "covariance" in options else [1, 2]
    data = experiments(0, 10_000, [80, 30], 3, scales).with_columns(
        x=pl.col("x") + pl.col("z") + 20, y=pl.col("y") + 30
    )
    found = data.mvn.fit(group_by=["e", "g"]).differences(
        0, within="e", ratios={"r": ("x", "y")}, **options
    )
    for variable in ("x", "r"):
        rows = found.filter(variable=variable)
        assert_rate(rows["p_value"] < 0.05)
        assert_rate((rows["lift_lower"] > 0) | (rows["lift_upper"] < 0))


def test_a_variable_that_cannot_answer_leaves_the_others():
    data = frame(np.column_stack([np.tile(B, (2, 1)), np.zeros(8)]), g=[0] * 4 + [1] * 4)
    found = (
        pl.concat([data, data.head(1).with_columns(g=pl.lit(2, pl.Int64))])
        .mvn.fit(group_by="g")
        .differences(0, ratios={"r": ("x", "z")})
    )
    assert (
        found["status"].to_list() == ["ok", "ok", "singular", "non_finite"] + ["too_few_rows"] * 4
    )
    with pytest.raises(mvn.InputError, match="more than once"):
        data.mvn.fit(group_by="g").differences(0, ratios={"x": ("x", "y")})


def test_with_equal_sizes_and_scatters_separate_is_the_pooled_analysis():
    rows = np.random.default_rng(0).normal(size=(9, 3))
    fit = grouped(a=rows, b=rows + np.array([1, 2, 0.5])).mvn.fit(group_by="g")
    for ask, fields in [
        (lambda **options: fit.differences("a", covariates="z", **options), ["std_error", "df2"]),
        (lambda **options: fit.hotelling_two_sample("a", "b", **options), ["t2", "df2", "d2"]),
    ]:
        close(ask(covariance="separate")[fields], ask(covariance="pooled")[fields].to_numpy())
