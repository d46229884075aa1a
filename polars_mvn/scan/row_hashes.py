"""A seeded hash of each row's values, and counts of rows by hash, which show repeated rows."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from polars_mvn.arrays import Floats
from polars_mvn.runtime.threads import Lock
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.reducer import Reducer

type Hashes = NDArray[np.uint64]
# The odd number nearest 2⁶⁴ over the golden ratio.
MULTIPLIER, HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
# The rows whose hashes stay in cache from one column to the next.
RUN = 1 << 15
BUCKETS = 1 << 20
# By chance a bucket exceeds the usual count by at most about so many standard deviations.
CHANCE = 7


def row_hashes(batch: Batch, seed: int) -> Hashes:
    """(rows,), for a screened batch. Equal numbers hash alike, whatever their dtypes."""
    hashes = np.full(len(batch), np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    spare = np.empty(min(RUN, len(batch)), np.uint64)
    for start in range(0, len(batch), RUN):
        rows = slice(start, start + RUN)
        own = hashes[rows]
        for values, _, low in batch.columns:
            for j in range(values.shape[1]):
                own ^= values[rows, j].astype(float, copy=False).view(np.uint64)
                if low is not None:
                    own ^= low[rows, j].astype(np.int64).view(np.uint64)
                _mix(own, spare)
        _mix(own, spare)
        own *= MULTIPLIER
    return hashes


def _mix(hashes: Hashes, spare: Hashes) -> None:
    hashes ^= np.right_shift(hashes, HALF, out=spare[: len(hashes)])
    hashes *= MULTIPLIER


def buckets(hashes: Hashes) -> NDArray[np.int64]:
    """From middle bits, since a sample is chosen by the top ones."""
    return (hashes >> np.uint64(20)).view(np.int64) & (BUCKETS - 1)


class RepeatCounts(Reducer[Floats]):
    """Gives, for each of the `buckets`, about how often its commonest row occurs; at least 1."""

    threads = "shared"

    def __init__(self, seed: int) -> None:
        self._seed, self._counts, self._lock = seed, np.zeros(BUCKETS), Lock()

    def add(self, batch: Batch) -> None:
        batch = batch.screened()
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        if batch.incomplete is not None:
            weights = weights * ~batch.incomplete
        counts = np.bincount(buckets(row_hashes(batch, self._seed)), weights, BUCKETS)
        with self._lock:
            self._counts += counts

    def merge(self, other: Self) -> None:
        self._counts += other._counts

    def finish(self) -> Floats:
        usual = np.median(self._counts)
        return np.asarray(np.maximum(self._counts - usual - CHANCE * np.sqrt(usual + 1), 1))
