import io

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_mvn as mvn
from tests.support import SIZE, B, R, assert_rate, close, experiments, frame, grouped, sample


def values(data, expr):
    result = data.select(expr).to_series()
    return (result.struct.unnest() if result.dtype == pl.Struct else result).to_numpy()


def test_distances_match_r(engine, penguins, species):
    rows = penguins.drop_nulls(SIZE).gather_every(9)
    close(values(rows.select(rows.columns[::-1]), species.mahalanobis_squared()), R["mahalanobis"])


@pytest.mark.parametrize("p", [1, 3, 8, 13, 100])
@pytest.mark.parametrize("covariance", ["separate", "pooled"])
def test_density_matches_scipy(engine, p, covariance):
    data = sample(p, [300, 250, 250], p, 0.5)
    fit, x, g = data.mvn.fit(group_by="g"), data.drop("g").to_numpy(), data["g"].to_numpy()
    covs = fit.cov() if covariance == "separate" else [fit.pooled_cov()] * 3
    laws = [stats.multivariate_normal(m, s) for m, s in zip(fit.mean, covs, strict=True)]
    density = np.array([law.logpdf(x) for law in laws])
    d2 = -2 * (density - [[law.logpdf(law.mean)] for law in laws])
    close(values(data, fit.log_density(covariance=covariance)), density[g, np.arange(800)])
    close(values(data.drop("g"), fit.log_density(1, covariance=covariance)), density[1])
    close(
        values(data.drop("g"), fit.mahalanobis_squared("nearest", covariance=covariance)) + 1,
        d2.min(axis=0) + 1,
    )
    close(
        values(data, fit.log_density(covariance=covariance, ddof=0)).sum(),
        fit.mle(covariance)["log_likelihood"].sum(),
    )


def test_rows_that_cannot_be_scored_are_null(engine):
    fit = grouped(a=B, few=B[:2]).mvn.fit(group_by="g")
    rows = pl.DataFrame(
        {
            "x": [1, None, np.nan, 1, 1, 1, np.inf],
            "y": 2,
            "g": ["a", "a", "a", "few", "new", None, "a"],
        },
        strict=False,
    )
    for data in (rows, rows.cast({"g": pl.Categorical})):
        for expr in (
            fit.mahalanobis_squared(),
            fit.log_density(),
            fit.outlier_p_value(rows="new"),
            fit.contributions(),
        ):
            assert data.select(expr.is_null()).to_series().to_list() == [False, *[True] * 5, False]
            assert data.clear().select(expr).schema == data.lazy().select(expr).collect_schema()
    assert rows.select(fit.mahalanobis_squared()).item(6, 0) == np.inf
    for expr in (fit.predict(), fit.predict_proba(), fit.mahalanobis_squared("nearest")):
        assert rows.head(6).select(expr.is_null()).to_series().to_list() == [
            False,
            True,
            True,
            False,
            False,
            False,
        ]
    with pytest.raises(mvn.TooFewRowsError, match="g='few'"):
        fit.mahalanobis_squared("few")
    with pytest.raises(mvn.TooFewRowsError, match="g='few'"):
        fit.predict("separate")


def test_scores_stream_to_a_file(engine, tmp_path):
    data = sample(0, [150_000, 150_000], 3)
    data.write_parquet(tmp_path / "in.parquet", row_group_size=20_000)
    fit = mvn.fit(tmp_path / "in.parquet", group_by="g")
    pl.scan_parquet(tmp_path / "in.parquet").with_columns(
        fit.mahalanobis_squared(), fit.predict()
    ).sink_parquet(tmp_path / "out.parquet")
    found = pl.read_parquet(tmp_path / "out.parquet")["mahalanobis_squared"]
    close(found.sum(), 3 * (300_000 - 2))
    close(found, values(data, fit.mahalanobis_squared()))


def test_embeddings_are_found_whole_or_by_element(engine):
    x = np.random.default_rng(0).normal(size=(50, 6))
    data = pl.DataFrame({"e": x})
    fit, expected = data.mvn.fit(), values(frame(x), frame(x).mvn.fit().mahalanobis_squared())
    for rows in (data, data.cast(pl.List(pl.Float64)), pl.DataFrame(x, list(fit.columns))):
        close(values(rows, fit.mahalanobis_squared()), expected)
    part = frame(x[:, [4, 1]])
    close(
        values(data, fit.select("e[4]", "e[1]").mahalanobis_squared()),
        values(part, part.mvn.fit().mahalanobis_squared()),
    )
    with pytest.raises(mvn.InputError, match="has 12 elements in this frame and 6"):
        values(pl.DataFrame({"e": np.hstack([x, x])}), fit.mahalanobis_squared())


@pytest.mark.parametrize("covariance", ["separate", "pooled"])
@pytest.mark.parametrize("rows", ["new", "fitted"])
def test_false_alarms_come_at_rate_alpha(rows, covariance):
    data = experiments(0, 12_000, [25 if covariance == "separate" else 3], 8).drop("g")
    fit = data.mvn.fit(group_by="e")
    scored = data if rows == "fitted" else experiments(1, 12_000, [5], 8)
    scored = scored.with_columns(
        fit.outlier_p_value(rows=rows, covariance=covariance),
        fit.mahalanobis_squared(covariance=covariance),
    )
    for alpha in (0.0027, 0.05):
        alarms = scored["outlier_p_value"] < alpha
        assert_rate(alarms.gather_every(len(alarms) // 12_000), alpha)
        limit = fit.control_limit(alpha, rows=rows, covariance=covariance)["upper"][0]
        assert (alarms == (scored["mahalanobis_squared"] > limit)).all()


def test_control_limits_are_the_textbook_ones():
    fit = sample(0, [25], 8).drop("g").mvn.fit()
    close(fit.control_limit(0.01, rows="fitted")["upper"], 24**2 / 25 * stats.beta.isf(0.01, 4, 8))
    close(
        fit.control_limit(0.01, rows="new")["upper"],
        8 * 26 * 24 / (25 * 17) * stats.f.isf(0.01, 8, 17),
    )
    with pytest.raises(TypeError, match="rows"):
        fit.outlier_p_value()
    with pytest.raises(mvn.TooFewRowsError):
        sample(0, [9], 8).drop("g").mvn.fit().control_limit(0.01, rows="fitted")


def test_a_contribution_is_the_fall_in_distance_without_that_column(penguins, species):
    rows = penguins.drop_nulls(SIZE)
    whole = values(rows, species.mahalanobis_squared())
    without = [
        values(rows, species.select([c for c in SIZE if c != name]).mahalanobis_squared())
        for name in SIZE
    ]
    close(values(rows, species.contributions()) + 1, (whole - without).T + 1)


def test_predictions_match_mass(engine, penguins, species):
    rows, fit = penguins.drop_nulls(SIZE), species.select(SIZE[:2])
    for covariance, name in [("pooled", "lda"), ("separate", "qda")]:
        close(values(rows, fit.predict_proba(covariance))[::9], R[name])
        assert values(rows, fit.predict(covariance)).tolist() == R[f"{name}_class"]
    for priors in ([1, 7, 2], {"Gentoo": 0.2, "Adelie": 0.1, "Chinstrap": 0.7}):
        close(values(rows, fit.predict_proba(priors=priors))[::9], R["lda_priors"])
    with pytest.raises(mvn.InputError, match="each of the 3 groups"):
        fit.predict(priors={"Adelie": 1})


def test_close_groups_are_told_apart_beside_a_distant_one():
    data = grouped(a=B + 1e9, b=B, c=B + 1)
    found = values(data.filter(pl.col("g") != "a"), data.mvn.fit(group_by="g").predict_proba())
    near = data.filter(pl.col("g") != "a")
    close(found[:, 1:], values(near, near.mvn.fit(group_by="g").predict_proba()), 1e-6)


def test_predict_keeps_the_keys_dtype_and_handles_many_classes():
    centres = np.arange(3000)
    data = frame(
        np.repeat(B / 100, 3000, axis=0) + np.tile(centres, 4)[:, None],
        a=np.tile(centres // 2, 4),
        b=np.tile(centres % 2 == 0, 4),
    )
    fit = data.mvn.fit(group_by=["a", "b"])
    for covariance in ("pooled", "separate"):
        assert (
            data.tail(900)
            .select(fit.predict(covariance))
            .unnest("predict")
            .equals(data.tail(900).select("a", "b"))
        )


def test_an_expression_that_has_run_can_go_to_another_process(engine):
    data = sample(0, [30, 40], 3)
    score = mvn.fit(data, group_by="g").log_density()
    expected = data.select(score)
    assert data.select(pl.Expr.deserialize(io.BytesIO(score.meta.serialize()))).equals(expected)


def test_a_result_too_large_for_memory_is_refused(monkeypatch):
    data = sample(0, [40] * 500, 2)
    shares = mvn.fit(data, group_by="g").predict_proba()
    monkeypatch.setattr("polars_mvn.runtime.memory.available_memory", lambda: 10**7)
    with pytest.raises(mvn.TooLargeError, match="20,000 rows × 500 values would need"):
        data.select(shares)
    close(values(data.head(100), shares).sum(axis=1), 1)


def test_running_out_of_memory_in_an_expression_is_our_error(monkeypatch, penguins, species):
    monkeypatch.setattr(
        "polars_mvn.scoring.classification.Classifier.probabilities", lambda *_: np.empty(1 << 56)
    )
    with pytest.raises(mvn.TooLargeError, match="ran out of memory"):
        penguins.select(species.predict_proba())


def test_probabilities_are_named_for_dates_that_python_cannot_hold():
    data = sample(0, [9, 9], 2).with_columns((pl.col("g") * (2**31 - 1)).cast(pl.Date))
    close(values(data, mvn.fit(data, group_by="g").predict_proba()).sum(axis=1), 1)
