"""Turning chunks into batches, under a plan."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_mvn.arrays import Bools, Floats
from polars_mvn.errors import InputError, TooFewRowsError, listing
from polars_mvn.scan.batch import Batch, Key, any_mask
from polars_mvn.scan.key_dtypes import KeyDtypes
from polars_mvn.scan.numbers import Numbers, epsilon, screened, to_numbers
from polars_mvn.scan.plan import Column, Plan, element_count, require_numeric
from polars_mvn.scan.text_columns import undecided
from polars_mvn.scan.weights import read_weights
from polars_mvn.sources.base import Chunk
from polars_mvn.state.by_name import unnamed
from polars_mvn.state.selection import element_name, require_distinct


@dataclass
class Batcher:
    """Makes batches on any thread, and keeps what they reveal about the columns.

    Attributes:
        missing: how many rows lack each column.
    """

    plan: Plan
    missing: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.request = self.plan.request()
        self._widths = [element_count(column.dtype) for column in self.plan.measured]
        self._dtypes = [[column.dtype] for column in self.plan.measured]
        self._epsilon = 0, np.zeros(0)
        self._key_dtypes = {key.name: KeyDtypes(key.name, key.dtype) for key in self.plan.keys}
        self._early: list[Chunk] = []
        self._lock = threading.Lock()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The measurements' names, with an embedding's elements spelled out."""
        names = tuple(
            name
            for column, width in zip(self.plan.measured, self._known_widths(), strict=True)
            for name in (
                [element_name(column.name, j) for j in range(width)]
                if column.dtype.is_nested()
                else [column.name]
            )
        )
        require_distinct(names, "columns")
        return names

    @property
    def epsilon(self) -> Floats:
        """(p,), the relative spacing of each measurement in the coarsest dtype it came in."""
        if (count := sum(map(len, self._dtypes))) != self._epsilon[0]:
            coarsest = [max(map(epsilon, dtypes)) for dtypes in self._dtypes]
            self._epsilon = count, np.repeat(coarsest, self._known_widths())
        return self._epsilon[1]

    def batches(self, chunk: Chunk) -> Iterator[Batch]:
        """The chunk as a batch, once the length of every List is known."""
        if sampled := [name for name in self.request.sampled if name in chunk.frame]:
            decided = set(sampled) - set(undecided([chunk.frame[name] for name in sampled]))
            self.request.sampled = tuple(k for k in self.request.sampled if k not in decided)
        with self._lock:
            self._early.append(chunk)
            if None in self._widths:
                self._learn_widths(chunk.frame)
            ready, self._early = ([], self._early) if None in self._widths else (self._early, [])
        yield from filter(len, map(self._batch, ready))

    def require_drained(self) -> None:
        """Raise if chunks still wait for a List's length, as no row had a value there."""
        if self._early:
            self._known_widths()

    def _known_widths(self) -> list[int]:
        pairs = zip(self.plan.measured, self._widths, strict=True)
        if empty := [column.name for column, width in pairs if not width]:
            raise TooFewRowsError(f"No row has any values in {listing(empty)}.")
        return [width or 0 for width in self._widths]

    def _learn_widths(self, frame: pl.DataFrame) -> None:
        for j, column in enumerate(self.plan.measured):
            if (
                self._widths[j] is None
                and column.slot in frame
                and (lists := unnamed(frame, column.slot)).dtype.is_nested()
            ):
                self._widths[j] = next((len(row) for row in lists.drop_nulls().head(1)), None)

    def _batch(self, chunk: Chunk) -> Batch:
        weights, lacking = None, {}
        if weight := self.plan.weight:
            given = _numbers(chunk, weight, 1, [])
            weights, lacking[weight.name], zeros = read_weights(
                given, weight.name, repeats=self.plan.repeats
            )
            if zeros:
                # A row of weight zero stands for no row at all.
                return self._batch(chunk.take(np.flatnonzero(weights)))
        columns = []
        for column, width, dtypes in zip(
            self.plan.measured, self._known_widths(), self._dtypes, strict=True
        ):
            columns.append(numbers := _numbers(chunk, column, width, dtypes))
            if self.plan.missing != "keep":
                lacking[column.name] = numbers.incomplete
        keys = [_key(chunk, key, self._key_dtypes[key.name]) for key in self.plan.keys]
        incomplete = self._incomplete(lacking, weights, keys)
        return Batch(
            columns,
            keys,
            incomplete,
            weights,
            self._screen,
            repeats=self.plan.repeats,
            names=self.columns,
            epsilon=self.epsilon,
        )

    def _screen(self, batch: Batch) -> Batch:
        columns, lacking = [screened(column) for column in batch.columns], {}
        for column, old, new in zip(self.plan.measured, batch.columns, columns, strict=True):
            if (
                new is not old
                and (incomplete := new.incomplete) is not None
                and self.plan.missing != "keep"
            ):
                lacking[column.name] = (
                    incomplete if old.incomplete is None else incomplete & ~old.incomplete
                )
        found = self._incomplete(lacking, batch.weights, batch.keys)
        incomplete = any_mask([batch.incomplete, found])
        return replace(batch, columns=columns, incomplete=incomplete, screen=None)

    def _incomplete(
        self, lacking: Mapping[str, Bools | None], weights: Floats | None, keys: list[Key]
    ) -> Bools | None:
        found = {name: hole for name, hole in lacking.items() if hole is not None and hole.any()}
        if not found:
            return None
        if self.plan.missing == "raise":
            raise InputError(
                f"There is a null or NaN in {listing(found)}, and missing='raise'. Fill it, pass "
                "missing='drop', or use fit_em."
            )
        self.count_missing(found, weights if self.plan.repeats else None, keys)
        return any_mask(found.values())

    def count_missing(
        self, found: Mapping[str, Bools], repeats: Floats | None, keys: list[Key]
    ) -> None:
        """Note the rows that lack each column. A subclass may count them by their `keys`."""
        counts = {
            k: int(np.count_nonzero(v) if repeats is None else repeats[v].sum())
            for k, v in found.items()
        }
        with self._lock:
            self.missing.update(counts)


def _numbers(chunk: Chunk, column: Column, width: int, seen: list[pl.DataType]) -> Numbers:
    """`seen` has the dtypes that have passed as numeric, and gains this chunk's."""
    found = chunk.flat.get(column.slot) or chunk.frame.get_column(column.slot)
    if (dtype := found.dtype) not in seen:
        require_numeric([column._replace(dtype=dtype)], f" in {chunk.origin}")
        seen.append(dtype)
    if isinstance(found, pl.Series):
        return to_numbers(found, width)
    if width != 1:
        return to_numbers(pl.Series(column.name, found.values), width)
    return Numbers(found.values[:, None], None if found.nulls is None else found.nulls[:, None])


def _key(chunk: Chunk, key: Column, dtypes: KeyDtypes) -> Key:
    if (coded := chunk.flat.get(key.slot)) and coded.dictionary is not None:
        series, codes = coded.dictionary, coded.values
    else:
        series, codes = unnamed(chunk.frame, key.slot), None
    return Key(key.name, dtypes.conformed(series, chunk.origin), codes)
