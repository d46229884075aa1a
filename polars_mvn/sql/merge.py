"""Merging each list of rows of statistics into one row."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa

from polars_mvn.arrays import Ints, ranks
from polars_mvn.core.merge import merge_by
from polars_mvn.sql.rows import Rows, flattened, kinds, require_same_window
from polars_mvn.state.combine import require_countable
from polars_mvn.state.frames import lists_of
from polars_mvn.state.state import State


@dataclass(frozen=True)
class RowLists:
    """`size` lists as one run of `rows`, each with its list's position among `owners`."""

    rows: Rows
    owners: Ints
    size: int

    @classmethod
    def of(cls, lists: pa.Array) -> RowLists:
        """Null rows are passed over, as SQL's aggregates pass over nulls."""
        items, lengths = flattened(lists, "rows of statistics, as in mvn_merge(list(s))")
        rows, owners = Rows.of(items), np.repeat(np.arange(len(lists)), lengths)
        if (present := rows.present).false_count:
            kept = np.flatnonzero(present.to_numpy(zero_copy_only=False))
            rows, owners = rows.take(kept), owners[kept]
        return cls(rows, owners, len(lists))

    def take(self, lists: Ints) -> RowLists:
        """Some of the lists, whose positions must increase."""
        kept = np.flatnonzero(np.isin(self.owners, lists))
        return RowLists(self.rows.take(kept), np.searchsorted(lists, self.owners[kept]), len(lists))

    @property
    def present(self) -> pa.Array:
        return pa.array(np.bincount(self.owners, minlength=self.size) > 0)

    @property
    def shared(self) -> list[pa.Array]:
        """The kinds of row in each list, so that none takes on the notes of another list."""
        if not (found := kinds(self.rows.shared, len(self.rows))).any():
            return []
        owners, distinct = np.divmod(np.unique(self.owners * len(found) + found), len(found))
        return [lists_of(pl.Series(distinct), owners, self.size).to_arrow()]

    def merged(self) -> State:
        """A group for each list, of which none may be empty."""
        state, windows = self.rows.sample(), self.rows.windows
        if len(later := np.flatnonzero(ranks(self.owners))):
            for name, key in windows.items():
                sides = (None, None) if key is None else (key.take(later), key.take(later - 1))
                require_same_window(name, *sides)
        require_countable(np.bincount(self.owners, state.moments.n).max())
        # The keys are gone, so no note on them can hold.
        notes = replace(state.notes, computed_keys={})
        moments = merge_by(state.moments, self.owners)
        return replace(state, moments=moments, windowed=tuple(windows), notes=notes)
