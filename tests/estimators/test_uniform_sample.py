from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import polars_mvn as mvn
from polars_mvn.estimators import plain
from polars_mvn.estimators.trimmed import TrimmedMoments
from polars_mvn.estimators.uniform_sample import UniformSample
from polars_mvn.runtime import memory
from polars_mvn.scan import row_sample
from polars_mvn.scan.moments_reducer import MomentsReducer
from polars_mvn.scan.paired_reducer import PairedReducer
from polars_mvn.scan.plan import Plan
from polars_mvn.scan.row_hashes import BUCKETS, RepeatCounts
from polars_mvn.scan.row_sample import SampleReducer
from polars_mvn.scan.thread_scan import ThreadScan
from polars_mvn.sources.opening import open_source
from tests.reducers import assert_merged_equals_sequential
from tests.support import frame, sample

SIZE = 2048


@pytest.fixture(autouse=True)
def _small_samples(monkeypatch):
    monkeypatch.setattr(row_sample, "MAX_ROWS", SIZE)


def drawn(data, group_by=None, seed=0):
    source = open_source(data)
    scan = ThreadScan(source, Plan.of(source, ["x"], group_by), False)
    found = UniformSample.of(scan, plain.fit(scan), scan.run(partial(SampleReducer, seed)), seed)
    return found.distinct.values[found.members, 0], found.lengths


def test_every_part_of_a_sorted_file_is_equally_likely():
    for seed in range(5):
        values, _ = drawn(pl.DataFrame({"x": np.arange(100_000)}), seed=seed)
        assert len(values) == SIZE
        assert stats.kstest(values / 100_000, "uniform").pvalue > 0.001
        assert stats.chisquare(np.bincount(values.astype(int) % 16)).pvalue > 0.001


@pytest.mark.parametrize("kinds", [1, 10, 300, 10_000])
def test_repeated_rows_get_their_share(kinds):
    x = np.append(-1 - np.arange(90_000) % kinds, np.arange(210_000))
    values, _ = drawn(pl.DataFrame({"x": x}))
    assert (values < 0).mean() == pytest.approx(0.3, abs=0.06)


def test_a_small_group_is_kept_whole_with_its_copies():
    data = pl.DataFrame({"x": [*range(9000), 1, 1, 1, 2], "g": [0] * 9000 + [1] * 4})
    values, lengths = drawn(data, "g")
    assert lengths.tolist() == [SIZE, 4]
    assert sorted(values[SIZE:]) == [1, 1, 1, 2]


def test_samples_shrink_as_groups_multiply_in_whatever_order(monkeypatch, batch_rows):
    monkeypatch.setattr(row_sample, "MAX_VALUES", 12_000)
    data = sample(0, [3000] * 10 + [100], 1)
    values, lengths = drawn(data, "g")
    assert lengths.tolist() == [1024] * 10 + [100]
    batch_rows(2500)
    assert_array_equal(drawn(data.sort("g"), "g")[0], values)


def test_samples_that_memory_cannot_hold_are_refused(monkeypatch, batch_rows):
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(row_sample, "available_memory", lambda: 100_000)
    batch_rows(500)
    with pytest.raises(mvn.TooLargeError, match="fewer groups"):
        mvn.fit_robust(sample(0, [100] * 50, 2), group_by="g")


def test_the_reducers_merge(engine, monkeypatch):
    monkeypatch.setattr(row_sample, "MAX_ROWS", 64)
    rows = pl.concat([sample(0, [300, 40, 200], 2), frame(np.ones((50, 2)), g=np.full(50, 3))])
    rows = rows.with_columns(pl.when(pl.row_index() % 17 > 0).then("y"))
    state, repeats = mvn.fit(rows, group_by="g")._state, 1.0 + np.arange(BUCKETS) % 3
    for make in (
        partial(PairedReducer, MomentsReducer, partial(SampleReducer, 0)),
        partial(SampleReducer, 0, repeats),
        partial(RepeatCounts, 0),
        partial(TrimmedMoments, state, np.tile(np.eye(2), (4, 1, 1)), np.array([1.0, 2, 3, 4])),
    ):
        assert_merged_equals_sequential(make, rows, ["x", "y"], "g")
