"""The moments of the rows that lie near each group's centre, from one more pass."""

from dataclasses import replace
from functools import partial

import numpy as np

from polars_mvn.arrays import Floats
from polars_mvn.core.moments import Moments
from polars_mvn.errors import ReadError
from polars_mvn.scan.batch import Batch, any_mask
from polars_mvn.scan.lookup import Lookup
from polars_mvn.scan.moments_reducer import MomentsReducer
from polars_mvn.scan.reducer import Scan
from polars_mvn.scoring.projection import Projection
from polars_mvn.state.keys import positions
from polars_mvn.state.state import State


class TrimmedMoments(MomentsReducer):
    """Drops each row whose squared distance from its group of `state` is above that one's limit."""

    def __init__(self, state: State, whitener: Floats, limits: Floats) -> None:
        super().__init__()
        self._columns, self._lookup = state.columns, Lookup(state.keys)
        self._distances = Projection(state.moments, whitener, "length", lower=True)
        # An unseen key has the id −1.
        self._limits = np.append(limits, np.nan)

    def add(self, batch: Batch) -> None:
        batch = batch.screened().select(self._columns)
        ids = self._lookup.ids(batch)
        near = self._distances.of(batch, ids)[0] <= self._limits[ids if batch.keys else 0]
        super().add(replace(batch, incomplete=any_mask([batch.incomplete, ~near])))


def trimmed(
    scan: Scan, state: State, centres: Moments, whitener: Floats, limits: Floats
) -> Moments:
    """The moments within `limits` (G,) of `centres`, for the groups of the plain fit `state`."""
    found = scan.run(partial(TrimmedMoments, replace(state, moments=centres), whitener, limits))
    if found is not None and len(found) == len(state):
        at = positions(found.keys, state.keys) if state.grouped else np.zeros(1, np.int64)
        moments, before = found.moments.take_or_empty(at), state.moments
        if np.array_equal(moments.n + moments.dropped, before.n + before.dropped):
            return moments
    raise ReadError(
        "The source changed between two passes: its groups no longer have the same numbers of "
        "rows. Collect or save the rows first."
    )
