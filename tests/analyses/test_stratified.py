import json

import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import ROOT, assert_rate, close, experiments, frame

R = json.loads((ROOT / "tests/oracle/experiments.json").read_text())
DATA = pl.DataFrame(R["data"], strict=False)
FIELDS = ["estimate", "std_error", "df2", "p_value"]
RATIO = {"r": ("y", "z")}


def by_day(data=DATA, **options):
    return data.mvn.fit(group_by=["day", "arm"]).differences(0, strata="day", **options)


@pytest.mark.parametrize(
    ("answer", "options"),
    [
        ("welch", {}),
        ("ratio", {"ratios": RATIO}),
        ("pooled", {"covariance": "pooled"}),
        ("pooled_adjusted", {"covariance": "pooled", "covariates": "z"}),
        ("pooled_all_adjusted", {"covariance": "pooled_all", "covariates": {"y": "z"}}),
    ],
)
def test_strata_match_r(answer, options):
    close(by_day(**options).filter(variable="r" if "ratios" in options else "y")[FIELDS], R[answer])


def test_a_stratum_that_lacks_an_arm_is_counted():
    counts = ["n_a", "n_b", "n_strata", "n_strata_skipped"]
    assert by_day().filter(variable="y")[counts].rows() == [(48, 50, 3, 0), (21, 20, 2, 1)]
    apart = by_day(DATA.filter((pl.col("arm") != 0) | (pl.col("day") == 0))).filter(variable="y")
    assert apart[*counts, "status"].rows() == [(8, 30, 1, 2, "ok"), (0, 0, 0, 3, "too_few_rows")]
    with pytest.raises(mvn.TooFewRowsError, match="No value of 'day' has rows in both"):
        by_day(DATA.filter(pl.col("arm") == pl.col("day")))


@pytest.mark.parametrize("covariance", ["auto", "pooled", "pooled_all"])
def test_a_single_stratum_is_no_strata(covariance):
    options = {"covariance": covariance, "ratios": RATIO, "covariates": {"y": "z"}}
    plain = DATA.drop("day").mvn.fit(group_by="arm").differences(0, **options)
    found = by_day(DATA.with_columns(day=0), **options)
    close(found.select(pl.col(pl.Float64)), plain.select(pl.col(pl.Float64)).to_numpy())


@pytest.mark.parametrize("covariance", ["auto", "pooled_all"])
def test_each_experiment_has_its_own_strata_and_a_null_is_one(covariance):
    other = DATA.filter(pl.int_range(pl.len()) % 3 > 0).with_columns(pl.col("day").replace(1, None))
    both = pl.concat([DATA.with_columns(e=0), other.with_columns(e=1)])
    found = both.mvn.fit(group_by=["arm", "day", "e"]).differences(
        0, strata="day", within="e", covariance=covariance
    )
    alone = [by_day(data, covariance=covariance) for data in (DATA, other.fill_null(1))]
    close(found[*FIELDS, "p_adjusted"], pl.concat(alone)[*FIELDS, "p_adjusted"].to_numpy())


def test_strata_stay_accurate_far_from_zero():
    near = DATA.with_columns((pl.col("y", "z") * 64).round() / 64)
    far = near.with_columns(pl.col("y", "z") + 1e12)
    close(
        by_day(far, covariates="z")[FIELDS], by_day(near, covariates="z")[FIELDS].to_numpy(), 1e-12
    )


def test_a_cell_of_one_row_borrows_its_arms_variance():
    data = frame([[1.0], [2], [6], [9], [1], [3], [2], [8]], day=[0, 0, 0, 1, 0, 0, 1, 1])
    found = by_day(data.with_columns(arm=pl.Series([1] * 4 + [0] * 4)))
    close(found["estimate"], 5 / 8 * (3 - 2) + 3 / 8 * (9 - 5))
    close(found["std_error"] ** 2, (5 / 8) ** 2 * (7 / 3 + 2 / 2) + (3 / 8) ** 2 * (7 + 18 / 2))


@pytest.mark.parametrize("options", [{}, {"covariates": {"x": "z", "r": "z"}}])
def test_a_changing_split_keeps_its_coverage(options):
    day, arm = pl.col("g") // 2, pl.col("g") % 2
    data = experiments(1, 3000, [45, 10, 12, 40], 3, [1, 1, 2, 3]).select(
        "e", "z", day=day, arm=arm, x=(pl.col("x") + pl.col("z") + 20 + 9 * day) * (1 + arm / 2),
        y=pl.col("y") + 30 - 9 * day,
    )  # fmt: skip
    found = data.mvn.fit(group_by=["e", "day", "arm"]).differences(
        0, within="e", strata="day", ratios={"r": ("x", "y")}, **options
    )
    for variable in ("x", "r"):
        rows = found.filter(variable=variable)
        assert_rate((rows["lift_lower"] > 0.5) | (rows["lift_upper"] < 0.5))


def test_keys_that_cannot_be_strata_are_refused():
    fit = DATA.mvn.fit(group_by=["day", "arm"])
    for asked, options, message in [
        (fit, {"strata": "day", "within": "day"}, "both within= and strata="),
        (fit, {"strata": ["day", "arm"]}, "No key is left"),
        (fit, {"strata": "week"}, "no column 'week'"),
        (fit.rolling("day", 2), {"strata": "day"}, "share rows"),
    ]:
        with pytest.raises(mvn.InputError, match=message):
            asked.differences(0, **options)
