"""Bringing together a key whose dtype differs from file to file."""

import polars as pl

from polars_mvn.errors import InputTypeError
from polars_mvn.state.key_dtypes import all_null, common_dtype, exactly


class KeyDtypes:
    """The dtypes in which one key has had values. Safe to call from several threads."""

    def __init__(self, name: str, planned: pl.DataType) -> None:
        self._name, self._planned = name, planned
        self._origins: dict[pl.DataType, str] = {}

    def conformed(self, values: pl.Series, origin: str) -> pl.Series:
        """In the planned dtype if that holds them. If not, merging widens the others to theirs."""
        dtype = values.dtype
        # Writers give any type to a column that holds only nulls.
        if not (blank := all_null(values)) and dtype not in self._origins:
            self._origins[dtype] = origin
            self._require_compatible()
        if dtype == self._planned or not (blank or self._compatible([self._planned, dtype])):
            return values
        return values if (cast := exactly(values, self._planned)) is None else cast

    def _require_compatible(self) -> None:
        origins = self._origins.copy()
        if not self._compatible(list(origins)):
            odd_first = sorted(origins, key=lambda dtype: dtype == self._planned)
            found = ", and ".join(f"{dtype} in {origins[dtype]}" for dtype in odd_first)
            raise InputTypeError(f"The key {self._name!r} is {found}. Cast it to one dtype.")

    def _compatible(self, dtypes: list[pl.DataType]) -> bool:
        try:
            common_dtype(self._name, dtypes)
        except InputTypeError:
            return False
        return True
