import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_mvn as mvn
from tests.support import SIZE, B, R, assert_rate, close, experiments, frame, grouped, sample

TEST = ["t2", "f", "df1", "df2"]
BB = np.tile(B, (2, 1))


def test_one_sample_contrast_and_paired_match_r(species):
    close(
        species.hotelling_one_sample(dict(zip(SIZE[::-1], [4200, 200, 17, 44], strict=True)))[TEST],
        R["one_sample"],
    )
    close(
        species.hotelling_one_sample([5, 100], [[1, -2, 0, 0], [0, 0, 20, -1]])[TEST], R["contrast"]
    )
    close(species.hotelling_paired(SIZE[::2], SIZE[1::2])[TEST], R["paired"])


def test_two_sample_matches_r(species):
    pairs = species.hotelling_pairwise(covariance="pooled")
    assert pairs.select("group_a", "group_b", "n").rows() == [
        ("Adelie", "Chinstrap", 219),
        ("Adelie", "Gentoo", 274),
        ("Chinstrap", "Gentoo", 191),
    ]
    close(pairs[TEST], R["two_sample"])
    close(pairs["d2"] * pairs["n_a"] * pairs["n_b"] / pairs["n"], pairs["t2"])
    close(species.hotelling_two_sample("Gentoo", {"species": "Adelie"})[TEST], R["two_sample"][1:2])
    close(
        species.hotelling_pairwise(covariance="separate")[["t2", "f", "df2", "log_p_value"]],
        R["separate"],
    )
    adjusted = species.hotelling_two_sample("Adelie", "Chinstrap", covariates=SIZE[2:])
    close(adjusted[TEST[1:]], [R["two_sample_adjusted"][0][1:]])


@pytest.mark.parametrize("adjust", ["none", "holm", "bonferroni", "BH"])
def test_adjustment_matches_r(penguins, adjust):
    found = mvn.fit(penguins, SIZE, group_by="year").hotelling_pairwise(adjust=adjust.lower())
    close(found["p_adjusted"], R["adjusted"][adjust])


def test_pooled_all_gives_the_published_iris_distances(by_species):
    found = by_species.hotelling_pairwise(covariance="pooled_all")
    close(found["d2"], [89.86419, 179.38471, 17.20107], 3e-7)
    assert found["df2"].to_list() == [144] * 3


def test_in_one_column_separate_is_welch():
    data = sample(0, [7, 19], 1, 1.0)
    a, b = (data.filter(g=g)["x"] for g in (0, 1))
    close(
        data.mvn.fit(group_by="g").hotelling_two_sample(0, 1, "separate")["p_value"],
        stats.ttest_ind(a, b, equal_var=False).pvalue,
    )


def test_the_smallest_cases():
    close(frame(B).mvn.fit().hotelling_one_sample([0, 0])[[*TEST, "p_value"]], [[12, 4, 2, 2, 0.2]])
    close(frame(B).mvn.fit().hotelling_one_sample(3 - 3e9)["p_value"], 2.5e-19)
    for units in (np.ones(2), np.array([1e-9, 1e9])):
        close(
            frame(BB * units).mvn.fit().hotelling_one_sample([0, 3] * units)[["t2", "p_value"]],
            [[70, 1 / 1331]],
        )
    two = grouped(a=B, b=B + np.array([3, 0])).mvn.fit(group_by="g").hotelling_two_sample("a", "b")
    close(two[[*TEST, "p_value"]], [[15, 6.25, 2, 5, 0.04363449]], 1e-7)


def test_intervals(species):
    close(
        species.mean_intervals(0.9, "bonferroni")[["lower", "upper"]],
        np.reshape(R["intervals"], (12, 2)),
    )
    # Each simultaneous interval is the shadow of the T² region: its end is a mean just rejected.
    gentoo = species.group("Gentoo")
    end, s = gentoo.mean_intervals()["upper"][0], gentoo.cov()
    close(
        gentoo.hotelling_one_sample(gentoo.mean + s[0] * (end - gentoo.mean[0]) / s[0, 0])[
            "p_value"
        ],
        0.05,
    )


def test_within_is_one_analysis_a_stratum_and_survives_broken_ones():
    data = experiments(0, 5, [9, 12, 7], 3)
    data = data.filter((pl.col("e") != 1) | (pl.col("g") != 0)).with_columns(
        x=pl.when(e=2).then(1.0).when(e=3, g=1).then(float("inf")).otherwise("x"),
        e=pl.col("e").replace(4, None),
    )
    fit = data.mvn.fit(group_by=["g", "e"])
    for covariance in ("pooled", "pooled_all", "separate"):
        found = fit.hotelling_pairwise(0, covariance, within="e")
        last = "non_finite" if covariance == "pooled_all" else "ok"
        assert found["status"].to_list() == ["ok"] * 4 + ["too_few_rows"] * 2 + ["singular"] * 2 + [
            "non_finite",
            last,
        ]
        assert found["group_b"].to_list() == [0] * 10
        alone = data.filter(e=0).drop("e").mvn.fit(group_by="g").hotelling_pairwise(0, covariance)
        close(found.filter(e=0)["p_adjusted"], alone["p_adjusted"])
    assert fit.hotelling_two_sample(1, 0, within="e")["t2"].null_count() == 3


def test_a_null_key_is_a_group_but_is_not_compared(penguins):
    fit = mvn.fit(penguins, SIZE, group_by="sex")
    assert fit.hotelling_one_sample(0)["sex"].to_list() == [None, "female", "male"]
    for ask in (
        fit.pooled_cov,
        fit.hotelling_pairwise,
        fit.manova,
        fit.box_m,
        fit.predict,
        lambda: fit.differences("male"),
    ):
        with pytest.raises(mvn.InputError, match=r"'sex' is null.*is_not_null.*fill_null"):
            ask()
    assert fit.hotelling_two_sample("female", "male")["n"].item() == 333


def test_groups_of_several_keys_are_structs(penguins):
    fit = mvn.fit(penguins, SIZE, group_by=["species", "year"])
    found = fit.hotelling_two_sample(("Adelie", 2007), {"year": 2009, "species": "Gentoo"})
    assert found["group_b"].item() == {"species": "Gentoo", "year": 2009}
    with pytest.raises(mvn.InputError, match="one value for each key"):
        fit.hotelling_two_sample("Adelie", "Gentoo")


def test_sizes_under_the_null():
    fit = experiments(1, 20_000, [6, 14, 9], 3).mvn.fit(group_by=["e", "g"])
    assert_rate(fit.hotelling_one_sample(0)["p_value"] < 0.05)
    assert_rate(fit.hotelling_paired("x", "y")["p_value"] < 0.05)
    for covariance in ("pooled", "pooled_all"):
        for covariates in (None, "z"):
            assert_rate(
                fit.hotelling_two_sample(0, 1, covariance, covariates=covariates, within="e")[
                    "p_value"
                ]
                < 0.05
            )
    missed = (
        fit.mean_intervals(method="individual")
        .filter(variable="x")
        .select((pl.col("lower") > 0) | (pl.col("upper") < 0))
    )
    assert_rate(missed.to_series())


@pytest.mark.parametrize("sign", [1, -1])
def test_one_group_that_missed_the_rare_values_is_not_rejected_for_it(sign):
    rng, shape = np.random.default_rng(0), (2000 * 40, 2)
    revenue = sign * (rng.random(shape) < 0.2) * rng.lognormal(size=shape)
    fit = frame(revenue, e=np.arange(shape[0]) // 40).mvn.fit(group_by="e")
    mu = sign * 0.2 * np.exp(0.5)
    default, classical = (fit.hotelling_one_sample(mu, skewness=s) for s in ("auto", "ignore"))
    assert (default["p_value"] < 0.05).mean() < 0.08 < 0.2 < (classical["p_value"] < 0.05).mean()
    assert set(classical["method"]) == {"one_sample"}
    assert ((default["method"] == "skew_adjusted") == (default["t2"] < classical["t2"])).all()
    # Each end of an interval is a mean that the test of that column just rejects.
    alone = fit.select("x").filter(pl.col("e") < 50)
    for end in alone.mean_intervals()["lower", "upper"]:
        close(alone.hotelling_one_sample(end.to_numpy()[:, None])["p_value"], 0.05)


def test_separate_keeps_its_size_under_unequal_covariances():
    fit = experiments(2, 20_000, [15, 60], 3, [3, 1]).mvn.fit(group_by=["e", "g"])
    assert (fit.hotelling_two_sample(0, 1, "pooled", within="e")["p_value"] < 0.05).mean() > 0.3
    for covariates in (None, "z"):
        assert_rate(
            fit.hotelling_two_sample(0, 1, "separate", covariates=covariates, within="e")["p_value"]
            < 0.05,
            slack=0.005,
        )


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.hotelling_one_sample([0, 0]), r"shape \(4,\)"),
        (lambda fit: fit.hotelling_one_sample({"x": 0}), "must name the columns"),
        (lambda fit: fit.hotelling_one_sample(float("nan")), "finite"),
        (lambda fit: fit.hotelling_one_sample(0, [[1, -1]]), "a weight for each"),
        (
            lambda fit: fit.hotelling_one_sample(0, [[1, -1, 0, 0], [2, -2, 0, 0]]),
            r"collinear columns 'contrast\[0\]'",
        ),
        (lambda fit: fit.hotelling_paired(SIZE[:2], SIZE[3:]), "equally many"),
        (lambda fit: fit.hotelling_two_sample("Adelie", "Adelie"), "different groups"),
        (lambda fit: fit.hotelling_two_sample("Adelie", 3), "no group with species=3"),
        (
            lambda fit: fit.hotelling_pairwise(covariance="equal"),
            "'pooled', 'pooled_all', 'separate'",
        ),
        (lambda fit: fit.hotelling_pairwise(adjust="sidak"), "'holm'"),
        (lambda fit: fit.hotelling_pairwise(within="species"), "no groups to compare"),
        (lambda fit: fit.hotelling_pairwise(covariates=SIZE), "nothing to compare"),
        (lambda fit: fit.mean_intervals(95), "between 0 and 1"),
    ],
)
def test_bad_arguments_are_named(species, ask, message):
    with pytest.raises(mvn.MvnError, match=message):
        ask(species)
