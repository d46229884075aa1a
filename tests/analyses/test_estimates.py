import pickle

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.covariance import OAS

import polars_mvn as mvn
from tests.support import SIZE, A, B, R, close, experiments, frame, grouped, sample

MU = [44, 17, 200, 4200]


def test_estimates_match_r(engine, penguins):
    fit = mvn.fit(penguins, SIZE, group_by="species")
    assert (fit.n.tolist(), fit.n_dropped.tolist()) == (R["n"], [1, 0, 1])
    close(fit.mean, R["mean"])
    for name in ("cov", "corr", "precision", "partial_corr", "pooled_cov"):
        close(getattr(fit, name)(), R[name])
    close(fit.between_scatter, R["between"])
    close(fit.pooled_scatter + fit.between_scatter, fit.rollup().scatter)
    close(fit.precision(ddof=0) @ fit.cov(ddof=0) + 1, [np.eye(4) + 1] * 3)


def test_likelihoods_match_r(species):
    close(species.log_likelihood(MU, species.pooled_cov())["log_likelihood"], R["log_likelihood"])
    close(
        species.log_likelihood(species.mean, species.cov(ddof=0))["log_likelihood"],
        R["max_log_likelihood"],
    )
    for covariance, name, parameters in [
        ("separate", "max_log_likelihood", 42),
        ("pooled", "pooled_log_likelihood", 22),
    ]:
        mle = species.mle(covariance)
        close(mle["log_likelihood"], R[name])
        close(mle["aic"], 2 * parameters - 2 * sum(R[name]))
        close(mle["bic"], np.log(342) * parameters - 2 * sum(R[name]))
        close(mle["log_det"], np.linalg.slogdet(mle["cov"].to_numpy())[1])


def test_pooled_only_gives_the_same_pooled_model(penguins, species):
    fit = mvn.fit(penguins, SIZE, group_by="species", pooled_only=True)
    close(fit.mle("pooled")["aic"], species.mle("pooled")["aic"])
    close(fit.manova()["f"], species.manova()["f"])
    close(*(f.hotelling_pairwise(covariance="pooled_all")["t2"] for f in (fit, species)))
    close(
        *(
            penguins.head(3).select(f.mahalanobis_squared(covariance="pooled")).to_series()
            for f in (fit, species)
        )
    )


def test_pooling_within_strata(penguins):
    fit = mvn.fit(penguins, SIZE, group_by=["year", "species"])
    alone = fit.filter(pl.col("year") == 2008).mle("pooled")
    close(fit.mle("pooled", within="year").filter(year=2008)["bic"], alone["bic"])


def test_the_smallest_cases():
    close(frame(B).mvn.fit().mle()["log_likelihood"], -12.97336869807004, 1e-14)
    close(frame(B * 1e100).mvn.fit().mle()["log_det"] + 2 * np.log(4 / 3), 922.42033156)
    fit, w = grouped(a=B, b=[[0.0, 0], [2, 0]]).mvn.fit(group_by="g"), np.array([[12, 8], [8, 10]])
    close(fit.pooled_cov(), w / 4)
    close(fit.mle("pooled")["cov"], [w / 6] * 2)
    close(grouped(a=B, b=[[7.0, 7]]).mvn.fit(group_by="g").mle("pooled")["cov"], [A / 5] * 2)


def test_a_singular_group_has_no_mle_but_has_a_likelihood():
    line = np.array([[1.0, 2], [2, 4], [3, 6], [5, 10]])
    fit = grouped(a=B, b=line, c=B[:2]).mvn.fit(group_by="g")
    mle = fit.mle()
    assert mle["status"].to_list() == ["ok", "singular", "too_few_rows"]
    assert mle["cov"].is_null().to_list() == [False, True, True]
    assert mle["aic"].is_null().all()
    assert np.isnan(fit.precision()[1:]).all()
    close(fit.cov()[1], np.cov(line.T))
    close(
        fit.log_likelihood({"y": 1, "x": 0}, A)["log_likelihood"][1],
        stats.multivariate_normal([0, 1], A).logpdf(line).sum(),
    )


def test_when_nothing_answers_the_reason_is_raised():
    rows = np.tile(B, (2, 1))
    fit = frame(np.column_stack([rows, 10 - rows.sum(axis=1), np.arange(8) ** 2])).mvn.fit()
    for ask in (
        fit.mle,
        fit.precision,
        fit.mahalanobis_squared,
        lambda: fit.hotelling_one_sample(0),
    ):
        with pytest.raises(np.linalg.LinAlgError, match=r"collinear columns 'x', 'y', 'z'\."):
            ask()
    with pytest.raises(mvn.TooFewRowsError, match="n = 5 for p = 6"):
        sample(0, [5], 6).drop("g").mvn.fit().mle()


@pytest.mark.parametrize(
    ("cov", "message"),
    [([[1, 1], [1, 1]], "positive definite"), ([[1, 2], [2, 1]], "semidefinite"), ([[1]], "shape")],
)
def test_log_likelihood_needs_a_proper_covariance(cov, message):
    with pytest.raises(mvn.MvnError, match=message):
        frame(B).mvn.fit().log_likelihood([0, 0], cov)


def test_scatter_and_pooled_cov_are_unbiased():
    root = np.array([[1, 0.5], [0, 2]])
    data = experiments(0, 20_000, [3, 6], 2)
    fit = frame(data.select("x", "y").to_numpy() @ root, e=data["e"], g=data["g"]).mvn.fit(
        group_by=["g", "e"]
    )
    scatter = fit.scatter.reshape(2, -1, 2, 2)
    for found, n in zip(scatter, (3, 6), strict=True):
        assert (
            np.abs(found.mean(0) - (n - 1) * root.T @ root) < 4 * found.std(0) / np.sqrt(len(found))
        ).all()
    assert (
        np.abs(fit.pooled_cov() - root.T @ root) < 4 * scatter.sum(0).std(0) / 7 / np.sqrt(20_000)
    ).all()


@pytest.mark.parametrize("rows", [5, 60])
def test_oas_matches_scikit_learn(rows):
    data = frame(np.random.default_rng(0).normal(size=(rows, 12)) * np.arange(1, 13))
    fit, oracle = data.mvn.fit(), OAS().fit(data.to_numpy())
    close(fit.cov(ddof=0, shrinkage="oas"), oracle.covariance_)
    close(fit.precision(ddof=0, shrinkage="oas"), oracle.precision_)
    close(
        data.select(fit.mahalanobis_squared(shrinkage="oas")).to_series(),
        oracle.mahalanobis(data.to_numpy()) * (rows - 1) / rows,
    )
    s = np.cov(data.to_numpy().T)
    close(fit.cov(shrinkage=0.25), 0.75 * s + 0.25 * np.trace(s) / 12 * np.eye(12))
    with pytest.raises(mvn.InputError, match="from 0 to 1"):
        fit.cov(shrinkage=2)


def test_the_group_axis_is_there_exactly_with_keys():
    keyed, plain = grouped(a=B).mvn.fit(group_by="g"), frame(B).mvn.fit()
    assert (keyed.n.shape, keyed.mean.shape, keyed.cov().shape) == ((1,), (1, 2), (1, 2, 2))
    assert (plain.n, plain.status, plain.mean.shape, plain.cov().shape) == (4, "ok", (2,), (2, 2))


def test_a_fit_is_immutable():
    fit = pickle.loads(pickle.dumps(grouped(a=B).mvn.fit(group_by="g")))
    for array in (fit.n, fit.mean, fit.scatter, fit.cov(), fit.pooled_scatter):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    with pytest.raises(AttributeError):
        fit.extra = 1
    fit.groups.drop_in_place("g")
    assert fit.groups.columns == ["g"]


def test_labelled_frames():
    fit = grouped(a=B, b=2 * B).mvn.fit(group_by="g")
    assert fit.to_frame("mean").rows() == [("a", 3, 3), ("b", 6, 6)]
    assert fit.to_frame("mean", long=True).row(3) == ("b", "y", 6)
    assert fit.to_frame("cov", ddof=0).row(3, named=True) == {
        "g": "b",
        "variable": "y",
        "x": 8,
        "y": 10,
    }
    assert fit.to_frame("pooled_scatter", long=True).row(1) == ("x", "y", 40)
    odd = frame(B).rename({"x": "variable", "y": "status"}).mvn.fit()
    assert odd.to_frame("scatter").row(0, named=True) == {
        "variable_mvn": "variable",
        "variable": 10,
        "status": 8,
    }


def test_notebook_display_escapes_text():
    html = frame(B, g=["<b>&"] * 4).rename({"x": "<script>"}).mvn.fit(group_by="g")._repr_html_()
    assert "&lt;b&gt;&amp;" in html
    assert "<script>" not in html
