import json
from fractions import Fraction
from functools import partial

import mpmath
import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from polars_mvn.analyses.regression import Regression
from polars_mvn.estimators.robust_errors import SandwichSums
from tests.reducers import assert_merged_equals_sequential
from tests.support import ROOT, assert_rate, close, exact_moments, experiments, frame, sample

R = json.loads((ROOT / "tests/oracle/regression.json").read_text())
SEPALS, PETALS = ["sepal_length", "sepal_width"], ["petal_length", "petal_width"]
FIELDS = ["estimate", "std_error", "statistic", "p_value", "lower", "upper"]


def assert_as_in_r(fit, models, y, source, fweights=None, **options):
    terms = np.vstack([model["terms"] for model in models])
    table = fit.regress(y, PETALS, level=0.9, **options)
    close(table[FIELDS], terms[:, :6])
    each = len(terms) // len(models)
    close(table["sigma", "df2"], np.repeat([[m["sigma"], m["df"]] for m in models], each, axis=0))
    robust = fit.regress(y, PETALS, errors="hc1", source=source, fweights=fweights, **options)
    close(robust["std_error"], terms[:, 6])
    close(robust["statistic"], terms[:, 0] / terms[:, 6])
    return table


def test_several_responses_in_every_group_match_lm_and_sandwich(iris, by_species, engine):
    models = [model for group in R["separate"] for model in group]
    table = assert_as_in_r(by_species, models, SEPALS, iris)
    close(table["r2"], np.repeat([model["r2"] for model in models], 3))
    assert table["variable", "term"].rows()[:6] == [
        (y, term) for y in SEPALS for term in ["intercept", *PETALS]
    ]


@pytest.mark.parametrize("pooled_only", [False, True])
def test_pooled_slopes_match_lm_with_a_dummy_for_each_group(iris, pooled_only):
    fit = iris.mvn.fit(group_by="species", pooled_only=pooled_only)
    table = assert_as_in_r(fit, [R["pooled"]], "sepal_length", iris, covariance="pooled")
    close(table["r2"], R["within_r2"])
    assert table["term"].to_list() == PETALS


def test_within_pools_each_stratum_by_itself(iris, batch_rows):
    batch_rows(32)
    data = iris.with_columns(half=pl.int_range(150) % 2)
    fit = data.mvn.fit(group_by=["species", "half"])
    assert_as_in_r(fit, R["within"], "sepal_length", data, covariance="pooled", within="half")


def test_frequency_weights_count_as_repeated_rows_and_cannot_be_forgotten(iris):
    data = iris.with_columns(count=pl.int_range(150) % 3 + 1)
    fit = data.mvn.fit(group_by="species", fweights="count")
    assert_as_in_r(fit, [R["repeated"]], "sepal_length", data, "count", covariance="pooled")
    with pytest.raises(mvn.ReadError, match=r"50 complete rows, and the fit has 99.*weights"):
        fit.regress("sepal_length", errors="hc1", source=data)


def test_hc1_drops_the_rows_that_the_fit_dropped_for_another_column():
    data = sample(0, [200], 3).drop("g")
    data = data.with_columns(z=pl.when(pl.int_range(200) % 20 > 0).then("z"))
    fit, complete = data.mvn.fit(missing="drop"), data.drop_nulls().drop("z")
    expected = complete.mvn.fit().regress("y", errors="hc1", source=complete)
    close(fit.regress("y", "x", errors="hc1", source=data)[FIELDS], expected[FIELDS])
    with pytest.raises(mvn.ReadError, match="lack a column"):
        fit.select(["x", "y"]).regress("y", errors="hc1", source=data)


@pytest.mark.parametrize("covariance", ["separate", "pooled"])
def test_hc1_refuses_rows_whose_values_were_paired_otherwise(iris, by_species, covariance):
    other = iris.with_columns(pl.col("sepal_length").reverse().over("species"))
    with pytest.raises(mvn.ReadError, match="residuals of 'sepal_length'"):
        by_species.regress("sepal_length", covariance=covariance, errors="hc1", source=other)


def test_the_sandwich_is_the_same_however_its_rows_are_shared_out():
    data = sample(0, [300, 40, 200], 3)
    model = Regression.of(data.mvn.fit(group_by="g")._state, "z", None, "separate", None, 0.95)
    solved = model.solve(slice(None))
    make = partial(SandwichSums, model, solved.slopes, solved.influence())
    assert_merged_equals_sequential(make, data, ["x", "y", "z"], "g")


def test_setosa_gives_the_published_values(by_species):
    table = by_species.group("setosa").regress("sepal_length", ["sepal_width", "petal_length"])
    close(table["estimate"], [2.3037382239, 0.6674162116, 0.2834192905])
    close(table["std_error"], [0.38529422919, 0.09035581211, 0.19722377467])


def exact_least_squares(rows):
    """The coefficients and their errors for the last column, to 60 digits."""
    (n, p), (mean, scatter) = rows.shape, exact_moments(rows)
    with mpmath.workdps(60):
        convert = np.vectorize(lambda v: mpmath.mpf(Fraction(v).numerator) / v.denominator)
        mean, scatter = convert(mean), convert(scatter)
        inverse = np.array((mpmath.matrix(scatter[:-1, :-1].tolist()) ** -1).tolist())
        slopes, x = inverse @ scatter[:-1, -1], mean[:-1]
        variance = (scatter[-1, -1] - slopes @ scatter[:-1, -1]) / (n - p)
        factors = np.array([1 / mpmath.mpf(n) + x @ inverse @ x, *inverse.diagonal()])
        return np.array([[mean[-1] - slopes @ x, *slopes], (variance * factors) ** 0.5], float).T


def test_longley_keeps_eleven_digits(engine):
    rows = np.array(R["longley"])
    exact = exact_least_squares(rows)
    close(exact[0], [-3482258.63459582, 890420.383607373], 1e-13)  # NIST's certified intercept.
    close(frame(rows).mvn.fit().regress("x6")["estimate", "std_error"], exact, 1e-11)


def test_data_far_from_zero_loses_nothing(engine):
    rows = sample(1, [60], 3).drop("g").to_numpy() + 1e12
    data, near = frame(rows), frame(rows - 1e12)
    fit = data.mvn.fit()
    close(fit.regress("z")["estimate", "std_error"], exact_least_squares(rows), 1e-12)
    expected = near.mvn.fit().regress("z", errors="hc1", source=near)
    close(fit.regress("z", errors="hc1", source=data)[FIELDS][1:], expected[FIELDS][1:], 1e-12)


@pytest.mark.parametrize(
    ("extra", "lost"),
    [
        (2 * pl.col("x"), ["x", "u"]),
        (pl.col("x") + 5, ["intercept", "x", "u"]),
        (pl.lit(0.0), ["u"]),
        (pl.lit(3.0), ["intercept", "u"]),
    ],
)
@pytest.mark.parametrize("errors", ["classical", "hc1"])
def test_collinear_terms_are_named_and_the_others_keep_their_answers(extra, lost, errors, engine):
    data = sample(2, [30, 30], 4).with_columns(u=pl.when(g=0).then(extra).otherwise("u"))
    fit, options = data.mvn.fit(group_by="g"), {"source": data} if errors == "hc1" else {}
    table = fit.regress("y", errors=errors, **options)
    failed = table.filter(pl.col("status") != "ok")
    assert failed["g", "term", "status", "estimate"].rows() == [
        (0, term, "singular", None) for term in lost
    ]
    smaller = fit.regress("y", ["x", "z"], errors=errors, **options)
    expected = smaller.filter(~pl.col("term").is_in(lost), g=0)
    close(table.filter(g=0, status="ok")[*FIELDS, "df2", "r2"], expected[*FIELDS, "df2", "r2"])


def test_when_no_slope_can_answer_the_error_names_the_predictors_only():
    data = sample(2, [30], 2).select("x", y=3 * pl.col("x"), twice=2 * pl.col("x"))
    with pytest.raises(mvn.SingularError, match=r"collinear columns 'x', 'twice'\."):
        data.mvn.fit().regress("y")


def test_fixed_effects_absorb_a_predictor_that_is_constant_in_each_group():
    fit = sample(2, [30, 30], 2).with_columns(size=pl.col("g") * 0.1).mvn.fit(group_by="g")
    table = fit.regress("y", covariance="pooled")
    assert table["term", "status"].rows() == [("x", "ok"), ("size", "singular")]
    close(table[FIELDS][0], fit.regress("y", "x", covariance="pooled")[FIELDS])
    with pytest.raises(mvn.SingularError, match="constant columns 'size'"):
        fit.regress("y", "size", covariance="pooled")


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_a_perfect_fit_has_coefficients_and_no_test(dtype):
    data = sample(3, [40], 2).select("x", "y", z=1 + 2 * pl.col("x") - pl.col("y")).cast(dtype)
    fit = data.mvn.fit()
    for table in fit.regress("z"), fit.regress("z", errors="hc1", source=data):
        close(table["estimate"], [1, 2, -1], 1e-12 if dtype == pl.Float64 else 1e-6)
        rest = table.select("status", "r2", "sigma", "log_p_value", *FIELDS[1:]).unique()
        assert rest.rows() == [("perfect_fit", 1, 0, *[None] * 6)]


def test_each_group_and_response_fails_by_itself(engine):
    data = sample(4, [20, 2, 1, 20, 20], 3).with_columns(
        y=pl.when(g=3).then(np.inf).otherwise("y"), x=pl.when(g=4).then(np.inf).otherwise("x")
    )
    fit = data.mvn.fit(group_by="g")
    for options in {}, {"errors": "hc1", "source": data}:
        assert fit.regress(["y", "z"], **options).filter(term="x")["status"].to_list() == [
            *["ok"] * 2,
            *["perfect_fit"] * 2,
            *["too_few_rows"] * 2,
            *["non_finite", "ok"],
            *["non_finite"] * 2,
        ]
    with pytest.raises(mvn.NonFiniteError, match="'x'"):
        fit.regress("z", "x", covariance="pooled")


def test_without_predictors_the_intercept_is_the_mean(iris, by_species, engine):
    expected = iris.group_by("species", maintain_order=True).agg(
        pl.col("sepal_length").mean(), error=pl.col("sepal_length").std() / 50**0.5
    )
    close(by_species.regress("sepal_length", [])["estimate", "std_error"], expected[:, 1:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": "height"}, "'height'"),
        ({"y": "sepal_width", "x": ["height"]}, "'height'"),
        ({"y": "sepal_width", "x": SEPALS}, "'sepal_width' cannot be in both y and x"),
        ({"y": []}, "y matched none"),
        ({"y": "sepal_width", "errors": "hc1"}, "source="),
        ({"y": "sepal_width", "errors": "hc3"}, "'hc1'"),
        ({"y": "sepal_width", "source": "a.parquet"}, "errors='hc1'"),
        ({"y": "sepal_width", "level": 95}, "level"),
        ({"y": "sepal_width", "within": "species"}, "covariance='pooled'"),
    ],
)
def test_bad_arguments_are_named(by_species, arguments, message):
    with pytest.raises(mvn.InputError, match=message):
        by_species.regress(**arguments)


def missed(table, truth):
    return table.select((pl.col("lower") > truth) | (pl.col("upper") < truth)).to_series()


def test_classical_intervals_cover_in_small_groups():
    data = experiments(5, 3000, [5, 4], 3).with_columns(z=pl.col("x") + pl.col("z") + pl.col("g"))
    fit = data.mvn.fit(group_by=["e", "g"])
    assert_rate(missed(fit.regress("z").filter(g=1, term="intercept"), 1))
    assert_rate(missed(fit.regress("z").filter(term="x"), 1))
    assert_rate(missed(fit.regress("z", covariance="pooled", within="e").filter(term="x"), 1))


def test_only_hc1_intervals_cover_when_the_variance_grows_with_the_predictor():
    data = experiments(6, 1500, [150, 150], 2).with_columns(y=pl.col("x") * (1 + pl.col("y")))
    fit, options = data.mvn.fit(group_by=["e", "g"]), {"covariance": "pooled", "within": "e"}
    assert missed(fit.regress("y", **options), 1).mean() > 0.2
    assert_rate(missed(fit.regress("y", errors="hc1", source=data, **options), 1))
