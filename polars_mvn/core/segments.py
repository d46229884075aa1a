"""Sums by id that stay accurate over millions of terms."""

import numpy as np

from polars_mvn.arrays import Array, Ints, by_length, ranks
from polars_mvn.runtime.blocks import blockwise

# Rounding error grows with the number of terms added in sequence.
SUM_RUN = 256


def segment_sum(values: Array, ids: Ints, size: int) -> Array:
    """Sum `values` (G, ...) by `ids` (G,) into (size, ...), as a tree."""
    order = np.argsort(ids, kind="stable")
    starts = np.flatnonzero(ranks(ids[order]) % SUM_RUN == 0)
    ends = np.append(starts[1:], len(ids))

    def add(runs: slice) -> Array:
        first, last = starts[runs.start], ends[runs.stop - 1]
        sums = np.empty((runs.stop - runs.start, *values.shape[1:]), values.dtype)
        for which, members in by_length(order[first:last], ends[runs] - starts[runs]):
            sums[which] = np.einsum("km...->k...", values.take(members, axis=0))
        return sums

    total = np.zeros((size, *values.shape[1:]), values.dtype)
    if len(ids):
        sums = blockwise(add, len(starts), values.size // len(starts))
        owners = ids[order[starts]]
        if (np.diff(owners) == 0).any():
            return segment_sum(sums, owners, size)
        total[owners] = sums
    return total
