"""Letting a further reducer see the rows of a pass that is made anyway."""

from collections.abc import Callable
from functools import partial
from typing import Self

from polars_mvn.scan.batch import Batch
from polars_mvn.scan.reducer import Reducer, Scan


class PairedReducer[First, Second](Reducer[tuple[First, Second]]):
    """Two reducers as one. Each must allow its threads to be "shared"."""

    threads = "shared"

    def __init__(
        self, first: Callable[[], Reducer[First]], second: Callable[[], Reducer[Second]]
    ) -> None:
        self._first, self._second = first(), second()

    def add(self, batch: Batch) -> None:
        batch = batch.screened()
        self._first.add(batch)
        self._second.add(batch)

    def merge(self, other: Self) -> None:
        self._first.merge(other._first)
        self._second.merge(other._second)

    def compact(self) -> None:
        self._first.compact()
        self._second.compact()

    def finish(self) -> tuple[First, Second]:
        return self._first.finish(), self._second.finish()


class ScanWithReducer[Further](Scan):
    """`scan`, with a reducer from `further` in each run. Its latest answer is `outcome`."""

    outcome: Further

    def __init__(self, scan: Scan, further: Callable[[], Reducer[Further]]) -> None:
        self._scan, self._further = scan, further
        self.plan, self.missing = scan.plan, scan.missing
        self.repeatable, self.expected_rows = scan.repeatable, scan.expected_rows

    def run[Outcome](self, make: Callable[[], Reducer[Outcome]]) -> Outcome:
        wanted, self.outcome = self._scan.run(partial(PairedReducer, make, self._further))
        self.missing = self._scan.missing
        return wanted
