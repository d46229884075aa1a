"""The contract that every reducer is held to."""

import pickle
from dataclasses import is_dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from polars_mvn.core.moments import Moments
from polars_mvn.runtime.threads import single_threaded
from polars_mvn.scan.plan import Plan
from polars_mvn.scan.reducer import merged
from polars_mvn.scan.thread_scan import ThreadScan
from polars_mvn.sources.opening import open_source

TOLERANCE = 1e-10
# Where the rows are cut, as shares of their number. The first part is empty.
CUTS = [0, 0, 0.002, 0.3, 0.35, 0.9, 1]


def assert_merged_equals_sequential(make, rows, columns, group_by=None, **options):
    """Reduce parts of `rows` apart, pickle them, and merge them as a tree, twice over."""

    def reduced(part):
        source = open_source(part)
        with single_threaded():
            return ThreadScan(source, Plan.of(source, columns, group_by, **options), False).reduce(
                make
            )

    ends = [round(cut * len(rows)) for cut in CUTS]
    parts = [pickle.loads(pickle.dumps(reduced(rows[a:b]))) for a, b in pairwise(ends)]
    expected = reduced(rows).finish()
    # A cluster may run a merge again, so the first must leave its inputs as they were.
    for _ in range(2):
        assert_same(merged(make, [merged(make, parts[:3]), *parts[3:]]).finish(), expected)


def assert_same(found, expected):
    """Frames, arrays, and tuples and dataclasses of them, to within `TOLERANCE`."""
    if isinstance(expected, pl.DataFrame):
        assert_frame_equal(found, expected, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    elif isinstance(expected, np.ndarray):
        assert_allclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE)
    elif is_dataclass(expected):
        assert_same(_fields(found), _fields(expected))
    elif isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


def _fields(value):
    fields = vars(value)
    if isinstance(value, Moments):
        # A mean is the sum of its two floats, however it is split between them.
        fields = fields | {"residual": value.offset_from(value.mean.round(3))}
        if value.dropped_moments is not None:
            fields["dropped_moments"] = np.delete(value.dropped_moments, 2, axis=1)
    return list(fields.values())
