"""What `Fit` and `EmFit` share: groups, columns, counts, and how arrays are handed out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_mvn.arrays import Array, Floats
from polars_mvn.core.status import STATUS_NAMES, Codes
from polars_mvn.model.display import Display
from polars_mvn.state.state import State


@dataclass(frozen=True, eq=False, repr=False)
class Grouped(ABC):
    _state: State

    @property
    def columns(self) -> tuple[str, ...]:
        """The p measurements, in the order of every array's last axes."""
        return self._state.columns

    @property
    def left_out(self) -> dict[str, str]:
        """The source's columns that `columns=None` did not fit, each with the reason.

        >>> mvn.fit(iris.with_row_index("user_id")).left_out
        {'user_id': 'identifier', 'species': 'not numeric'}
        """
        return self._state.left_out

    @property
    def groups(self) -> pl.DataFrame:
        """The keys of the G groups, sorted, with nulls first. Empty without `group_by`."""
        return self._state.keys.clone()

    @property
    def n(self) -> Any:
        """The rows used, (G,). With `fweights`, the sum of their weights."""
        return self._per_group(self._state.moments.n)

    @property
    def n_dropped(self) -> Any:
        """The rows left out for missing values, (G,), counted as `n` is."""
        return self._per_group(self._state.moments.dropped)

    def __repr__(self) -> str:
        return self._display().text()

    def _repr_html_(self) -> str:
        return self._display().html()

    @abstractmethod
    def _display(self) -> Display: ...

    def _floats(self, values: Floats) -> Floats:
        result: Floats = self._per_group(values)
        return result

    def _per_group(self, values: Array) -> Any:
        """Read-only, and with a group axis only if the fit has keys."""
        if self._state.grouped:
            return read_only(values)
        return read_only(values[0]) if values.ndim > 1 else values[0].item()

    def _named(self, status: Codes) -> Any:
        return self._per_group(np.array(STATUS_NAMES)[status])


def read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
