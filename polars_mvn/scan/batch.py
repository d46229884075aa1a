"""Rows as kernels take them: numbers, missing values, keys and weights."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_mvn.arrays import Array, Bools, Floats, Ints, gather
from polars_mvn.scan.numbers import Numbers
from polars_mvn.state.keys import frame_of


class Key(NamedTuple):
    """A key's unnamed `values` row by row; or, given `codes`, a dictionary that they index."""

    name: str
    values: pl.Series
    codes: Array | None = None

    def decoded(self) -> pl.Series:
        return self.values if self.codes is None else self.values[self.codes]


@dataclass(frozen=True)
class Batch:
    """Rows ready to summarise.

    Attributes:
        incomplete: (rows,), the rows to drop; None if there are none.
        weights: (rows,), positive whole numbers; None for all ones.
        screen: unless None, the values may still hide NaN or integers beyond 2⁵³. Finding those
            takes a pass of its own, which the compiled kernel is spared until it meets one.
    """

    columns: list[Numbers]
    keys: list[Key]
    incomplete: Bools | None = None
    weights: Floats | None = None
    screen: Callable[[Batch], Batch] | None = None

    def __len__(self) -> int:
        return len(self.columns[0].values)

    @cached_property
    def p(self) -> int:
        return sum(column.values.shape[1] for column in self.columns)

    def screened(self) -> Batch:
        return self.screen(self) if self.screen else self

    def after(self, start: int) -> Batch:
        """The rows from `start` on."""

        def cut(values: Any) -> Any:
            return None if values is None else values[start:]

        keys = [
            key._replace(values=cut(key.values))
            if key.codes is None
            else key._replace(codes=cut(key.codes))
            for key in self.keys
        ]
        columns = [Numbers(*map(cut, column)) for column in self.columns]
        return Batch(columns, keys, cut(self.incomplete), cut(self.weights), self.screen)

    def key_frame(self) -> pl.DataFrame:
        return frame_of((key.name for key in self.keys), (key.decoded() for key in self.keys))

    def matrix(self, rows: Ints | slice = slice(None), *, low: bool = False) -> Floats:
        """A new array (len(rows), p) of the values, or of their `low` parts."""
        size = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        # Whichever order most of the values are in already.
        matrix = np.empty((size, self.p), order="F" if 2 * len(self.columns) > self.p else "C")
        stop = 0
        for column in self.columns:
            start, stop = stop, stop + column.values.shape[1]
            values = column.low if low else column.values
            if values is None:
                matrix[:, start:stop] = 0
            elif isinstance(rows, slice) or values.dtype != float:
                matrix[:, start:stop] = gather(values, rows)
            else:
                # With the default mode, NumPy would fill a buffer even for a contiguous target.
                values.take(rows, axis=0, out=matrix[:, start:stop], mode="clip")
        return matrix


def either(masks: Iterable[Bools | None]) -> Bools | None:
    """The rows in any of `masks`."""
    given = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, given) if given else None
