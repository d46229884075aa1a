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
        found = fit.test_cov(structure)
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
    found, scaling = species.discriminants(), np.array(R["scaling"])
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


def test_divergence_of_wide_data_needs_shrinkage():
    fit = sample(0, [6, 6], 9).mvn.fit(group_by="g")
    with pytest.raises(mvn.TooFewRowsError):
        fit.divergence(0)
    assert fit.divergence(0, shrinkage="oas")["kl"].item() > 0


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
