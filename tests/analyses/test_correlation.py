import json

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import ROOT, assert_rate, close, experiments, sample

R = json.loads((ROOT / "tests/oracle/regression.json").read_text())
SEPALS, PETALS = ["sepal_length", "sepal_width"], ["petal_length", "petal_width"]


def test_each_pair_matches_cor_test(by_species):
    table = by_species.corr_test(level=0.9)
    fields = ["estimate", "statistic", "df2", "p_value", "lower", "upper"]
    close(table[fields], np.vstack(R["cor_test"]))
    close(table["p_adjusted"], np.hstack(R["holm"]))
    assert table["variable_a", "variable_b"].row(3) == ("sepal_width", "petal_length")
    assert table.columns[-4:] == ["estimate", "p_value", "p_adjusted", "status"]


@pytest.mark.parametrize(("partial", "name"), [(False, "pooled_cor"), (True, "pooled_partial")])
def test_pooled_and_partial_tests_are_those_of_the_matching_slopes(by_species, partial, name):
    table = by_species.corr_test(partial=partial, covariance="pooled")
    close(table["statistic", "p_value"], R[name])


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("options", [{}, {"covariance": "pooled", "within": "e"}])
def test_fishers_interval_covers(partial, options):
    data = experiments(0, 3000, [12, 12], 3).with_columns(y=0.6 * pl.col("x") + 0.8 * pl.col("y"))
    table = data.mvn.fit(group_by=["e", "g"]).corr_test(partial=partial, **options)
    table = table.filter(variable_a="x", variable_b="y")
    assert_rate((table["lower"] > 0.6) | (table["upper"] < 0.6))


def test_each_pair_fails_by_itself():
    data = sample(1, [20, 3, 2], 2).with_columns(line=3 * pl.col("x") + 1, flat=1.0, wild=np.inf)
    fit = data.mvn.fit(group_by="g")
    table = fit.corr_test().filter(variable_a="x")
    assert table.filter(g=0)["status"].to_list() == ["ok", "perfect_fit", "singular", "non_finite"]
    assert table["estimate", "p_value", "lower"].row(1) == (pytest.approx(1), None, None)
    three, two = table.filter(pl.col("g") > 0, variable_b="y").iter_rows(named=True)
    assert (three["status"], three["lower"], two["status"]) == ("ok", None, "too_few_rows")
    with pytest.raises(mvn.SingularError, match="collinear columns 'x', 'line'"):
        fit.select(["x", "y", "line"]).corr_test(partial=True)
    with pytest.raises(mvn.InputError, match="two columns"):
        fit.select("x").corr_test()


def test_canonical_correlations_match_cancor(by_species, engine):
    table = by_species.canonical_corr(SEPALS, PETALS)
    close(table["canonical_corr"], np.hstack([group["cor"] for group in R["cancor"]]))
    first, second = (np.vstack([g[side] for g in R["cancor"]]) for side in ("first", "second"))
    # R's scores have a sum of squares of 1, and either sign.
    scale = 49**0.5 * np.sign(first[np.arange(6), np.abs(first).argmax(axis=1)])[:, None]
    close(table["coefficients_first"], first * scale)
    close(table["coefficients_second"], second * scale)
    test = table.filter(component=1)["statistic", "f", "df1", "df2", "p_value"]
    close(test, [group["wilks"] for group in R["cancor"]])
    close(by_species.rollup().canonical_corr(SEPALS)["canonical_corr"], [0.940968997, 0.1239368812])


def test_against_one_column_the_canonical_correlation_is_the_regressions(by_species):
    r2 = by_species.regress("petal_width", covariance="pooled")["r2"][0]
    one = by_species.canonical_corr("petal_width", covariance="pooled")
    many = by_species.canonical_corr([*SEPALS, "petal_length"], covariance="pooled")
    close(one["canonical_corr"] ** 2, r2)
    close(many["canonical_corr", "f", "df2"], one["canonical_corr", "f", "df2"])


def test_the_test_of_a_later_component_has_its_size():
    data = experiments(2, 3000, [30], 5).with_columns(z=pl.col("x") + 0.1 * pl.col("z"))
    table = data.drop("g").mvn.fit(group_by="e").canonical_corr(["x", "y"])
    assert_rate(table.filter(component=2)["p_value"] < 0.05)


def test_a_shared_direction_is_a_perfect_component_and_short_groups_have_none():
    fit = sample(3, [40, 4], 4).with_columns(z=pl.col("x") - pl.col("y")).mvn.fit(group_by="g")
    table = fit.canonical_corr(["x", "y"])
    assert table["status"].to_list() == ["perfect_fit", "ok", "too_few_rows", "too_few_rows"]
    assert table["p_value"].is_null().to_list() == [True, False, True, True]
    with pytest.raises(mvn.InputError, match="'y' cannot be in both first and second"):
        fit.canonical_corr(["x", "y"], ["y", "z"])
