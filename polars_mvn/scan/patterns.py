"""Patterns of missing values as further keys, so that one ordinary scan serves EM."""

from dataclasses import replace

import numpy as np
import polars as pl

from polars_mvn.arrays import Array, Bools
from polars_mvn.core.merge import merge_by
from polars_mvn.errors import TooLargeError, listing
from polars_mvn.scan.batch import Batch, Key
from polars_mvn.scan.embeddings import mark_constant_elements
from polars_mvn.scan.moments_reducer import MomentsReducer
from polars_mvn.scan.reducer import Scan
from polars_mvn.state.by_name import frame_of, subset
from polars_mvn.state.keys import index
from polars_mvn.state.row_number_columns import counts_rows, noting_counters, without_counters
from polars_mvn.state.state import State

# Each pattern costs a p × p factorisation in every iteration.
MAX_PATTERNS, MAX_PATTERN_VALUES = 100_000, 1 << 27


def pattern_bits(batch: Batch) -> Array:
    """(words, rows) in uint64, with bit j set where column j is missing."""
    planes = np.zeros((-(-batch.p // 8), len(batch)), np.uint8)
    j = 0
    for values, missing, _ in batch.columns:
        for k, incomplete in enumerate(() if missing is None else missing.T, j):
            planes[k // 8] |= incomplete.view(np.uint8) * np.uint8(1 << k % 8)
        j += values.shape[1]
    words = np.zeros((-(-batch.p // 64), len(batch), 8), np.uint8)
    for byte, plane in enumerate(planes):
        words[byte // 8, :, byte % 8] = plane
    return words.view("<u8")[:, :, 0]


def observed_in(words: Array, p: int) -> Bools:
    """(rows, p) from `words` (rows, words)."""
    octets = np.ascontiguousarray(words, "<u8").view(np.uint8)
    return ~np.unpackbits(octets, axis=1, count=p, bitorder="little").view(bool)


def summarise_patterns(scan: Scan) -> State | None:
    """The moments by the plan's keys and then the words of `pattern_bits`; None if no row came."""
    if (state := scan.run(PatternReducer)) is None:
        return None
    state, names = scan.plan.noted(state), [key.name for key in scan.plan.keys]
    keys, words = subset(state.keys, names), state.keys[:, len(names) :]
    observed = observed_in(words.to_numpy(), len(state.columns))
    mark_constant_elements(state, scan.plan.measured, observed)
    integers = state.positions(state.notes.default_integers)
    if not len(integers := integers[observed[:, integers].all(axis=0)]):
        return state
    by_group = merge_by(state.moments.select(integers), index(keys, len(state))[1])
    counters = integers[counts_rows(by_group, np.arange(len(integers)))]
    kept = without_counters(noting_counters(state, [state.columns[j] for j in counters]))
    # The bits move up with their columns.
    missing = np.zeros((len(state), 64 * words.width), bool)
    missing[:, : len(kept.columns)] = ~observed[:, state.positions(kept.columns)]
    packed = np.packbits(missing, axis=1, bitorder="little").view("<u8")
    return replace(kept, keys=frame_of(state.keys.columns, [*keys, *map(pl.Series, packed.T)]))


class PatternReducer(MomentsReducer):
    """Moments by group and pattern. It refuses as soon as there are too many patterns.

    Whatever lies under a missing value stays, as it reaches only its own column's moments.
    """

    def __init__(self) -> None:
        super().__init__()
        self._seen: list[pl.DataFrame] = []

    def add(self, batch: Batch) -> None:
        batch = batch.screened()
        # Longer than any key's name, so as to clash with none.
        prefix = "_" * max((len(key.name) for key in batch.keys), default=0)
        keys = [Key(f"{prefix}{i}", pl.Series(bits)) for i, bits in enumerate(pattern_bits(batch))]
        limit = min(MAX_PATTERNS, MAX_PATTERN_VALUES // batch.p**2)
        if 2**batch.p > limit:
            distinct = replace(batch, keys=keys).key_frame().unique()
            with self._lock:
                self._seen = [seen := pl.concat([*self._seen, distinct]).unique()]
            if seen.height > limit:
                self._refuse(batch.names, observed_in(seen.to_numpy(), batch.p).mean(axis=0), limit)
        super().add(replace(batch, keys=[*batch.keys, *keys]))

    def _refuse(self, columns: tuple[str, ...], share: Array, limit: int) -> None:
        variety = share * (1 - share)
        worst = [
            columns[j]
            for j in np.argsort(-variety, kind="stable")
            if variety[j] > variety.max() / 4
        ]
        raise TooLargeError(
            f"The rows have more than {limit:,} patterns of missing values, which is the limit at "
            f"{len(columns):,} columns. Most come from missing values in {listing(worst, 20)}. "
            "Leave some of those columns out, or drop the rows that lack them."
        )
