"""Box's M, structures, components and drift."""

import numpy as np
import polars as pl
import pytest
from scipy import linalg, stats

import polars_mvn as mvn
from tests.support import B, R, assert_rate, close, experiments, frame, grouped, sample


def test_box_m_matches_published_values(by_species):
    close(by_species.box_m()[["chi2", "df1"]], [[140.943, 20]], 1e-6)
    close(
        grouped(a=np.tile(B, (500, 1)), b=np.tile(2 * B, (500, 1)))
        .mvn.fit(group_by="g")
        .box_m()["chi2"],
        1783.28888,
        1e-8,
    )
    small = mvn.from_moments(n=[6, 6], mean=[[0], [0]], cov=[[[1]], [[25]]], groups={"g": [0, 1]})
    close(small.box_m(method="f")["p_value"], 2 * stats.f.sf(25, 5, 5), 0.01)


def test_box_m_in_one_column_is_bartlett():
    data = sample(0, [8, 13, 30], 1)
    close(
        data.mvn.fit(group_by="g").box_m()["statistic"]
        / (1 + (1 / 7 + 1 / 12 + 1 / 29 - 1 / 48) / 6),
        stats.bartlett(*(part["x"] for part in data.partition_by("g"))).statistic,
    )


def test_structures_match_stata():
    s = [
        [28.965925, 17.2153583333, 2.6945666667],
        [17.2153583333, 21.4528526667, 6.0445278333],
        [2.6945666667, 6.0445278333, 13.5990423333],
    ]
    fit = mvn.from_moments(n=25, mean=[0, 0, 0], cov=s)
    for structure, chi2, df in [
        ("spherical", 21.53275509, 5),
        ("diagonal", 17.91025336, 3),
        ([2, 1], 3.51847747, 2),
        (["x2", ["x1", "x0"]], 3.51847747, 2),
        ([[30, 15, 0], [15, 20, 0], [0, 0, 10]], 5.48142237, 6),
    ]:
        found = fit.test_cov(structure, method="chi2")
        close(found[["chi2", "df1"]], [[chi2, df]], 1e-7)
        close(found["p_value"], stats.chi2.sf(found["chi2"], df))


def test_compound_symmetry_by_its_definition(species):
    s, n, p = species.cov()[0], 151, 4
    variance = np.trace(s) / p
    null = np.full((p, p), (s.sum() - np.trace(s)) / (p * p - p))
    np.fill_diagonal(null, variance)
    expected = (n - 1 - 4 * 25 * 5 / (6 * 3 * 16)) * np.log(np.linalg.det(null) / np.linalg.det(s))
    close(species.test_cov("compound").select("chi2", "df1").row(0), [expected, 8])


def test_sizes_under_the_null():
    fit = experiments(0, 10_000, [25, 40, 30], 4).mvn.fit(group_by=["e", "g"])
    for structure in ("spherical", "diagonal", "compound", [["x", "z"], ["y", "u"]], np.eye(4)):
        assert_rate(fit.test_cov(structure)["p_value"] < 0.05)
    assert_rate(fit.test_cov("spherical", covariance="pooled", within="e")["p_value"] < 0.05)
    assert_rate(fit.mauchly()["p_value"] < 0.05)
    assert_rate(fit.box_m(within="e")["p_value"] < 0.05)
    assert_rate(fit.discriminants(within="e").filter(component=1)["p_value"] < 0.05)
    assert_rate(
        experiments(1, 10_000, [8, 10, 12], 4)
        .mvn.fit(group_by=["e", "g"])
        .box_m(method="f", within="e")["p_value"]
        < 0.05,
        slack=0.003,
    )


@pytest.mark.parametrize(("sizes", "p"), [([3, 3], 2), ([11, 12, 40], 10)])
def test_sizes_hold_with_barely_more_rows_than_columns(sizes, p):
    fit = experiments(2, 4000, sizes, p).mvn.fit(group_by=["e", "g"])
    small = fit.filter(pl.col("g") == 0)
    for found in [
        fit.box_m(within="e"),
        small.mauchly(np.eye(p)),
        *map(small.test_cov, ("spherical", "diagonal", "compound", [1, p - 1], np.eye(p))),
    ]:
        assert 0.035 < (found["p_value"] < 0.05).mean() < 0.065


def test_the_gamma_has_the_exact_moments_of_the_ratio():
    # In two columns, W for sphericity is Beta((ν − 1)/2, 1), so −log W is exponential.
    found = sample(0, [3, 5, 400], 2).mvn.fit(group_by="g").test_cov("spherical", method="gamma")
    close(found["p_value"], found["statistic"] ** ((found["n"] - 2) / 2), 1e-8)


def test_method_names_the_calibration_of_each_row():
    fit = sample(0, [9, 500], 8).mvn.fit(group_by="g")
    for test in (fit.mauchly, lambda **method: fit.test_cov("compound", **method)):
        assert (found := test())["method"].to_list() == ["gamma", "chi2"]
        assert found.rows() == [test(method="gamma").row(0), test(method="chi2").row(1)]
        with pytest.raises(mvn.InputError, match="method"):
            test(method="f")
    assert fit.box_m().select("method", "f").row(0) == ("gamma", None)


def test_a_tiny_group_beside_a_huge_one_is_tested_against_its_covariance():
    cov = [[[3, 1], [1, 2]], np.eye(2)]
    fit = mvn.from_moments(n=[3, 10**15], mean=np.zeros((2, 2)), cov=cov, groups={"g": [0, 1]})
    tests = fit.box_m(method="gamma"), fit.group(0).test_cov(np.eye(2), method="gamma")
    close(*(test["df1"] for test in tests), 1e-6)


def test_two_repeated_measures_are_always_spherical():
    found = grouped(a=B, b=B[:2], c=B[:1]).mvn.fit(group_by="g").mauchly()
    answers = found["statistic", "greenhouse_geisser", "huynh_feldt", "p_value"]
    assert answers.rows() == [(1, 1, 1, 1), (1, 1, 1, 1), (None,) * 4]


def test_printed_frames_show_their_answers(species):
    for found, answers in [
        (species.box_m(), {"method", "statistic", "p_value"}),
        (species.test_cov("diagonal"), {"test", "method", "statistic", "p_value"}),
        (species.mauchly(), {"greenhouse_geisser", "statistic", "p_value"}),
        (species.discriminants(), {"component", "canonical_corr", "statistic", "p_value"}),
        (species.pca(), {"component", "eigenvalue", "share"}),
        (species.divergence("Adelie"), {"group_a", "kl", "kl_unbiased", "frechet"}),
    ]:
        assert answers < {*found.columns[:4], *found.columns[-4:]}


def signed(vectors):
    vectors = np.array(vectors)
    return vectors * np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(1)[:, None], 1))


@pytest.mark.parametrize("on", ["cov", "corr"])
def test_pca_matches_prcomp(species, on):
    found, expected = species.pca(on=on), R[f"pca_{on}"]
    close(found["eigenvalue"], np.ravel([group["values"] for group in expected]), 1e-8)
    assert (
        np.abs(
            found["loadings"].to_numpy()
            - np.concatenate([signed(group["vectors"]) for group in expected])
        ).max()
        < 1e-8
    )
    values = np.linalg.eigvalsh(species.pooled_cov() if on == "cov" else species.pooled_corr())[
        ::-1
    ]
    close(
        species.pca(on=on, covariance="pooled", n_components=2)["cumulative_share"],
        (values.cumsum() / values.sum())[:2],
    )


def test_discriminants_match_lda(species):
    found, scaling = species.discriminants(covariance="pooled"), np.array(R["scaling"])
    close(found["coefficients"], signed(scaling), 1e-8)
    close(found["share"], R["lda_share"], 1e-8)
    close(found["canonical_corr"], R["canonical_corr"], 1e-8)
    centroids = found["centroids"].explode().struct.unnest()
    assert centroids["group"].to_list() == ["Adelie", "Chinstrap", "Gentoo"] * 2
    close(centroids["score"], (R["centroids"] * (signed(scaling) / scaling)[:, :1]).ravel(), 1e-8)
    close(found["f"][0], species.manova()["f"][1])
    close(found["f"][1], found["eigenvalue"][1] * 337 / 3)


def test_strata_have_as_many_discriminants_as_their_groups_allow():
    data = experiments(0, 3, [9, 9, 9], 3).filter(pl.col("g") <= pl.col("e"))
    found = data.mvn.fit(group_by=["e", "g"]).discriminants(within="e")
    assert found.select("e", "component", "status").rows() == [
        (0, 1, "too_few_rows"),
        (1, 1, "ok"),
        (2, 1, "ok"),
        (2, 2, "ok"),
    ]
    close(
        found["eigenvalue"][1],
        data.filter(e=1).drop("e").mvn.fit(group_by="g").discriminants()["eigenvalue"].item(),
    )


def test_divergences_by_their_definitions(species):
    (a, _, b), d = species.cov(), species.mean[0] - species.mean[2]
    inverse, middle, det = np.linalg.inv(b), (a + b) / 2, np.linalg.det
    expected = {
        "kl_mean": d @ inverse @ d / 2,
        "kl_cov": (np.trace(inverse @ a) - 4 + np.log(det(b) / det(a))) / 2,
        "bhattacharyya": d @ np.linalg.solve(middle, d) / 8
        + np.log(det(middle) / np.sqrt(det(a) * det(b))) / 2,
        "frechet": np.sqrt(d @ d + np.trace(a + b - 2 * linalg.sqrtm(a @ b)).real),
    }
    expected["kl"] = expected["kl_mean"] + expected["kl_cov"]
    for reference in ("Gentoo", species.group("Gentoo").select(species.columns[::-1])):
        close(species.divergence(reference).select(list(expected)).row(0), list(expected.values()))
    matched = species.divergence(species.filter(pl.col("n") > 100))
    assert matched["status"].to_list() == ["ok", "too_few_rows", "ok"]
    assert matched["kl"].max() < 1e-12


def test_divergence_without_drift_is_as_documented():
    found = (
        experiments(0, 2000, [300, 600], 3).mvn.fit(group_by=["e", "g"]).divergence(1, within="e")
    )
    h = 1 / 300 + 1 / 600
    close(
        found.select("kl_mean", "kl_cov", "bhattacharyya", "frechet_squared").mean(),
        [[3 * h / 2, 12 * h / 4, 18 * h / 16, (3 + 3) * h]],
        0.06,
    )


def test_wide_data_has_a_frechet_distance_and_needs_shrinkage_for_the_rest(engine):
    data = sample(0, [6, 4], 9)
    fit, (b, a) = (
        data.mvn.fit(group_by="g"),
        (data.filter(g=g).drop("g").to_numpy() for g in (0, 1)),
    )
    # The singular values of the centred rows' cross product are the roots of those of Sa·Sb.
    cross = (a - a.mean(0)) @ (b - b.mean(0)).T / np.sqrt(3 * 5)
    spread = a.var(0, ddof=1).sum() + b.var(0, ddof=1).sum() - 2 * linalg.svdvals(cross).sum()
    found = fit.divergence(0)
    close(found["frechet_squared"], np.square(a.mean(0) - b.mean(0)).sum() + spread, 1e-12)
    assert found.select("kl", "bhattacharyya", "status").row(0) == (None, None, "too_few_rows")
    assert fit.divergence(0, shrinkage="oas")["kl"].item() > 0


def test_frechet_answers_for_constant_columns(engine):
    flat = np.c_[B, np.zeros(4)]
    parts = {"a": flat, "b": flat + np.array([0, 0, 3]), "c": np.zeros((4, 3)), "d": flat[:1]}
    fit = grouped(**parts).mvn.fit(group_by="g")
    for found in (fit.divergence("a"), fit.divergence(fit.group("a")).tail(3)):
        close(found["frechet_squared"].head(2), [9, 18 + 20 / 3], 1e-12)
        assert found["status"].to_list()[::2] == ["singular", "too_few_rows"]
        assert found["frechet"][2] is None
    with pytest.raises(mvn.TooFewRowsError, match="reference"):
        fit.divergence(fit.group("d"))


@pytest.mark.parametrize(("sizes", "scale"), [([4, 12], 1), ([40, 15], 1), ([8, 20], 2)])
def test_kl_unbiased_averages_the_true_divergence(sizes, scale):
    data = experiments(0, 8000, sizes, 3, [scale, 1])
    data = data.with_columns(pl.col("x") + (pl.col("g") == 0) * (scale - 1))
    found = data.mvn.fit(group_by=["e", "g"]).divergence(1, within="e")
    truth = ((scale - 1) ** 2 + 3 * (scale**2 - 1 - np.log(scale**2))) / 2
    error = 4 * found["kl_unbiased"].std() / np.sqrt(8000)
    assert abs(found["kl_unbiased"].mean() - truth) < error < (found["kl"].mean() - truth) / 4


def test_kl_unbiased_is_null_where_no_such_estimate_is_known():
    data = sample(0, [5, 6, 30], 3)
    fit, em = data.mvn.fit(group_by="g"), data.mvn.fit_em(group_by="g")
    assert fit.divergence(1)["kl_unbiased"].null_count() == 0
    for found in (
        fit.divergence(0),
        fit.divergence(2, shrinkage=0.1),
        fit.divergence(em),
        em.divergence(2),
        fit.rolling("g", 2).divergence(2),
    ):
        assert found["kl_unbiased"].is_null().all()
        assert found["kl"].null_count() == 0


ANY_MAP = {
    "hotelling": lambda fit: fit.hotelling_pairwise()["t2"],
    "separate": lambda fit: fit.hotelling_pairwise(covariance="separate")["p_value"],
    "manova": lambda fit: fit.manova()["f"],
    "box_m": lambda fit: fit.box_m()["chi2"],
    "discriminants": lambda fit: fit.discriminants()["canonical_corr"],
    "divergence": lambda fit: fit.divergence(0)["kl"],
}
UNITS_ONLY = {
    "diagonal": lambda fit: fit.test_cov("diagonal")["chi2"],
    "pca": lambda fit: fit.pca(on="corr")["eigenvalue"],
    "differences": lambda fit: fit.differences(0)["p_value"].sort(),
}


@pytest.mark.parametrize("name", ANY_MAP | UNITS_ONLY)
def test_invariance(name):
    data, statistic = sample(0, [20, 30, 45], 3, 0.3), (ANY_MAP | UNITS_ONLY)[name]
    x, expected = data.drop("g").to_numpy(), statistic(data.mvn.fit(group_by="g"))
    changed = [(x[:, ::-1] + 50) * [1e-9, 1, 1e9]] + [
        x @ np.random.default_rng(1).normal(size=(3, 3))
    ] * (name in ANY_MAP)
    for rows in changed:
        close(statistic(frame(rows, g=data["g"]).mvn.fit(group_by="g")), expected)


def test_box_m_f_form_matches_statsmodels(by_species):
    # From statsmodels' `test_cov_oneway`, in the case of Box's F that it gets right.
    close(by_species.box_m(method="f")[["f", "df2"]], [[7.045261695711892, 77566.75126903554]])
