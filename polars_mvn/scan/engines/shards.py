"""Where the records of a scan are kept: in shards of consecutive ids.

Each thread has its own copy of the first shard, so with few groups threads never meet. They share
the others, one thread to a shard at a time, so with many groups memory does not grow with the
threads.
"""

import threading
from typing import Any

import numpy as np
import polars as pl

from polars_mvn.arrays import Floats, Ints, aligned
from polars_mvn.compiled.records import DEPTH, HEADER, means_share, products, unpack
from polars_mvn.compiled.row_buffer import padded
from polars_mvn.core.merge import merge_by
from polars_mvn.core.moments import Moments
from polars_mvn.state.combine import MergeBuffer, Part

# Small enough for a copy in each thread, large enough that taking its lock costs nothing.
SHARD_VALUES = 1 << 20
# A record is emptied after this many runs, before their rounding adds up.
MAX_DEPTH = 2048
# Emptied records are merged this many at a time, or a shard's worth.
MAX_WAITING = 256


class Shards:
    """The records' shape, the shards after the first, and what has been drained from any."""

    def __init__(self, p: int, *, pooled_only: bool) -> None:
        self.p, self.width, self.pooled_only = p, padded(p), pooled_only
        self.pairs, self.places = products(p)
        self.size = HEADER + 2 * self.width + len(self.pairs) * (not pooled_only)
        self.length = max(SHARD_VALUES // self.size, 1)
        self._drained, self._draining = MergeBuffer(), threading.Lock()
        self._waiting: list[tuple[Ints, Floats]] = []
        self._shared: dict[int, tuple[Any, Floats]] = {}

    def shared(self, number: int) -> tuple[Any, Floats]:
        """The lock and records of a shard after the first."""
        if number not in self._shared:
            self._shared.setdefault(number, (threading.Lock(), self.zeros(self.length)))
        return self._shared[number]

    def release(self) -> list[tuple[int, Floats]]:
        """Give up the shared shards, each with the id of its first group."""
        shared, self._shared = self._shared, {}
        return [(number * self.length, records) for number, (_, records) in shared.items()]

    def zeros(self, groups: int) -> Floats:
        return aligned(groups * self.size).reshape(groups, self.size)

    def drain(self, records: Floats, base: int, depth: float) -> None:
        """Given a shard's greatest `depth`, empty the records that are too deep to add to."""
        if depth >= MAX_DEPTH:
            deep = np.flatnonzero(records[:, DEPTH] >= MAX_DEPTH // 2)
            with self._draining:
                self._waiting.append((base + deep, records[deep]))
                if sum(len(ids) for ids, _ in self._waiting) >= min(self.length, MAX_WAITING):
                    self._merge_waiting()
            records[deep] = 0

    def drained(self) -> tuple[Ints, Moments] | None:
        """The ids and moments of all that was drained, if anything was."""
        if self._waiting:
            self._merge_waiting()
        total = self._drained.total()
        return total and (total.keys["id"].to_numpy(), total.moments)

    def moments(self, records: Floats) -> Moments:
        """With a pooled scatter, it lacks the products, which each thread keeps."""
        moments = Moments.zeros(len(records), self.p, pooled_only=self.pooled_only)
        unpack(records, self.places, np.arange(len(records)), moments)
        if self.pooled_only:
            moments.scatter[...] = -means_share(records, self.p)
        return moments

    def _merge_waiting(self) -> None:
        ids, records = map(np.concatenate, zip(*self._waiting, strict=True))
        (distinct, places), self._waiting = np.unique(ids, return_inverse=True), []
        with np.errstate(all="ignore"):
            merged = merge_by(self.moments(records), places)
        self._drained.add(Part(pl.DataFrame({"id": distinct}), merged))


class PrivateShard:
    """One thread's first shard, its counts of dropped rows, and any pooled products."""

    def __init__(self, shards: Shards) -> None:
        self.shards, self.records, self.dropped = shards, shards.zeros(0), np.empty(0)
        self.pooled = np.zeros(len(shards.pairs) * shards.pooled_only)

    def make_room(self, groups: int, *, incomplete: bool) -> None:
        if (needed := min(groups, self.shards.length)) > len(self.records):
            old = self.records
            self.records = self.shards.zeros(min(2 * needed, self.shards.length))
            self.records[: len(old)] = old
        if incomplete and groups > len(self.dropped):
            self.dropped = np.append(self.dropped, np.zeros(groups))
