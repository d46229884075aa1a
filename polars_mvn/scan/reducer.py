"""The contract between a job that reads rows and whatever feeds it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import ClassVar, Literal, Self

from polars_mvn.errors import InputError
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.plan import Plan


class Reducer[Outcome](ABC):
    """One pass over rows: add batches, merge with others that saw other rows, and finish.

    Attributes:
        threads: with "separate", each thread gets a reducer of its own. With "shared", all call
            `add` on one, which then needs a lock but no memory for each thread. With "ordered",
            one thread adds the batches in the source's order.
    """

    threads: ClassVar[Literal["separate", "shared", "ordered"]] = "separate"

    @abstractmethod
    def add(self, batch: Batch) -> None:
        """Take in some rows. Call `batch.screened()` before reading its values."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Take in all that `other` has seen, as later rows, and leave `other` as it is."""

    @abstractmethod
    def finish(self) -> Outcome:
        """The answer for all rows seen, which may be none."""

    def working_bytes(self, p: int) -> float:
        """What one call of `add` needs for p columns, besides copies of its batch."""
        return 0

    def compact(self) -> None:  # noqa: B027
        """Give up working space. It is called before the reducer is merged into another."""


class Scan(ABC):
    """The planned rows of a source, and a driver that runs reducers over them.

    Attributes:
        missing: how many rows lacked each column in the latest run.
        repeatable: whether it can run more than once.
        expected_rows: an estimate that cost nothing, of the rows that this process will read.
    """

    plan: Plan
    missing: Counter[str]
    repeatable: bool = True
    expected_rows: int | None = None

    @abstractmethod
    def run[Outcome](self, make: Callable[[], Reducer[Outcome]]) -> Outcome:
        """Pass every row to reducers from `make`, which must be picklable, and finish them."""

    def require_repeatable(self, what: str) -> None:
        if not self.repeatable:
            raise InputError(
                f"{what} reads its source more than once, and a stream can be read only once. "
                "Save it to a file or collect it first. It has not been read."
            )


def merged[Outcome](
    make: Callable[[], Reducer[Outcome]], parts: list[Reducer[Outcome]]
) -> Reducer[Outcome]:
    """A new reducer that has seen the rows of all `parts`, which are compact."""
    total = make()
    for part in parts:
        total.merge(part)
    total.compact()
    return total
