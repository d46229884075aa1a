"""A compiled hash table that numbers pairs of 64-bit words."""

from math import inf
from typing import Any

import numpy as np

from polars_mvn.arrays import EMPTY, Array, Ints
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, acquire, offset, pointer, prefetch, release

# Odd multipliers with well-mixed bits; the first is 2⁶⁴ over the golden ratio.
MIX, MIX_SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
# A slot has both words, and then their id plus one. That is written last, so that a thread which
# looks up while another adds finds a slot either whole or empty.
FIRST, SECOND, NUMBER = range(SLOT := 3)
# A table that fits the cache is kept emptier. A larger one is fetched this many rows ahead.
CACHED, AHEAD = 1 << 16, 32
# The most values that the window spans for each one that it holds.
SPARSEST = 6
# Marks a dictionary's value that some row has, and whose id is not known yet.
WANTED = -2


class HashTable:
    """Ids for rows of one or two words, in the order of adding. One word stands for two equal.

    Any thread may `find`, while one at a time may `add`.
    """

    def __init__(self) -> None:
        self.count, self._added = 0, [np.empty((0, 2), np.int64)]
        self._slots = np.zeros((1 << 10, SLOT), np.int64)
        # Single words that lie close together are also listed by value, from the lowest on. That
        # list is smaller than the table and needs no probing. It may lack some, and has −1 there.
        self._window: tuple[int, Array] | None = None
        self._covered = 0

    def find(self, words: Ints, *, enough: float = inf) -> tuple[Array, int]:
        """Each row's id or −1, and how many have −1. Given `enough` of those, some may be known."""
        ids = np.empty(len(words), np.int32)
        if words.shape[1] > 1 or (window := self._window) is None:
            return ids, _look_up(words, self._slots, 0, ids, EMPTY.view(np.int64))[1]
        if not 0 < (unknown := _peek(words, *window, ids)) < enough:
            return ids, unknown
        rows = np.flatnonzero(ids < 0)
        unknown = _look_up(
            words.take(rows, axis=0), self._slots, 0, rest := ids[rows], EMPTY.view(np.int64)
        )[1]
        ids[rows] = rest
        return ids, unknown

    def add(self, words: Ints) -> tuple[Array, Ints]:
        """Each row's id, and the rows that brought new ones."""
        ids, start, brought = np.empty(len(words), np.int32), 0, []
        while True:
            room = len(self._slots) // (16 if len(self._slots) <= CACHED else 2) - self.count
            fresh = np.empty(room + 1, np.int64)
            done, new = _look_up(words[start:], self._slots, self.count, ids[start:], fresh)
            brought.append(start + fresh[:new])
            self._added.append(words.take(brought[-1], axis=0).repeat(3 - words.shape[1], axis=1))
            start, self.count = start + done, self.count + new
            if start == len(words):
                break
            self._grow()
        rows = np.concatenate(brought)
        if words.shape[1] == 1 and len(rows):
            self._cover(words[rows, 0], ids[rows])
        return ids, rows

    def _cover(self, values: Ints, ids: Array) -> None:
        """Note new ids in the window, which is laid afresh whenever the count has doubled."""
        if self.count >= 2 * self._covered:
            self._covered, added = self.count, np.concatenate(self._added)
            ids = np.flatnonzero(added[:, 0] == added[:, 1])
            values = added[ids, 0]
            low, span = int(values.min()), int(values.max()) - int(values.min()) + 1
            dense = span <= SPARSEST * self.count + CACHED
            # The room above is for keys that arrive in order.
            self._window = (low, np.full(2 * span, -1, np.int32)) if dense else None
        if self._window is not None:
            low, known = self._window
            places = (values - low).view(np.uint64)
            inside = places < len(known)
            known[places[inside]] = ids[inside]

    def _grow(self) -> None:
        size = len(self._slots) * (4 if len(self._slots) < 16 * CACHED else 2)
        slots, self._added = np.zeros((size, SLOT), np.int64), [np.concatenate(self._added)]
        ids, fresh = np.empty(self.count, np.int32), np.empty(self.count + 1, np.int64)
        _look_up(self._added[0], slots, 0, ids, fresh)
        self._slots = slots


@kernel("const:int64[2] int64 int32[1] int32[1]")
def _peek(words: Ints, low: int, known: Array, ids: Array) -> int:
    """Fill `ids` from the window, and count those that it lacks."""
    unknown = 0
    for i in range(len(ids)):
        at = pointer(words)[i] - low
        number = pointer(known)[at] if np.uint64(at) < np.uint64(len(known)) else -1
        pointer(ids)[i], unknown = number, unknown + (number < 0)
    return unknown


@kernel()
def _home(words: Pointer, i: int, width: int, shift: int) -> int:
    first, second = words[i * width], words[i * width + width - 1]
    mixed = np.uint64(first) * MIX + np.uint64(first ^ second) * MIX_SECOND
    return np.int64(mixed >> np.uint64(shift))  # type: ignore[return-value]


@kernel()
def _hits(
    words: Pointer, i: int, rows: int, width: int, slots: Pointer, shift: int, ids: Pointer
) -> int:
    """Fill `ids` from row i on, for as long as each is found at home. Returns where that ends."""
    while i < rows:
        slot = offset(slots, SLOT * _home(words, i, width, shift))
        number = acquire(slot, NUMBER)
        if (
            number == 0
            or slot[FIRST] != words[i * width]
            or slot[SECOND] != words[i * width + width - 1]
        ):
            break
        ids[i] = number - 1
        i += 1
    return i


@kernel("const:int64[2] int64[2] int64 int32[1] int64[1]")
def _look_up(words: Ints, slots: Ints, count: int, ids: Array, fresh: Ints) -> tuple[int, int]:
    """Fill `ids`, and return the rows done and how many of them were unknown.

    Those get −1 if `fresh` is empty. Otherwise they get ids from `count` on and are listed there,
    until it has one place left.
    """
    (rows, width), size, unknown = words.shape, len(slots), 0
    keys, table = pointer(words), pointer(slots)
    shift: Any = 64 - np.int64(np.log2(size) + 0.5)
    i: Any = np.int64(0)
    while i < rows:
        if size <= CACHED:
            # A call for each width, so that each is compiled with its own as a constant.
            if width == 1:
                i = _hits(keys, i, rows, np.int64(1), table, shift, pointer(ids))
            else:
                i = _hits(keys, i, rows, np.int64(2), table, shift, pointer(ids))
            if i == rows:
                break
        elif i + AHEAD < rows:
            coming = SLOT * _home(keys, i + AHEAD, width, shift)
            prefetch(table, coming)
            prefetch(table, coming + 2 * SLOT - 1)
        first, second, at = (
            keys[i * width],
            keys[i * width + width - 1],
            _home(keys, i, width, shift),
        )
        while True:
            slot = offset(table, SLOT * at)
            number = acquire(slot, NUMBER)
            if number == 0 or (slot[FIRST] ^ first) | (slot[SECOND] ^ second) == 0:
                break
            at = (at + 1) & (size - 1)
        if number == 0:
            if len(fresh):
                if unknown == len(fresh) - 1:
                    return i, unknown
                slot[FIRST], slot[SECOND], pointer(fresh)[unknown] = first, second, i
                number = count + unknown + 1
                release(slot, NUMBER, number)
            unknown += 1
        pointer(ids)[i] = number - 1
        i += 1
    return rows, unknown


@kernel("const:int32[1] int32[1] int32[1]")
def renumber(codes: Array, numbers: Array, out: Array) -> bool:
    """Fill `out` with `numbers[codes]`, or with −1 where that is negative.

    It turns those numbers into `WANTED`, and says whether there were any.
    """
    wanting = False
    for i in range(len(codes)):
        number = pointer(numbers)[pointer(codes)[i]]
        if number < 0:
            pointer(numbers)[pointer(codes)[i]], number, wanting = WANTED, -1, True
        pointer(out)[i] = number
    return wanting
