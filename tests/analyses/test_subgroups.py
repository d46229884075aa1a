import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_mvn as mvn
from tests.support import ROOT, assert_rate, close, experiments, sample

R = json.loads((ROOT / "tests/oracle/subgroups.json").read_text())
SIZES = [1, 2, 9, 3]


def test_both_phases_equal_r(iris):
    rows = iris.head(48).select("sepal_length", "sepal_width", batch=pl.row_index() // 4)
    old, new = (part.mvn.fit(group_by="batch") for part in (rows[:36], rows[36:]))
    for found in (old.subgroup_t2(0.01), new.subgroup_t2(0.01, reference=old)):
        for name, expected in R[found["method"][0]].items():
            close(found[name], expected)


@pytest.mark.parametrize("phase", [1, 2])
def test_subgroups_of_every_size_alarm_at_rate_alpha(phase):
    old, new = (experiments(seed, 6000, SIZES, 3).mvn.fit(group_by=["e", "g"]) for seed in (0, 1))
    found = new.subgroup_t2(0.05, reference=old if phase == 2 else None, within="e")
    assert ((found["t2"] > found["upper"]) == (found["p_value"] < 0.05)).all()
    for size in SIZES:
        assert_rate(found.filter(n=size)["p_value"] < 0.05)


def test_an_ungrouped_reference_gives_single_rows_their_usual_limit():
    baseline, rows = sample(0, [30], 3).drop("g").mvn.fit(), sample(1, [5], 3).drop("g")
    found = rows.with_row_index().mvn.fit(group_by="index").subgroup_t2(reference=baseline)
    close(found["p_value"], rows.select(baseline.outlier_p_value(rows="new")).to_series())
    close(found["upper"], baseline.control_limit(0.0027, rows="new")["upper"][0])


def test_a_reference_with_fewer_keys_is_matched_by_them():
    baseline = sample(0, [200, 200], 2, shift=50).mvn.fit(group_by="g")
    new = sample(0, [20, 20, 20], 2, shift=50).with_columns(batch=pl.row_index() % 2)
    fit = new.mvn.fit(group_by=["g", "batch"])
    found = fit.subgroup_t2(reference=baseline)
    alone = new.filter(g=1).drop("g").mvn.fit(group_by="batch")
    close(found.filter(g=1)["t2"], alone.subgroup_t2(reference=baseline.group(1))["t2"])
    assert found["status"].to_list() == ["ok"] * 4 + ["too_few_rows"] * 2
    assert found["variable"].null_count() == found["contributions"].null_count() == 2


def test_a_contribution_is_the_fall_in_t2_without_that_column():
    rows = sample(0, [6] * 12, 3).with_columns(pl.col("y") + 5 * (pl.col("g") == 7))
    fit = rows.mvn.fit(group_by="g")
    found = fit.subgroup_t2()
    without = fit.select(["x", "z"]).subgroup_t2()
    close(found["contributions"].struct.field("y"), found["t2"] - without["t2"], 1e-7)
    assert found.top_k(1, by="t2").select("g", "variable").row(0) == (7, "y")


def test_offsets_and_pooled_only_change_nothing():
    rows = sample(0, [4] * 10, 2).with_columns((pl.col("x", "y") * 64).round() / 64)
    expected = rows.mvn.fit(group_by="g").subgroup_t2()["t2"]
    far = rows.with_columns(pl.col("x", "y") + 1e12)
    close(far.mvn.fit(group_by="g").subgroup_t2()["t2"], expected, 1e-12)
    close(rows.mvn.fit(group_by="g", pooled_only=True).subgroup_t2()["t2"], expected, 1e-12)


def test_a_reference_that_is_not_wishart_gives_chi2_limits():
    rows = sample(0, [5] * 20, 2)
    found = rows.mvn.fit(group_by="g").subgroup_t2(reference=mvn.fit_em(rows, ["x", "y"]))
    close(found["upper"], 1.05 * stats.chi2.isf(0.0027, 2))


def test_a_stratum_with_one_subgroup_or_an_infinity_does_not_stop_the_others():
    rows = experiments(0, 3, [5, 5], 2).filter((pl.col("e") > 0) | (pl.col("g") == 0))
    rows[-1, "x"] = np.inf
    found = rows.mvn.fit(group_by=["e", "g"]).subgroup_t2(within="e")
    assert found["status"].to_list() == ["too_few_rows", "ok", "ok", "non_finite", "non_finite"]


def test_each_subgroup_can_be_tested_against_a_window_of_earlier_ones():
    fit = sample(0, [9] * 4, 2).mvn.fit(group_by="g")
    found = fit.subgroup_t2(reference=fit.rolling("g", 2, closed="left"), within="g")
    earlier = fit.filter(pl.col("g").is_in([1, 2])).rollup()
    close(found["p_value"][3], fit.filter(g=3).subgroup_t2(reference=earlier)["p_value"])
    with pytest.raises(mvn.InputError, match="closed='left'"):
        fit.subgroup_t2(reference=fit.rolling("g", 2), within="g")


def test_refusals_name_the_fix():
    rows = sample(0, [1] * 9, 2)
    fit = rows.mvn.fit(group_by="g")
    with pytest.raises(mvn.TooFewRowsError, match="control_limit"):
        fit.subgroup_t2()
    with pytest.raises(mvn.InputError, match="group_by"):
        fit.rollup().subgroup_t2()
    with pytest.raises(mvn.InputTypeError, match="reference must be a fit"):
        fit.subgroup_t2(reference=rows)
    with pytest.raises(mvn.NotFoundError, match="no column 'y'"):
        fit.subgroup_t2(reference=rows.mvn.fit("x"))
