"""A sample of each group's distinct rows that depends on nothing but the rows and a seed.

Each row's hash gives it a priority between 0 and 1, and a group keeps its lowest. Copies of a row
share its priority, so the sample knows exactly how often each of its rows occurs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from polars_mvn.arrays import Floats, Ints, gather, ranks
from polars_mvn.runtime.memory import available_memory, require_memory
from polars_mvn.runtime.threads import Lock
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.lookup import Lookup
from polars_mvn.scan.reducer import Reducer
from polars_mvn.scan.row_hashes import buckets, row_hashes
from polars_mvn.state.by_name import frame_of, rows_of
from polars_mvn.state.key_dtypes import unified
from polars_mvn.state.keys import detached, index

# The rows that a group keeps are halved from the most, while all samples exceed so many values.
MAX_ROWS, MAX_VALUES = 1 << 15, 1 << 24
# But never below this, nor below so many for each column.
MIN_ROWS, MIN_ROWS_PER_COLUMN = 1 << 9, 20
# Besides its values a row has a group, a priority and a count. A merge holds about three copies.
OVERHEAD, COPIES = 3, 4


@dataclass(frozen=True)
class RowSample:
    """Distinct complete rows, in order of group and priority.

    Attributes:
        keys: the groups that have rows here, sorted.
        group, priority, count: (rows,). `count` is how often the row occurs in its group.
        values, low: (rows, p), as in `Numbers`.
        boost: (rows,), what each priority has been divided by; None for all ones.
        size: the most rows that a group keeps.
    """

    keys: pl.DataFrame
    group: Ints
    priority: Floats
    count: Floats
    values: Floats
    low: Floats | None
    boost: Floats | None
    size: int
    names: tuple[str, ...]
    epsilon: Floats

    @cached_property
    def limits(self) -> Floats:
        """Each group's highest priority if its sample is full, else infinity; and then infinity."""
        lengths = np.bincount(self.group)
        highest = self.priority[np.cumsum(lengths) - 1]
        return np.append(np.where(lengths < self.size, np.inf, highest), np.inf)

    @property
    def weights(self) -> Floats:
        """(rows,), the rows that each stands for: its count over its chance of being here."""
        chance = self.limits[self.group] * (1 if self.boost is None else self.boost)
        return self.count / np.minimum(chance, 1)


class SampleReducer(Reducer[RowSample | None]):
    """Gives None if no complete row came. `repeats`, from `RepeatCounts`, favours common rows."""

    threads = "shared"

    def __init__(self, seed: int, repeats: Floats | None = None) -> None:
        self._seed, self._repeats, self._lock = seed, repeats, Lock()
        self._held: tuple[RowSample, Lookup] | None = None
        self._waiting: list[RowSample] = []

    def add(self, batch: Batch) -> None:
        batch = batch.screened()
        hashes = row_hashes(batch, self._seed)
        priority, size = np.asarray((hashes >> np.uint64(1)).view(np.int64) * 2.0**-63), MAX_ROWS
        boost = None if self._repeats is None else self._repeats[buckets(hashes)]
        if boost is not None:
            priority /= boost
        wanted = np.ones(len(batch), bool) if batch.incomplete is None else ~batch.incomplete
        if held := self._held:
            sample, lookup = held
            wanted &= priority <= sample.limits[lookup.ids(batch) if batch.keys else 0]
            size = sample.size
        if not len(rows := np.flatnonzero(wanted)):
            return
        keys, group = index(rows_of(batch.key_frame(), rows), len(rows))
        counts = np.ones(len(rows)) if batch.weights is None else batch.weights[rows]
        chosen, counts, size = _choose(group, priority[rows], counts, size, batch.p)
        rows = rows[chosen]
        part = RowSample(
            keys=frame_of(keys.columns, map(detached, keys)),
            group=group[chosen],
            priority=priority[rows],
            count=counts,
            values=np.ascontiguousarray(batch.matrix(rows)),
            low=None if batch.exact else batch.matrix(rows, low=True),
            boost=None if boost is None else boost[rows],
            size=size,
            names=batch.names,
            epsilon=batch.epsilon,
        )
        with self._lock:
            self._waiting.append(part)
            # Merging copies all that is held, so it waits for as much again.
            due = len(self._held[0].group) if self._held else 0
            if sum(len(waiting.group) for waiting in self._waiting) >= due:
                self.compact()

    def merge(self, other: Self) -> None:
        self._waiting += other._parts()

    def compact(self) -> None:
        if self._waiting:
            parts = self._parts()
            sample = parts[0] if len(parts) == 1 else _merged(parts)
            self._held, self._waiting = (sample, Lookup(sample.keys)), []

    def finish(self) -> RowSample | None:
        self.compact()
        return self._held[0] if self._held else None

    def _parts(self) -> list[RowSample]:
        return [self._held[0], *self._waiting] if self._held else self._waiting


def _merged(parts: list[RowSample]) -> RowSample:
    first, p = parts[0], len(parts[0].names)
    held = 8 * (p + OVERHEAD) * sum(len(part.group) for part in parts)
    require_memory(
        held * COPIES,
        "A sample of every group's rows",
        "Fit fewer groups at a time, or fewer columns.",
        available_memory() + held,
    )
    heights = [part.keys.height or 1 for part in parts]
    keys, ids = index(pl.concat(unified([part.keys for part in parts])), sum(heights))
    own_ids = np.split(ids, np.cumsum(heights)[:-1])
    group = np.concatenate([own[part.group] for own, part in zip(own_ids, parts, strict=True)])
    priority = np.concatenate([part.priority for part in parts])
    counts = np.concatenate([part.count for part in parts])
    chosen, counts, size = _choose(group, priority, counts, min(part.size for part in parts), p)

    def joined(arrays: list[Floats | None]) -> Floats | None:
        if all(array is None for array in arrays):
            return None
        pairs = zip(arrays, parts, strict=True)
        filled = [np.zeros(part.values.shape) if a is None else a for a, part in pairs]
        return gather(np.concatenate(filled), chosen)

    return replace(
        first,
        keys=keys,
        group=group[chosen],
        priority=priority[chosen],
        count=counts,
        values=gather(np.concatenate([part.values for part in parts]), chosen),
        low=joined([part.low for part in parts]),
        boost=joined([part.boost for part in parts]),
        size=size,
        epsilon=np.stack([part.epsilon for part in parts]).max(axis=0),
    )


def _choose(
    group: Ints, priority: Floats, counts: Floats, size: int, p: int
) -> tuple[Ints, Floats, int]:
    """The rows to keep, in order; their counts with those of their copies; and the new `size`.

    More rows can only lower the size, so where it ends does not depend on the order they came in.
    """
    order = np.argsort(priority)
    if last := int(group.max()):
        # NumPy sorts 16-bit integers in linear time.
        order = order[np.argsort(group[order].astype(np.min_scalar_type(last)), kind="stable")]
    group, priority = group[order], priority[order]
    starts = np.flatnonzero(np.append(True, (np.diff(priority) != 0) | (np.diff(group) != 0)))
    rank, least = ranks(group[starts]), max(MIN_ROWS, MIN_ROWS_PER_COLUMN * p)
    while size >= 2 * least and np.count_nonzero(rank < size) * p > MAX_VALUES:
        size //= 2
    kept = rank < size
    return order[starts[kept]], np.add.reduceat(counts[order], starts)[kept], size
