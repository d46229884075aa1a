from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist

import polars_mvn as mvn
from polars_mvn.plot import distance_cells
from polars_mvn.scoring.normal import Normal
from tests.reducers import assert_merged_equals_sequential
from tests.support import ROOT, frame, sample


def drawn(chart):
    """The points of all panels, and the chart's text."""
    spec = chart.to_dict()
    points = [row for rows in spec.pop("datasets").values() for row in rows if "count" in row]
    return pl.DataFrame(points).sort("row"), str(spec)


def test_it_shows_the_outliers_that_a_plain_fit_hides():
    data = pl.read_csv(ROOT / "data/hbk.csv").drop("Y")
    fit, x = mvn.fit_robust(data), data.to_numpy()
    points, text = drawn(fit.plot.distances(data))
    assert points["count"].sum() == 75
    for axis, mean, cov in ("robust", fit.mean, fit.cov()), ("classical", x.mean(0), np.cov(x.T)):
        expected = cdist(x, [mean], "mahalanobis", VI=np.linalg.inv(cov))[:, 0]
        assert_allclose(points[axis], expected[points["row"]], rtol=1e-10)
    assert points.filter(kind="outlier by both")["row"].to_list() == [11, 13]
    assert "14 of 75 rows are outliers" in text
    assert "hides 12" in text


def test_many_rows_are_thinned_without_losing_a_lone_one_or_the_counts(batch_rows):
    x = np.random.default_rng(0).normal(size=(30_000, 2))
    x[:5000] += 6
    x[12_345], x[7] = [1e4, 0], np.nan
    fit = mvn.fit_robust(data := frame(x))
    batch_rows(9000)
    points, text = drawn(fit.plot.distances(data, alpha=0.001))
    far = data.filter(fit.mahalanobis_squared() > stats.chi2.isf(0.001, 2)).height
    assert len(points) <= 5000
    assert 12_345 in points["row"]
    assert f"{far:,} of 29,999 rows" in text
    assert "1 with a missing value" in text


@pytest.mark.parametrize(("groups", "heading"), [(3, "g: 2 —"), (13, "All groups")])
def test_few_groups_have_a_panel_each(groups, heading):
    data = sample(0, [3] + [20] * (groups - 1), 2)
    points, text = drawn(mvn.fit_robust(data, group_by="g").plot.distances(data))
    assert points["count"].sum() == len(data) - 3
    assert heading in text
    assert "3 in a group that cannot answer" in text


def test_the_cells_merge(monkeypatch):
    monkeypatch.setattr(distance_cells, "MAX_MARKS", 60)
    data = sample(1, [300, 200], 2)
    robust, classical = (
        Normal.of("distances", fit(data, group_by="g")._state, "separate")
        for fit in (mvn.fit_robust, mvn.fit)
    )
    make = partial(distance_cells.DistanceCells, robust, classical, 2.7)
    assert_merged_equals_sequential(make, data, ["x", "y"], "g")
