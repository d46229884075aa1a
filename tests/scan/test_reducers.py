"""Every reducer gives the same answer however its rows are shared out."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from polars_mvn.estimators.control_limits import row_limits
from polars_mvn.estimators.distance_histogram import DistanceHistogram
from polars_mvn.estimators.normality import PowerSums
from polars_mvn.plot.downsampling import MAX_POINTS
from polars_mvn.plot.peaks import Peaks
from polars_mvn.scan.moments_reducer import MomentsReducer
from polars_mvn.scan.patterns import PatternReducer
from polars_mvn.scoring.normal import Normal
from tests.reducers import assert_merged_equals_sequential
from tests.support import sample

COLUMNS = ["x", "y", "z"]


@pytest.fixture(scope="module")
def rows():
    """Sorted in part, so that some groups are in only some of the shares."""
    data = pl.concat([sample(0, [300, 40, 200], 3), sample(1, [0, 9, 0, 60], 3)])
    return data.with_columns(pl.col("x") + 1e9, pl.when(pl.row_index() % 17 > 0).then("y"))


@pytest.mark.parametrize("options", [{}, {"pooled_only": True}, {"with_dropped": True}])
def test_moments(engine, rows, options):
    assert_merged_equals_sequential(partial(MomentsReducer, **options), rows, COLUMNS, "g")


def test_patterns(engine, rows):
    complete = rows.with_columns(pl.col("y").fill_null(np.nan))
    assert_merged_equals_sequential(PatternReducer, complete, COLUMNS, "g", keep_incomplete=True)


def test_power_sums(engine, rows):
    state = mvn.fit(rows, group_by="g")._state
    make = partial(PowerSums, state, np.tile(np.eye(3), (len(state), 1, 1)))
    assert_merged_equals_sequential(make, rows, COLUMNS, "g")


def test_distance_histogram(engine, rows):
    normal = Normal.of("distances", mvn.fit(rows[:500], group_by="g")._state, "separate")
    assert_merged_equals_sequential(partial(DistanceHistogram, normal), rows, COLUMNS, "g")


@pytest.mark.parametrize("groups", [1, 20])
def test_peaks(rows, groups):
    rows = rows.with_columns(g=pl.row_index() % groups)
    # Longer series are thinned, and a merge does not cut their runs at the same rows.
    assert len(rows) <= MAX_POINTS
    limits = row_limits(mvn.fit(rows, group_by="g")._state, 0.1, "fitted", "separate", "auto", None)
    assert_merged_equals_sequential(partial(Peaks, limits, 1, "g"), rows, COLUMNS, "g")
