"""Rows of statistics as DuckDB hands them over: an Arrow array of structs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from polars_mvn.arrays import Ints
from polars_mvn.errors import InputError, InputTypeError, listing
from polars_mvn.state.frames import stored_name
from polars_mvn.state.state import State
from polars_mvn.state.stats_frame import FIELDS, SHARED, read_rows

# The fields that mark fits which have no scatter for each row.
REFUSED = {"pair_moments": "pairwise", "pooled_n": "pooled_only"}


@dataclass(frozen=True)
class Rows:
    """The fields of the statistics by their plain names, and the row's other columns."""

    fields: dict[str, pa.Array]
    keys: dict[str, pa.Array]

    @classmethod
    def of(cls, structs: pa.Array) -> Rows:
        """A row that holds its statistics in one struct, as `mvn_merge` gives them, counts too."""
        if not pa.types.is_struct(structs.type):
            raise InputTypeError(
                "Pass a whole row of statistics by its table's alias, as in mvn_cov(s); got "
                f"{structs.type}. If a column has the alias's name, choose another alias."
            )
        columns = dict(zip(structs.type.names, structs.flatten(), strict=True))
        if not _has_statistics(structs.type):
            inner = [name for name, values in columns.items() if _has_statistics(values.type)]
            if len(inner) != 1:
                raise InputTypeError(
                    f"Expected one row of mvn_stats or mvn_merge; got the columns "
                    f"{listing(columns)}."
                )
            rows = cls.of(columns.pop(inner[0]))
            return cls(rows.fields, columns | rows.keys)
        stored = {name: found for name in FIELDS if (found := stored_name(name, columns))}
        return cls({name: columns.pop(found) for name, found in stored.items()}, columns)

    def __len__(self) -> int:
        return len(self.fields["n"])

    def take(self, rows: Ints) -> Rows:
        parts = (self.fields, self.keys)
        return Rows(*({name: values.take(rows) for name, values in part.items()} for part in parts))

    @property
    def present(self) -> pa.Array:
        """False for an outer join's unmatched row, which arrives as a struct of nulls."""
        return reduce(pc.or_, [self.fields[name].is_valid() for name in ("n", "columns")])

    @property
    def shared(self) -> list[pa.Array]:
        return [self.fields[name] for name in SHARED if name in self.fields]

    @property
    def windows(self) -> dict[str, pa.Array | None]:
        """The keys along which the rows are rolling windows, or None for one that they lack."""
        listed = self.fields.get("rolling_keys")
        if listed is None or listed.null_count == len(listed):
            return {}
        names, _ = flattened(listed, "names as 'rolling_keys'")
        return {name: self.keys.get(name) for name in names.unique().to_pylist()}

    def estimates(self) -> State:
        """A group for each row, without keys. The fit may be an iterative one."""
        fields = {k: v for k, v in self.fields.items() if v.null_count < len(v) or k == "mean"}
        for field, kind in REFUSED.items():
            if field in fields or (field in self.fields and "scatter" not in fields):
                raise InputError(f"A {kind} fit has no scatter for each row. Open it in Python.")
        fields.pop("rolling_keys", None)
        fields |= {k: fields[k][:1] for k in SHARED if k in fields and _constant(fields[k])}
        state = read_rows({name: series(name, values) for name, values in fields.items()})
        return replace(state, keys=pl.DataFrame())

    def sample(self) -> State:
        """As `estimates`, for the rows' own moments, which alone can be merged and tested."""
        state = self.estimates()
        if state.notes.estimator != "sample":
            raise InputError(
                f"These are {state.notes.estimator!r} estimates, which cannot be tested or merged. "
                "Use the statistics of mvn_stats or mvn.fit."
            )
        return state


def paired(a: Rows, b: Rows) -> tuple[State, State]:
    """The states of the two sides of a test, in the order of the columns of `a`."""
    ours, theirs = a.windows, b.windows
    for name in ours.keys() & theirs.keys():
        require_same_window(name, ours[name], theirs[name])
    first, second = a.sample(), b.sample()
    if set(first.columns) != set(second.columns):
        raise InputError(
            f"The two rows have different columns: [{listing(first.columns)}] and "
            f"[{listing(second.columns)}]."
        )
    return first, second.select(first.columns)


def require_same_window(name: str, first: pa.Array | None, second: pa.Array | None) -> None:
    if first is None or second is None or not first.equals(second):
        raise InputError(
            f"Rolling windows over {name!r} share rows, so only those with the same {name!r} can "
            "be tested against each other or merged. Keep that key in the rows, and match on it."
        )


def series(name: str, values: pa.Array) -> pl.Series:
    try:
        return pl.Series(name, values)
    except pl.exceptions.PolarsError:
        raise InputTypeError(f"{name!r} cannot have the type {values.type}.") from None


def flattened(lists: pa.Array, expected: str) -> tuple[pa.Array, Ints]:
    """The items of `lists` in one run, and each list's length. A null list has none."""
    if not isinstance(lists.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        raise InputTypeError(f"Pass a list of {expected}.")
    return lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy()


def kinds(arrays: Sequence[pa.Array], size: int) -> Ints:
    """A number for each row, which rows share if they agree in all of `arrays`."""
    if not (varying := [values for values in arrays if not _constant(values)]):
        return np.zeros(size, np.int64)
    rows = pl.DataFrame({str(i): series("option", values) for i, values in enumerate(varying)})
    first = rows.with_row_index().select(pl.col("index").first().over(rows.columns))
    return first.to_series().to_numpy().astype(np.int64)


def _constant(values: pa.Array) -> bool:
    return bool(values[1:].equals(values[:-1]))


def _has_statistics(dtype: pa.DataType) -> bool:
    names = dtype.names if pa.types.is_struct(dtype) else []
    return all(stored_name(name, names) for name in ("n", "columns", "mean"))
