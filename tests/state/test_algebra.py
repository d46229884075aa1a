"""Each operation equals fitting the corresponding rows afresh."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mvn as mvn
from tests.support import A, B, assert_same_fit, assert_scatter, close, frame, grouped

KEYS = ["site", "day"]


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    rows = draw(st.integers(6, 200))
    x = draw(st.sampled_from([0, 1e12])) + rng.normal(size=(rows, 3))
    return frame(
        x, site=rng.choice(list("abc"), rows), day=rng.choice([0, 1, 2, 3, 5, 9, 10], rows)
    )


@given(tables(), st.permutations(range(3)))
def test_merge_is_associative_and_commutative_with_an_identity(data, order):
    whole = data.mvn.fit(group_by=KEYS)
    a, b, c = (data.gather_every(3, i).mvn.fit(group_by=KEYS) for i in order)
    for merged in (a.merge(b, c), a.merge(b).merge(c), a.merge(c.merge(b))):
        assert_same_fit(merged, whole)
    nothing = whole.filter(pl.lit(False))
    assert nothing.merge(whole).stats().equals(whole.stats())
    assert whole.merge(nothing).stats().equals(whole.stats())


@given(tables())
def test_merge_goes_by_name_whatever_the_order_or_encoding(data):
    second = data.slice(3).cast({"site": pl.Enum(["z", "c", "b", "a"]), "day": pl.Int8})
    merged = (
        data.head(3)
        .mvn.fit(group_by=KEYS)
        .merge(second.mvn.fit(["z", "x", "y"], group_by=KEYS[::-1]))
    )
    assert_same_fit(merged, data.mvn.fit(group_by=KEYS))


@given(tables(), st.sampled_from([None, "site", ["day", "site"], pl.col("day") // 4]))
def test_rollup(data, keys):
    expected = data.mvn.fit(list("xyz"), group_by=keys)
    assert_same_fit(data.mvn.fit(group_by=KEYS).rollup(keys), expected)
    halves = [
        half.mvn.fit(group_by=KEYS, pooled_only=True) for half in (data.head(3), data.slice(3))
    ]
    assert_scatter(halves[0].merge(halves[1]).rollup(keys).pooled_scatter, expected.pooled_scatter)


@given(tables(), st.integers(1, 12), st.booleans())
def test_rolling(data, period, dates):
    key = pl.lit(date(2020, 1, 1)) + pl.duration(days="day") if dates else pl.col("day")
    fit = data.mvn.fit(list("xyz"), group_by=["site", key.alias("t")])
    windows = fit.rolling("t", timedelta(period) if dates else period)
    for site, day, t in data.select("site", "day", t=key).unique().rows():
        rows = data.filter(pl.col("day").is_between(day - period + 1, day), site=site)
        assert_same_fit(windows.group(site=site, t=t), rows.mvn.fit(list("xyz")))


@given(tables())
def test_group_filter_and_select(data):
    fit, (site, day) = data.mvn.fit(group_by=KEYS), data.select(KEYS).row(0)
    assert_same_fit(fit.group(site, day), data.filter(site=site, day=day).mvn.fit(list("xyz")))
    assert_same_fit(
        fit.filter(pl.col("day") >= day), data.filter(pl.col("day") >= day).mvn.fit(group_by=KEYS)
    )
    assert_same_fit(fit.select("z", cs.starts_with("x")), data.mvn.fit(["z", "x"], group_by=KEYS))


@given(tables())
def test_transform(data):
    x, y, z = map(pl.col, "xyz")
    expected = data.mvn.fit(
        [(x - y).alias("d"), ((x - y) + 2 * (z - y)).alias("e")], group_by="site"
    )
    weights = {"d": {"x": 1, "y": -1}, "e": {"x": 1, "y": -3, "z": 2}}
    for pooled_only in (False, True):
        found = data.mvn.fit(list("xyz"), group_by="site", pooled_only=pooled_only).transform(
            weights
        )
        assert np.abs(found.mean - expected.mean).max() < 1e-13
        assert_scatter(found.pooled_scatter, expected.pooled_scatter, 1e-11)


def test_a_transform_that_cancels_to_noise_is_singular():
    data = frame(np.random.default_rng(0).normal(size=(50, 2))).with_columns(
        z=pl.col("x") + pl.col("y")
    )
    assert data.mvn.fit().transform({"zero": {"x": 1, "y": 1, "z": -1}}).status == "singular"


def test_counts_do_not_overflow():
    zeros, ones = (frame(np.full((70_000, 1), v)).mvn.fit() for v in (0, 1))
    assert zeros.merge(ones).scatter.item() == 35_000
    huge = frame(B, w=[10**12] * 4).mvn.fit(fweights="w")
    close(huge.merge(huge).cov(ddof=0), A / 4)
    with pytest.raises(mvn.TooLargeError, match="limit"):
        frame(B, w=[2**52] * 4).mvn.fit(fweights="w")


def test_merge_names_mismatches():
    data = grouped(a=B)
    fit = data.mvn.fit(group_by="g")
    for other, message in [
        (fit.select("x"), "different columns: 'y'"),
        (fit.rollup(), "different keys: 'g'"),
        (data.mvn.fit(group_by="g", pooled_only=True), "pooled_only"),
        (data.with_columns(g=1).mvn.fit(group_by="g"), "'g' has dtypes that do not match"),
        (mvn.fit_em(data, group_by="g"), "got EmFit"),
    ]:
        with pytest.raises(mvn.InputError, match=message):
            fit.merge(other)


def test_windows_are_never_pooled_or_compared(weather):
    windows = weather.mvn.fit(["temp", "dewp"], group_by=["origin", "month"]).rolling("month", 3)
    for combine in (
        windows.pooled_cov,
        windows.rollup,
        windows.manova,
        lambda: windows.hotelling_pairwise(within="origin"),
    ):
        with pytest.raises(mvn.InputError, match="share rows"):
            combine()
    assert windows.hotelling_pairwise(within="month").height == 36


def test_pooled_only_says_what_it_cannot_do(penguins):
    fit = penguins.mvn.fit(group_by=["species", "island"], pooled_only=True)
    for ask in (
        fit.cov,
        fit.mle,
        fit.box_m,
        fit.pca,
        lambda: fit.hotelling_pairwise(covariance="separate"),
        fit.mahalanobis_squared,
        fit.mean_intervals,
        lambda: fit.scatter,
        lambda: fit.group("Gentoo", "Biscoe"),
        lambda: fit.filter(pl.col("n") > 1),
        lambda: fit.manova(within="island"),
        lambda: fit.differences(("Gentoo", "Biscoe"), covariance="separate"),
    ):
        with pytest.raises(mvn.InputError, match="pooled_only"):
            ask()


def test_an_unknown_group_lists_the_known(by_species):
    with pytest.raises(KeyError, match=r"no group with species='rose'.*'setosa'"):
        by_species.group("rose")


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.rolling("species", None),
        lambda fit: fit.rolling("species", 2),
        lambda fit: fit.rollup(pl.col("species").cast(pl.Int64)),
        lambda fit: fit.rollup(cs.temporal()),
        lambda fit: fit.filter(pl.col("n")),
        lambda fit: fit.select(0),
        lambda fit: fit.regress(3),
        lambda fit: fit.transform({"z": {"sepal_width": [1, 2]}}),
    ],
)
def test_bad_arguments_are_our_errors(by_species, ask):
    with pytest.raises(mvn.InputError):
        ask(by_species)


SITES = grouped(a=B, b=B + 1, c=B[:3]).with_columns((pl.col("g") != "a").alias("self"), h=1)


@pytest.mark.parametrize(
    ("predicates", "constraints"),
    [
        ((), {"g": "b"}),
        ((), {"g": "unseen"}),
        ((), {"self": True, "h": 1}),
        (("self",), {}),
        (([pl.col("g") > "a", pl.col("g") < "c"],), {"h": pl.col("h")}),
    ],
)
def test_filter_takes_what_polars_takes(predicates, constraints):
    fit = mvn.fit(SITES, group_by=["g", "self", "h"])
    tests = [pl.col(name) == value for name, value in constraints.items()]
    assert fit.filter(*predicates, **constraints).groups.equals(
        fit.groups.filter(*predicates, *tests)
    )


@pytest.mark.parametrize(
    ("constraints", "message"),
    [({"site": "a"}, "no column 'site'"), ({"g": None}, "is_null"), ({"h": "a"}, "cannot")],
)
def test_filter_names_a_bad_constraint(constraints, message):
    with pytest.raises(mvn.InputError, match=message):
        mvn.fit(SITES, group_by=["g", "h"]).filter(**constraints)


def test_rollup_takes_what_group_by_takes():
    fit = mvn.fit(SITES, group_by=["g", "self", "h"])
    expected = mvn.fit(SITES, ["x", "y"], group_by=["self", "h"])
    for found in (
        fit.rollup("self", "h"),
        fit.rollup(keys=["self", "h"]),
        fit.rollup(self=pl.col("g") != "a", h="h"),
    ):
        assert found.groups.columns == ["self", "h"]
        assert_same_fit(found, expected)
