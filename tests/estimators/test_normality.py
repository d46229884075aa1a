import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import SIZE, B, assert_rate, close, experiments, frame, grouped, sample


@pytest.mark.parametrize("rows", [30, 10**5])
def test_mardia_equals_the_n_by_n_definition(engine, batch_rows, penguins, rows):
    batch_rows(rows)
    found = penguins.lazy().mvn.normality(SIZE, group_by="species")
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


def test_sizes_under_the_null():
    for _, rows in (
        experiments(0, 3000, [1500], 3).drop("g").mvn.normality(group_by="e").group_by("test")
    ):
        assert_rate(rows["p_value"] < 0.05)
    small = experiments(1, 10_000, [30], 3).drop("g").mvn.normality(group_by="e")
    assert_rate(small.filter(test="doornik_hansen")["p_value"] < 0.05)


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
