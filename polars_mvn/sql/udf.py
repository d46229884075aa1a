"""A Python function over whole vectors as a DuckDB function, behind a macro.

The macro adds what DuckDB's Python functions lack: named arguments and defaults.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, reduce
from inspect import Parameter, signature
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polars_mvn.arrays import Ints
from polars_mvn.errors import MvnError
from polars_mvn.sql.merge import RowLists
from polars_mvn.sql.result_types import sql_type
from polars_mvn.sql.rows import Rows, kinds

type Argument = Rows | RowLists | pa.Array


@dataclass(frozen=True)
class Function:
    """`compute` gives a value of the type `returns` for each row.

    Its positional parameters get a value for each row, as their annotations say. A keyword-only
    one is an option, and gets a single Python value. A row is null if any argument is, except for
    an option whose default is None.
    """

    name: str
    compute: Callable[..., pa.Array]
    returns: pa.DataType

    @cached_property
    def parameters(self) -> list[Parameter]:
        return list(signature(self.compute).parameters.values())

    @property
    def inner_name(self) -> str:
        return f"_mvn_{self.compute.__name__}"

    @property
    def overload(self) -> str:
        """This function's part of a `CREATE MACRO` statement."""
        declared = ", ".join(
            p.name if p.default is p.empty else f"{p.name} := {_default(p.default)}"
            for p in self.parameters
        )
        return f"({declared}) AS {self.inner_name}({', '.join(p.name for p in self.parameters)})"

    def create(self, connection: duckdb.DuckDBPyConnection) -> None:
        def function(*vectors):  # type: ignore[no-untyped-def]
            # Annotations here would be read by DuckDB as SQL types.
            return self._evaluate([vector.combine_chunks() for vector in vectors])

        returns = duckdb.sqltype(sql_type(self.returns))
        connection.create_function(
            self.inner_name, function, None, returns, type="arrow", null_handling="special"
        )  # type: ignore[call-overload]

    def _evaluate(self, vectors: list[pa.Array]) -> pa.Array:
        # SQL's own error() would spare the prefix that DuckDB gives an exception. But it is
        # volatile, so a query could not refer to the result by its alias.
        try:
            with np.errstate(all="ignore"):
                return self._answers(vectors)
        except MvnError as error:
            raise type(error)(f"{self.name}: {str(error).splitlines()[0]}") from None

    def _answers(self, vectors: list[pa.Array]) -> pa.Array:
        """Rows that differ in their columns, notes or options are computed apart."""
        size, pairs = len(vectors[0]), list(zip(self.parameters, vectors, strict=True))
        if any(vector.null_count == size and p.default is not None for p, vector in pairs):
            return pa.nulls(size, self.returns)
        arguments = [_read(p, vector) for p, vector in pairs]
        present, shared = [], []
        for p, argument in zip(self.parameters, arguments, strict=True):
            if isinstance(argument, Rows | RowLists):
                present.append(argument.present)
                shared += argument.shared
            else:
                present += [argument.is_valid()] * (p.default is not None)
                shared += [argument] * (p.kind == p.KEYWORD_ONLY)
        given = reduce(pc.and_, present).to_numpy(zero_copy_only=False)
        kind = np.where(given, kinds(shared, size), -1)
        if not kind.any():
            return self._call(arguments)
        parts = [np.flatnonzero(kind == k) for k in np.unique(kind[given])]
        answers = [self._call([argument.take(rows) for argument in arguments]) for rows in parts]
        return _in_order(answers, parts, size, self.returns)

    def _call(self, arguments: Sequence[Argument]) -> pa.Array:
        values = {
            p.name: _option(argument) if p.kind == p.KEYWORD_ONLY else argument
            for p, argument in zip(self.parameters, arguments, strict=True)
        }
        return self.compute(**values).cast(self.returns)


def _read(parameter: Parameter, vector: pa.Array) -> Argument:
    return parameter.annotation.of(vector) if parameter.annotation in (Rows, RowLists) else vector


def _option(vector: pa.Array) -> Any:
    value = vector[0].as_py(maps_as_pydicts="strict")
    return float(value) if isinstance(value, Decimal) else value


def _default(value: str | float | None) -> str:
    return "NULL" if value is None else repr(value)


def _in_order(
    answers: list[pa.Array], parts: list[Ints], size: int, dtype: pa.DataType
) -> pa.Array:
    """The `answers` at the rows of their `parts`, and null in every other row."""
    places, rows = np.zeros(size, np.int64), np.concatenate([np.zeros(0, np.int64), *parts])
    places[rows] = 1 + np.arange(len(rows))
    return pa.concat_arrays([pa.nulls(1, dtype), *answers]).take(places)
