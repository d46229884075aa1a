"""Merging keyed moments whose groups need not line up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_mvn.core.arrays import Floats, Ints
from polars_mvn.core.memory import require_memory
from polars_mvn.core.merge import absorb
from polars_mvn.core.moments import Moments, values_per_group
from polars_mvn.errors import InputError, TooLargeError, listing
from polars_mvn.state.keys import aligned, index
from polars_mvn.state.state import State

# Counts pass through float64, which holds whole numbers exactly up to here.
MOST_ROWS = 2**53


@dataclass(frozen=True)
class Part:
    """Groups with distinct keys in any order, whose moments are produced a block at a time.

    `pooled` (p, p) is scatter that belongs to no one group, in a pooled-only fit. `whole` is
    all the moments, if they exist already; the keys are then sorted.
    """

    keys: pl.DataFrame
    size: int
    take: Callable[[Ints], Moments]
    pooled: Floats | None = None
    whole: Moments | None = None

    @classmethod
    def of(cls, keys: pl.DataFrame, moments: Moments) -> "Part":
        return cls(
            keys,
            len(moments),
            moments.take,
            moments.scatter if moments.pooled_only else None,
            moments,
        )


def combine(parts: Sequence[Part], p: int) -> tuple[pl.DataFrame, Moments]:
    """The sorted keys of all `parts`, and the merged moments of each."""
    if len(parts) == 1 and parts[0].whole is not None:
        return parts[0].keys, parts[0].whole
    sizes = [part.size for part in parts]
    frames = aligned([part.keys for part in parts])
    keys, ids = index(pl.concat(frames) if len(frames) > 1 else frames[0], sum(sizes))
    size, pooled_only = keys.height if keys.width else 1, parts[0].pooled is not None
    require_state_memory(size, p, pooled_only=pooled_only)
    total = Moments.zeros(size, p, pooled_only=pooled_only)
    places: list[Ints] = np.split(ids, np.cumsum(sizes[:-1], dtype=np.int64))
    for part, at in zip(parts, places, strict=True):
        # In the order of the result, which is then written in sequence.
        rows = np.full(size, -1)
        rows[at] = np.arange(part.size)
        at = np.flatnonzero(rows >= 0)
        absorb(total, at, part.take, rows[at])
        if part.pooled is not None:
            with np.errstate(all="ignore"):
                total.scatter[...] += part.pooled
    require_countable(total.n.sum(dtype=float))
    return keys, total


def merge_states(states: Sequence[State]) -> State:
    """Merge by key and column name, keeping the first state's order of both."""
    first = states[0]
    for other in states:
        _require_same("columns", first.columns, other.columns, "select the columns they share")
        _require_same("keys", first.keys.columns, other.keys.columns, "roll up to shared keys")
        if other.moments.pooled_only != first.moments.pooled_only:
            raise InputError("Cannot merge a fit made with pooled_only=True and one made without.")
        if other.windowed:
            raise InputError("Cannot merge rolling windows. Merge first, then call rolling.")
    parts = [Part.of(state.keys, state.select(first.columns).moments) for state in states]
    keys, moments = combine(parts, len(first.columns))
    return State(keys, first.columns, moments)


def require_state_memory(
    groups: int, p: int, *, pooled_only: bool, copies: int = 1, available: float | None = None
) -> None:
    values = groups * values_per_group(p, pooled_only=pooled_only) + p * p * pooled_only
    pooling = "" if pooled_only else "pass pooled_only=True to keep one scatter for all groups; "
    require_memory(
        8 * values * copies,
        f"The statistics of {groups:,} or more groups × {p:,} columns take "
        f"{8 * values / 1e9:,.1f} GB or more, and building them",
        f"To fit: {pooling}use fewer columns or coarser keys; or filter to some groups at a time.",
        available,
    )


def require_countable(rows: float) -> None:
    if rows >= MOST_ROWS:
        raise TooLargeError(f"The rows or weights add up to {rows:.3g}, and the limit is 2**53.")


def _require_same(what: str, first: Sequence[str], other: Sequence[str], fix: str) -> None:
    if different := set(first) ^ set(other):
        raise InputError(
            f"Cannot merge fits with different {what}: {listing(sorted(different))} "
            f"in only one of [{listing(first)}] and [{listing(other)}]. First {fix}."
        )
