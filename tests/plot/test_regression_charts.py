import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import close, sample


def drawn(chart):
    return pl.DataFrame(max(chart.to_dict()["datasets"].values(), key=len))


def test_scores_are_those_of_all_groups_together(iris, by_species):
    chart = by_species.plot.scores(iris, components=(3, 1), on="corr")
    expected = iris.select(by_species.rollup().project(3, on="corr")).to_series().to_numpy()
    close(drawn(chart)["x", "y"], expected[:, [2, 0]])
    assert drawn(chart)["group"].to_list() == iris["species"].to_list()
    assert chart.to_dict()["encoding"]["y"]["title"] == "component 1 (73.0%)"
    with pytest.raises(mvn.InputError, match="components must be two numbers from 1 to 4"):
        by_species.plot.scores(iris, components=(1, 5))


def test_many_rows_are_thinned_without_losing_the_farthest():
    data = sample(0, [30_000], 3).drop("g")
    fit = data.mvn.fit_em()
    scores = data.select(fit.project(2)).to_series().to_numpy()
    chart = fit.plot.scores(data)
    assert 3000 <= len(drawn(chart)) <= 3100
    assert chart.title.endswith("of 30,000 rows")
    close(np.abs(drawn(chart)["x", "y"].to_numpy()).max(axis=0), np.abs(scores).max(axis=0))


def test_coefficients_are_drawn_as_regress_gives_them(iris, by_species):
    options = {"errors": "hc1", "source": iris, "level": 0.9}
    data = drawn(by_species.plot.coefficients("sepal_length", **options))
    table = by_species.regress("sepal_length", **options)
    close(data["estimate", "lower", "upper"], table["estimate", "lower", "upper"])
    assert data["group", "panel"].row(5) == ("versicolor", "sepal_length on sepal_width")
