import pickle

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import B, close, frame, grouped, sample


def predicted(x, y):
    design = np.column_stack([np.ones(len(x)), x])
    return design @ np.linalg.lstsq(design, y)[0]


@pytest.mark.parametrize(("q", "k"), [(1, 1), (3, 2), (2, 9), (9, 5)])
def test_predictions_are_each_groups_least_squares(q, k, engine):
    data = sample(0, [5000, 30, 77], q + k, shift=3)
    x, y = data.columns[:q], data.columns[q:-1]
    expression = data.mvn.fit(group_by="g").conditional_mean(y)
    found = data.drop(y).select(pickle.loads(pickle.dumps(expression)))
    found = found if k == 1 else found.unnest("conditional_mean")
    assert found.columns == (["conditional_mean"] if k == 1 else y)
    for g in range(3):
        rows = data.filter(g=g)
        close(found.filter(data["g"] == g), predicted(rows[x].to_numpy(), rows[y].to_numpy()))


@pytest.mark.parametrize("within", [None, "h"])
def test_pooled_predictions_are_those_of_fixed_effects(within, engine):
    data = sample(1, [20] * 4, 3, shift=2).with_columns(h=pl.col("g") // 2)
    fit = data.mvn.fit(group_by=["h", "g"])
    found = data.with_columns(fit.conditional_mean("z", covariance="pooled", within=within))
    for rows in found.partition_by(within) if within else [found]:
        x = rows.select("x", "y", "g").to_dummies("g").to_numpy()
        close(rows["conditional_mean"], predicted(x, rows["z"].to_numpy()))


def test_predictors_far_from_zero_cost_no_digits(engine):
    far = sample(2, [50], 3).drop("g").with_columns(pl.col("x", "y") + 1e12)
    found = far.select(far.mvn.fit().conditional_mean("z")).to_series()
    close(found, predicted(far["x", "y"].to_numpy() - 1e12, far["z"].to_numpy()), 1e-11)


def test_an_embeddings_last_element_is_predicted_from_the_others(engine):
    x = sample(2, [50], 3).drop("g").to_numpy()
    expression = pl.DataFrame({"e": x}).mvn.fit().conditional_mean("e[2]")
    for given in x, x[:, :2]:
        close(pl.DataFrame({"e": given}).select(expression)[:, 0], predicted(x[:, :2], x[:, 2]))
    with pytest.raises(mvn.InputError, match="6 elements in this frame and 3 in the fit"):
        pl.DataFrame({"e": np.hstack([x, x])}).select(expression)


def test_a_row_that_cannot_be_predicted_is_null(engine):
    fit = grouped(a=B, few=B[:1]).mvn.fit(group_by="g")
    rows = pl.DataFrame({"x": [8, None, np.nan, 1, 1], "g": [*"aaa", "few", "new"]}, strict=False)
    found = rows.select(fit.conditional_mean("y")).to_series().to_list()
    assert found == [pytest.approx(7), None, None, None, None]


def test_only_the_predictors_need_a_regular_covariance():
    data = frame(B).with_columns(z=pl.col("x") + pl.col("y"), u=1.0, wild=np.inf)
    fit = data.mvn.fit()
    close(data.select(fit.conditional_mean("z", ["x", "y"])).to_series(), data["z"])
    with pytest.raises(mvn.SingularError, match="constant columns 'u'"):
        fit.conditional_mean("z", ["x", "u"])
    with pytest.raises(mvn.InputError, match="'z' cannot be in both"):
        fit.conditional_mean("z", ["x", "z"])


@pytest.mark.parametrize("estimate", [mvn.fit, mvn.fit_em])
def test_the_conditional_distribution_is_read_from_the_precision(estimate):
    fit = estimate(sample(3, [30, 40, 1], 4, shift=5), group_by="g")
    table = fit.conditional({"u": 2.0, "x": -1})
    assert table["columns"][0].to_list() == ["y", "z"]
    assert table["mean", "cov", "status"].row(2) == (None, None, "too_few_rows")
    for g in range(2):
        mean, precision = fit.mean[g], np.linalg.inv(fit.cov()[g])
        cov = np.linalg.inv(precision[1:3, 1:3])
        shift = cov @ precision[1:3, [3, 0]] @ ([2, -1] - mean[[3, 0]])
        close(table["cov"][g], cov)
        close(table["mean"][g], mean[1:3] - shift)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"height": 1}, "'height'"),
        ({"x": np.nan}, "finite"),
        ({"x": [1, 2]}, "number"),
        (["x"], "number"),
        ({"x": 1, "y": 1}, "every fitted column"),
    ],
)
def test_bad_conditions_are_refused(given, message):
    with pytest.raises(mvn.InputError, match=message):
        frame(B).mvn.fit().conditional(given)


def test_impute_agrees_with_conditional_for_every_pattern_and_group(engine):
    data = sample(4, [1500, 900], 4, shift=1e3)
    x = data.drop("g").to_numpy(writable=True)
    x[np.random.default_rng(0).random(x.shape) < 0.35] = np.nan
    data, columns = frame(x, g=data["g"]), data.columns[:4]
    em = data.mvn.fit_em(group_by="g")
    filled = data.select(em.impute()).unnest("imputed").to_numpy()
    assert (filled == x)[~np.isnan(x)].all()
    # The last row of each pattern, which lies past the first block.
    for i in len(x) - 1 - np.unique(np.isnan(x[::-1]), axis=0, return_index=True)[1]:
        seen, g = ~np.isnan(x[i]), data["g"][int(i)]
        given = {name: x[i, j] for j, name in enumerate(columns) if seen[j]}
        if not seen.all():
            close(filled[i, ~seen], em.conditional(given)["mean"][g] if given else em.mean[g])


def test_draws_have_each_groups_mean_and_covariance(species):
    draws = species.sample(20_000, seed=0)
    again = draws.mvn.fit(group_by="species")
    assert (again.columns, again.n.tolist()) == (species.columns, [20_000] * 3)
    assert again.hotelling_one_sample(species.mean)["p_value"].min() > 0.001
    for g, name in enumerate(species.groups["species"]):
        assert again.group(name).test_cov(species.cov()[g])["p_value"].item() > 0.001


def test_a_seed_gives_the_same_draws_on_either_engine(species, monkeypatch):
    draws = []
    for name in "numpy", "compiled":
        monkeypatch.setenv("POLARS_MVN_ENGINE", name)
        draws.append(species.sample(5, seed=1).drop("species"))
    close(*draws)
    assert not species.sample(5).equals(species.sample(5))


def test_draws_keep_exact_relations_and_a_group_without_estimates_gets_nulls():
    data = grouped(a=B, few=B[:1]).with_columns(z=pl.col("x") + pl.col("y"), u=7.0)
    fit = data.mvn.fit(group_by="g")
    a, few = fit.sample(50, seed=0).partition_by("g")
    close(a["z"], a["x"] + a["y"], 1e-12)
    assert (a["u"].unique().item(), few.null_count().row(0)) == (7, (0, 50, 50, 50, 50))
    assert not fit.sample(3, covariance="pooled")["x"].has_nulls()
    assert fit.sample(0).shape == (0, 5)
    with pytest.raises(mvn.TooLargeError, match="draws"):
        fit.sample(10**13)
