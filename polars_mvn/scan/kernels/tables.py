"""Compiled hash tables that give each distinct key a small id. A hash alone is never a key."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_mvn.core.arrays import Array, Ints
from polars_mvn.scan.batch import Key
from polars_mvn.scan.kernels.machine import get, kernel, prefetch, put
from polars_mvn.scan.numbers import values_and_nulls
from polars_mvn.state.keys import detached, frame_of

# Odd multipliers with well-mixed bits; the first is 2⁶⁴ over the golden ratio.
MIX, MIX_SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
# No value has these words: a number's two are equal, and a text's length is not negative.
NULL = (-1, 0)
# Arrow's string views hold text up to this many bytes in the view itself.
INLINE = 12
# Past this many keys the table outgrows the cache, and is worth fetching ahead.
CACHED = 1 << 14


class Unsuited(Exception):
    """The table cannot take these keys: two have the same hash, or their dtype has changed."""


@kernel()
def _slot(words: Ints, i: int, width: int, shift: np.uint64) -> int:
    first, second = get(words, i * width), get(words, i * width + width - 1)
    mixed = np.uint64(first) * MIX + np.uint64(first ^ second) * MIX_SECOND
    return np.int64(mixed >> shift)  # type: ignore[return-value]


@kernel()
def _hits(
    words: Ints, start: int, width: int, slots: Array, shift: np.uint64, entries: Ints, ids: Array
) -> int:
    """Fill `ids` for as long as each row is found at the first try. Returns where that ends."""
    for i in range(start, len(ids)):
        found = get(slots, _slot(words, i, width, shift)) - 1
        if found < 0 or get(entries, 2 * found) != get(words, i * width):
            return i
        if get(entries, 2 * found + 1) != get(words, i * width + width - 1):
            return i
        put(ids, i, found)
    return len(ids)


@kernel("const:int64[2] int32[1] uint64 int64[2] int64 int32[1] int64[1]")
def _look_up(
    words: Ints, slots: Array, shift: np.uint64, entries: Ints, count: int, ids: Array, fresh: Ints
) -> int:
    """Fill `ids`, and return the new count. Unless `fresh` is empty, unknown words are added
    and their rows listed there; otherwise they get −1. A slot holds its entry's id plus one.
    """
    (rows, width), mask, known = words.shape, len(slots) - 1, count
    i = 0
    while i < rows:
        if count <= CACHED:
            i = (
                _hits(words, i, 1, slots, shift, entries, ids)
                if width == 1
                else _hits(words, i, 2, slots, shift, entries, ids)
            )
            if i == rows:
                break
        elif i + 48 < rows:
            prefetch(slots, _slot(words, i + 48, width, shift))
            prefetch(entries, 2 * (get(slots, _slot(words, i + 24, width, shift)) - 1))
        first, second = get(words, i * width), get(words, i * width + width - 1)
        slot = _slot(words, i, width, shift)
        found = get(slots, slot) - 1
        while found >= 0 and (
            get(entries, 2 * found) != first or get(entries, 2 * found + 1) != second
        ):
            slot = (slot + 1) & mask
            found = get(slots, slot) - 1
        if found < 0 and len(fresh):
            found = count
            put(entries, 2 * found, first)
            put(entries, 2 * found + 1, second)
            put(fresh, count - known, i)
            count += 1
            put(slots, slot, count)
        put(ids, i, found)
        i += 1
    return count


@kernel("const:int32[1] int32[1] int32[1]")
def _renumber(codes: Array, numbers: Array, out: Array) -> int:
    """Fill `out` with `numbers[codes]`; or, if it is empty, set the numbers in use to zero."""
    if len(out):
        for i in range(len(codes)):
            put(out, i, get(numbers, get(codes, i)))
    else:
        for i in range(len(codes)):
            put(numbers, get(codes, i), 0)
    return 0


class _Words:
    """Ids for rows of one or two 64-bit words, in the order that they first appear."""

    def __init__(self) -> None:
        self.count, self.entries, self._slots = 0, np.empty((0, 2), np.int64), np.zeros(2, np.int32)

    def ids(self, words: Ints, *, grow: bool) -> tuple[Array, Ints]:
        """Each row's id, and the rows that brought new ones."""
        known, fresh = self.count, np.empty(len(words) * grow, np.int64)
        if known + len(fresh) > len(self.entries):
            old, capacity = self.entries[:known], 1 << (known + len(fresh) - 1).bit_length()
            self.entries, self._slots = (
                np.empty((capacity, 2), np.int64),
                np.zeros(2 * capacity, np.int32),
            )
            self.count = 0
            self.ids(old, grow=True)
        ids, shift = np.empty(len(words), np.int32), np.uint64(65 - len(self._slots).bit_length())
        self.count = _look_up(words, self._slots, shift, self.entries, known, ids, fresh)
        return ids, fresh[: self.count - known]


class _Values:
    """Ids for the values of one key."""

    def __init__(self, key: Key) -> None:
        self.name, self.known, self._words = key.name, key.values.clear(), _Words()

    def ids(self, key: Key, *, grow: bool) -> Array:
        if key.values.dtype != self.known.dtype:
            raise Unsuited
        if key.codes is not None:
            # Dictionaries may list values that no row has, which must not become groups.
            numbers, ids = np.ones(len(key.values), np.int32), np.empty(len(key.codes), np.int32)
            _renumber(key.codes, numbers, ids[:0])
            used = np.flatnonzero(numbers == 0)
            numbers[used] = self.ids(Key(key.name, key.values[used]), grow=grow)
            _renumber(key.codes, numbers, ids)
            return ids
        words, hashed = _words(key.values)
        ids, fresh = self._words.ids(words, grow=grow)
        if len(fresh):
            self.known = self.known.append(detached(key.values[fresh]))
        if hashed:
            self.known = self.known.rechunk()
            found = np.maximum(ids, 0).view(np.uint32)
            if ((ids >= 0) & self.known[found].ne_missing(key.values).to_numpy()).any():
                raise Unsuited
        return ids


class GroupIds:
    """Ids for the groups that keys form. Any thread may look up while none grows the table."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._keys = [_Values(key) for key in keys]
        self._pairs = [_Words() for _ in keys[1:]]

    def __len__(self) -> int:
        return (
            self._pairs[-1].count if self._pairs else len(self._keys[0].known) if self._keys else 1
        )

    def ids(self, keys: Sequence[Key], rows: int, *, grow: bool) -> Array:
        """Each row's id; −1 for an unknown group, unless it may `grow` to take that in."""
        if not keys:
            return np.zeros(rows, np.int32)
        ids, *others = (
            table.ids(key, grow=grow) for table, key in zip(self._keys, keys, strict=True)
        )
        for table, other in zip(self._pairs, others, strict=True):
            ids, _ = table.ids(np.stack([ids, other], axis=1).view(np.int64), grow=grow)
        return ids

    def keys(self, ids: Ints) -> pl.DataFrame:
        """The keys of the groups `ids`."""
        columns = []
        for values, pairs in zip(self._keys[:0:-1], self._pairs[::-1], strict=True):
            ids, own = pairs.entries[ids].view(np.int32)[:, :2].T
            columns.append(values.known.rechunk()[own])
        return frame_of(
            (values.name for values in self._keys),
            [values.known.rechunk()[ids] for values in self._keys[:1]] + columns[::-1],
        )


def _words(series: pl.Series) -> tuple[Ints, bool]:
    """Words (rows, 1 or 2) that are equal for equal values, and whether some are mere hashes."""
    physical, hashed = series if series.dtype.is_integer() else series.to_physical(), False
    nulls = None
    if physical.dtype in (pl.String, pl.Binary):
        views = physical.to_arrow(compat_level=pl.CompatLevel.newest())
        words = np.frombuffer(views.buffers()[1], np.int64).reshape(-1, 2)[views.offset :][
            : len(views)
        ]
        lengths = words.view(np.int32)[:, 0]
        if hashed := bool(lengths.max(initial=0) > INLINE):
            hashes = physical.hash().to_numpy().view(np.int64)
            words = np.stack([words[:, 0], np.where(lengths > INLINE, hashes, words[:, 1])], axis=1)
        nulls = physical.is_null().to_numpy() if physical.has_nulls() else None
    elif physical.dtype.is_float():
        values, nulls = values_and_nulls(physical.cast(pl.Float64), np.float64)
        # Polars groups −0 with 0, and every NaN together.
        words = np.where(np.isnan(values), np.nan, values + 0.0).view(np.int64)[:, None]
    elif physical.dtype.is_nested() or physical.dtype in (pl.Int128, pl.UInt128, pl.Null):
        words, hashed = physical.hash().to_numpy().view(np.int64)[:, None], True
    else:
        values, nulls = values_and_nulls(physical.cast(pl.Int64, wrap_numerical=True), np.int64)
        words = values[:, None]
    if nulls is not None:
        words = np.stack([words[:, 0], words[:, -1]], axis=1)
        words[np.flatnonzero(nulls)] = NULL
    return words, hashed
