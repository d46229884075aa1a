"""What a scan learns from some files, before anything that depends on the other files."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_mvn.arrays import Bools, Floats, Ints
from polars_mvn.core.merge import merge_by
from polars_mvn.state.by_name import frame_of, rows_of, subset
from polars_mvn.state.combine import MergeBuffer, Part
from polars_mvn.state.keys import index
from polars_mvn.state.state import State

# The key that numbers the files of a scan.
FILE = "polars_mvn: file"


@dataclass(frozen=True)
class Summary:
    """Of F files, whose positions are in the key `FILE`; or of all together, with F = 1.

    Attributes:
        state: None if there is no row. Its keys need not be sorted if `FILE` is among them.
        missing: (F, C), the rows that lack each of the plan's measured columns, then its weight.
        epsilon: (F, C), the relative spacing of the dtypes that those columns came in.
    """

    state: State | None
    missing: Ints
    epsilon: Floats

    @property
    def rows(self) -> int:
        moments = self.state and self.state.moments
        return int(moments.n.sum() + moments.dropped.sum()) if moments else 0

    def of_files(self, kept: Bools) -> Summary:
        """The files that are `kept`, numbered anew."""
        state = None
        if self.state and len(rows := np.flatnonzero(kept[self.state.keys[FILE].to_numpy()])):
            keys = rows_of(self.state.keys, rows)
            numbers = pl.Series((np.cumsum(kept) - 1)[keys[FILE].to_numpy()])
            moments = self.state.moments.take(rows)
            if not moments.dropped.any():
                moments = replace(moments, dropped_moments=None)
            state = State(with_file_key(keys, numbers), self.state.columns, moments)
        return Summary(state, self.missing[kept], self.epsilon[kept])

    def over_files(self, *, pooled_only: bool) -> Summary:
        """All the files together."""
        if state := self.state:
            keys, ids = index(subset(state.keys, state.keys.columns[1:]), len(state))
            moments = merge_by(state.moments, ids)
            if pooled_only:
                with np.errstate(all="ignore"):
                    pooled = moments.scatter.sum(axis=0)
                moments = replace(moments, scatter=pooled, third=None, pooled_only=True)
            state = State(keys, state.columns, moments)
        return Summary(state, self.missing.sum(axis=0)[None], self.epsilon.max(axis=0)[None])


def with_file_key(keys: pl.DataFrame, files: pl.Series) -> pl.DataFrame:
    """`keys`, with `files` in place of its first column."""
    return frame_of(keys.columns, [files, *keys.get_columns()[1:]])


def merged(summaries: Iterable[Summary]) -> Summary:
    """The total of some totals, which are let go as they arrive."""
    buffer, columns, missing, epsilon = MergeBuffer(), tuple[str, ...](), [], []
    for summary in summaries:
        if state := summary.state:
            buffer.add(Part(state.keys, state.moments))
            columns = state.columns
        missing.append(summary.missing)
        epsilon.append(summary.epsilon)
    total = buffer.total()
    state = State(total.keys, columns, total.moments) if total else None
    return Summary(state, np.sum(missing, axis=0), np.max(epsilon, axis=0))
