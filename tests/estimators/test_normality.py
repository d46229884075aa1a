import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_mvn as mvn
from polars_mvn.formulas import normality_calibration as calibration
from tests.support import SIZE, B, close, experiments, frame, grouped, sample


@pytest.mark.parametrize("rows", [30, 10**5])
def test_mardia_equals_the_n_by_n_definition(engine, batch_rows, penguins, rows):
    batch_rows(rows)
    found = penguins.lazy().mvn.normality(SIZE, group_by="species", method="chi2")
    for (name,), part in penguins.drop_nulls(SIZE).group_by("species"):
        d = part[SIZE].to_numpy() - part[SIZE].to_numpy().mean(axis=0)
        g, n = d @ np.linalg.solve(d.T @ d / len(d), d.T), len(d)
        b1, b2 = (g**3).mean(), (np.diag(g) ** 2).mean()
        close(
            found.filter(species=name).head(2)[["estimate", "statistic", "df1"]],
            [[b1, n * b1 / 6, 20], [b2, (b2 - 24) / np.sqrt(192 / n), 1]],
        )


def test_doornik_hansen_on_setosa_is_the_published_value(iris):
    close(mvn.normality(iris, group_by="species").select("chi2", "df1").row(2), [24.4145, 8], 3e-6)


def test_weights_offsets_and_units_do_not_matter():
    data = (
        sample(0, [200], 3)
        .drop("g")
        .select((pl.all() * 1024).round() / 1024)
        .with_columns(w=pl.row_index() % 3)
    )
    expected = data[np.repeat(np.arange(200), data["w"])].drop("w").mvn.normality()
    close(
        data.with_columns(pl.col("x") + 1e12, pl.col("y") * 1e-9).mvn.normality(fweights="w")[
            "chi2"
        ],
        expected["chi2"],
    )


@pytest.mark.parametrize(("n", "p"), [(12, 10), (20, 1), (30, 3), (22, 20)])
def test_each_test_has_its_size(n, p):
    found = experiments(n, 4000, [n], p).drop("g").mvn.normality(group_by="e")
    sizes = found.group_by("test").agg((pl.col("p_value") < 0.05).mean())["p_value"]
    assert sizes.is_between(0.035, 0.065).to_list() == [True] * 3


def test_kurtosis_of_one_column_is_scipys_test():
    data = sample(0, [20, 45, 3000], 1).with_columns(pl.col("x").sinh())
    close(
        data.mvn.normality(group_by="g").filter(test="mardia_kurtosis")["statistic", "p_value"],
        [stats.kurtosistest(data.filter(g=g)["x"]) for g in range(3)],
    )


def test_the_moments_of_b1_and_b2_are_those_of_simulated_rows():
    found = experiments(0, 60_000, [7], 3).drop("g").mvn.normality(group_by="e")
    b1, b2, _ = found["estimate"].to_numpy().reshape(-1, 3).T
    close([b1.mean(), b1.var()], calibration.b1_moments(7.0, 3), 0.02)
    close([b2.mean(), b2.var(), stats.moment(b2, 3)], calibration.b2_moments(7.0, 3), 0.06)


def test_two_valued_data_has_a_finite_log_p_value():
    found = frame(np.arange(1000.0)[:, None] % 2).mvn.normality().row(1, named=True)
    assert -1000 < found["log_p_value"] < -50


def test_one_more_row_than_columns_is_too_few_to_show_a_shape():
    with pytest.raises(mvn.TooFewRowsError, match="n = 10 for p = 9"):
        sample(0, [10], 9).drop("g").mvn.normality()


def test_the_frame_names_each_calibration_and_prints_its_answer(iris):
    found = iris.mvn.normality(group_by="species")
    assert found["method"].head(3).to_list() == ["gamma", "anscombe_glynn", "chi2"]
    assert {"test", "estimate", "statistic", "p_value"} < {*found.columns[:4], *found.columns[-4:]}
    with pytest.raises(mvn.InputError, match="method"):
        iris.mvn.normality(method="exact")


def test_groups_that_cannot_answer():
    found = grouped(a=B, b=np.ones((9, 2)), c=[*B, [np.inf, 0]]).mvn.normality(group_by="g")
    assert (
        found["status"].to_list()
        == ["ok", "ok", "too_few_rows"] + ["singular"] * 3 + ["non_finite"] * 3
    )


def test_a_one_shot_source_is_refused_unread():
    reader = frame(B).to_arrow().to_reader()
    with pytest.raises(mvn.InputError, match="only once"):
        mvn.normality(reader)
    assert reader.read_all().num_rows == 4


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.slice(1),
        lambda d: d.clear(),
        lambda d: d.with_columns(g=pl.col("g") * 2),
        lambda d: d.with_columns(x=pl.col("x") + (pl.row_index() == 7) * 1e-3),
    ],
)
def test_a_source_that_changes_between_passes_is_an_error(change):
    data = sample(0, [500, 500], 2)
    versions = iter([data, change(data)])
    with pytest.raises(mvn.ReadError, match="changed between the two passes"):
        pl.defer(lambda: next(versions), schema=data.schema).mvn.normality(group_by="g")


@pytest.mark.parametrize("dtype", [pl.Array(pl.Float64, 101), pl.List(pl.Float64)])
def test_the_limit_on_columns(dtype):
    with pytest.raises(mvn.TooLargeError, match="at most 100 columns"):
        pl.DataFrame({"e": np.ones((3, 101))}).cast(dtype).mvn.normality()
