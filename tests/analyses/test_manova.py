from functools import reduce
from itertools import product

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import SIZE, B, R, assert_rate, close, experiments, frame, grouped, sample

TEST = ["statistic", "f", "df1", "df2"]


def assert_matches(found, expected):
    expected = {term: rows for term, rows in expected.items() if term != "(Intercept)"}
    assert found["term"].unique(maintain_order=True).to_list() == list(expected)
    close(found[TEST], np.concatenate(list(expected.values())), 1e-8)


@pytest.fixture(scope="module")
def sexed(penguins):
    return mvn.fit(penguins.drop_nulls("sex"), SIZE, group_by=["species", "sex", "year", "island"])


@pytest.fixture(scope="module")
def days(weather):
    hours = weather.filter(pl.col("day") <= 4).pivot(
        "hour",
        on_columns=[3, 9, 15, 21],
        index=["origin", "month", "day"],
        values="temp",
        aggregate_function="first",
    )
    return hours.drop_nulls().mvn.fit(
        ["3", "9", "15", "21"], group_by=["origin", (pl.col("month") > 7).alias("late")]
    )


def test_one_way_matches_r_and_published_values(species, by_species):
    assert_matches(species.manova(), R["one_way"])
    iris = by_species.manova()
    assert iris["test"].to_list() == ["pillai", "wilks", "hotelling_lawley", "roy"]
    assert (
        np.abs(
            iris["statistic"].to_numpy() - [1.19189883, 0.02343863, 32.47732024, 32.19192920]
        ).max()
        < 1e-8
    )
    close(
        iris["effect_size"],
        [1.19189883 / 2, 1 - 0.02343863**0.5, 32.47732024 / 34.47732024, 32.1919292 / 33.1919292],
        1e-7,
    )


@pytest.mark.parametrize("formula", R["manova"])
@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_unbalanced_designs_match_r(sexed, formula, ss_type):
    found = sexed.manova(formula, ss_type, covariance="pooled")
    assert_matches(found, R["manova"][formula][ss_type - 1])
    assert set(found["ss_type"]) == {ss_type}


@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_covariates_match_r(sexed, ss_type):
    assert_matches(
        sexed.manova("species * sex", ss_type, covariance="pooled", covariates=SIZE[2:]),
        R["mancova"][ss_type - 1],
    )


def test_empty_cells(sexed):
    found = sexed.manova("species * island + sex", 1, covariance="pooled")
    assert_matches(found.filter(status="ok"), R["empty_cells"])
    assert set(found.filter(term="species:island")["status"]) == {"not_identified"}
    assert_matches(sexed.manova("species + island", covariance="pooled"), R["empty_cells_additive"])
    third = sexed.manova("species * island + sex", 3)
    assert set(third.filter(status="ok")["term"]) == {"sex"}


def test_profile_analysis_matches_r(days):
    contrast = np.diff(np.eye(4), axis=0)
    for ss_type, expected in enumerate([R["profile_sequential"], *R["profile"]], 1):
        found = days.manova("origin * late", ss_type, covariance="pooled", contrast=contrast)
        assert found["term"][0] == "intercept"
        close(found[TEST], np.concatenate(list(expected.values())), 1e-8)
    alone = days.rollup()
    close(alone.manova(contrast=contrast)["f"], alone.hotelling_one_sample(0, contrast)["f"].item())


def test_repeated_measures_and_mauchly_match_r(days):
    found, corrected = (
        days.repeated_measures("origin * late", 3, covariance="pooled"),
        np.array(R["corrected"]),
    )
    close(found.filter(method="uncorrected")[["f", "p_value"]], R["univariate"], 1e-8)
    close(found.filter(method="greenhouse_geisser")[["epsilon", "p_value"]], corrected[:, :2], 1e-8)
    close(found.filter(method="huynh_feldt")[["epsilon", "p_value"]], corrected[:, 2:], 1e-8)
    odds = found["f"] * found["df1"] / found["df2"]
    close(found["effect_size"], odds / (1 + odds))
    mauchly = days.mauchly(covariance="pooled")
    close(
        mauchly[["statistic", "p_value", "greenhouse_geisser", "huynh_feldt"]],
        [[*R["mauchly"], *corrected[0, ::2]]],
        1e-8,
    )
    close(
        days.group("JFK", True).mauchly(np.eye(4))[["statistic", "p_value"]],
        [R["mauchly_identity"]],
        1e-8,
    )


def test_the_smallest_cases():
    same = grouped(a=B, b=B).mvn.fit(group_by="g").manova()
    assert same.select("statistic", "p_value").rows()[:2] == [(0, 1), (1, 1)]
    apart = grouped(a=B, b=B + np.array([3, 0])).mvn.fit(group_by="g").manova()
    close(apart["statistic"][1], 2 / 7)
    close(apart[["f", "df1", "df2", "p_value"]], [[6.25, 2, 5, 0.04363449]] * 4, 1e-7)


def test_one_row_a_cell_leaves_lack_of_fit_as_the_error():
    data = sample(0, [12], 2).with_columns(a=pl.row_index() % 3, b=pl.row_index() % 4)
    fit = data.mvn.fit(["x"], group_by=["a", "b"])
    x = data.sort("a", "b")["x"].to_numpy().reshape(3, 4)
    rows, residual = x.mean(1) - x.mean(), x - x.mean(0) - x.mean(1)[:, None] + x.mean()
    close(fit.manova("a + b")["f"][0], (4 * rows @ rows / 2) / ((residual**2).sum() / 6))
    with pytest.raises(mvn.TooFewRowsError):
        fit.manova("a * b")


@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_within_equals_each_stratum_alone(ss_type):
    data = experiments(0, 6, [20, 25, 30], 3).with_columns(h=pl.row_index() % 7 % 2)
    data = data.filter((pl.col("e") != 1) | (pl.col("g") != 0)).with_columns(
        x=pl.when(e=5).then(0.0).otherwise("x")
    )
    fit = data.mvn.fit(group_by=["g", "e", "h"])
    found = fit.manova("g * h", ss_type, covariates="z", within="e")
    for e in range(5):
        alone = (
            data.filter(e=e)
            .drop("e")
            .mvn.fit(group_by=["g", "h"])
            .manova("g * h", ss_type, covariates="z")
        )
        close(found.filter(e=e)[TEST], alone[TEST].to_numpy())
    assert set(found.filter(e=5)["status"]) == {"singular"}


def test_many_groups_need_no_design_matrix():
    rows = np.arange(600_000)
    data = frame(
        np.random.default_rng(0).normal(size=(len(rows), 2)), subject=rows // 3, visit=rows % 3
    )
    assert data.mvn.fit(["x", "y"], group_by="subject").manova()["df1"][0] == 2 * 199_999
    both = data.mvn.fit(group_by=["subject", "visit"])
    assert both.manova("subject + visit").filter(test="pillai")["df1"].to_list() == [2 * 199_999, 4]
    with pytest.raises(mvn.TooLargeError, match="limit is 5,000"):
        both.manova("subject * visit", 3)


def test_sizes_under_the_null():
    data = experiments(3, 6000, [9, 14, 20], 3).with_columns(h=pl.row_index() % 43 % 3 == 0)
    fit = data.mvn.fit(group_by=["e", "g", "h"])
    for _, rows in fit.manova("g * h", covariance="pooled", within="e").group_by("term", "test"):
        assert_rate(rows["p_value"] < 0.05, slack=0.004)
    for _, rows in (
        fit.manova("g + h", covariates="z", within="e").filter(test="wilks").group_by("term")
    ):
        assert_rate(rows["p_value"] < 0.05)
    for _, rows in (
        fit.repeated_measures("g", within="e").filter(method="uncorrected").group_by("term")
    ):
        assert_rate(rows["p_value"] < 0.05)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("species +", "Cannot parse"),
        ("x ~ species", "right-hand side"),
        ("0 + species", "intercept"),
        ("colour", "'colour'"),
        ("1", "no term"),
        ("print(1)", "names 'print"),
    ],
)
def test_bad_formulas_are_named(species, formula, message):
    with pytest.raises(mvn.InputError, match=message):
        species.manova(formula)


def test_backticks_quote_a_key(penguins):
    fit = mvn.fit(penguins, SIZE, group_by=pl.col("species").alias("the * kind"))
    assert set(fit.manova("~ `the * kind`")["term"]) == {"the * kind"}


def test_a_key_may_be_named_like_the_intercept(sexed):
    fit = sexed.rollup(pl.col("species").alias("1"), "sex")
    found = fit.manova("`1` * sex")
    assert found["term"].unique(maintain_order=True).to_list() == ["1", "sex", "1:sex"]
    close(found["f"], sexed.manova("species * sex")["f"])


@pytest.mark.parametrize(("ss_type", "empty"), [(1, 0), (2, 0), (3, 0), (1, 5), (2, 5)])
def test_many_factors_match_least_squares_on_the_rows(ss_type, empty):
    rng, keys = np.random.default_rng(0), "abcde"
    cells = rng.permutation(list(product(range(3), *[range(2)] * 4)))[empty:]
    levels = np.repeat(cells, rng.integers(2, 6, len(cells)), axis=0)
    x = rng.normal(size=len(levels))
    fit = pl.DataFrame({"x": x, **dict(zip(keys, levels.T, strict=True))}).mvn.fit(
        group_by=list(keys)
    )
    found = fit.manova("*".join(keys), ss_type, covariance="pooled").filter(test="roy")
    terms = [set(term.split(":")) for term in found["term"]]
    coding = {
        k: (v[:, None] == np.arange(v.max())) - 1.0 * (v[:, None] == v.max())
        for k, v in zip(keys, levels.T, strict=True)
    }

    def columns(term):
        return reduce(
            lambda a, b: np.einsum("ni,nj->nij", a, b).reshape(len(x), -1), map(coding.get, term)
        )

    def left(some):
        design = np.hstack([np.ones((len(x), 1)), *map(columns, some)])
        fitted, _, rank, _ = np.linalg.lstsq(design, x, rcond=1e-9)
        return np.array([np.square(x - design @ fitted).sum(), len(x) - rank])

    error = left(terms)
    for i, (term, row) in enumerate(zip(terms, found.iter_rows(named=True), strict=True)):
        others = [terms[:i], [t for t in terms if not term <= t], terms[:i] + terms[i + 1 :]][
            ss_type - 1
        ]
        squares, df = left(others) - left([*others, term])
        assert row["df1"] == (df or None)
        if df:
            close(row["statistic"], squares / error[0], 1e-7)


def test_a_printed_frame_shows_its_answer(sexed, species):
    for found, shown in (
        (sexed.manova("species", within="sex"), ["sex", "term", "test", "statistic", "p_value"]),
        (sexed.repeated_measures("species"), ["term", "method", "f", "p_value"]),
        (
            sexed.hotelling_pairwise(within=["sex", "year"]),
            ["group_b", "t2", "p_value", "p_adjusted"],
        ),
        (species.hotelling_two_sample("Adelie", "Gentoo"), ["method", "t2", "p_value"]),
        (sexed.hotelling_paired(SIZE[0], SIZE[1]), ["t2", "p_value"]),
        (species.mean_intervals(), ["variable", "estimate", "lower", "upper"]),
    ):
        assert {*shown, "status"} <= {*found.columns[:4], *found.columns[-4:]}
