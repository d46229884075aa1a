"""Names and key values as DuckDB SQL that means exactly them."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from polars_mvn.errors import InputError, InputTypeError, listing
from polars_mvn.state.key_dtypes import TEXT
from polars_mvn.state.key_values import PER_SECOND, python_values


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def require_distinct_identifiers(names: Iterable[str]) -> None:
    """DuckDB ignores the case of ASCII letters in a name, even between quotes."""
    seen: dict[bytes, str] = {}
    for name in names:
        if (other := seen.setdefault(name.encode().lower(), name)) != name:
            raise InputError(
                f"SQL cannot tell the columns {listing([other, name])} apart, since it ignores "
                "case. Rename one and fit again, or score in Polars."
            )


def literals(key: pl.Series, name: str) -> list[str]:
    """Each value of the key `name`."""
    key, dtype = key.alias(""), key.dtype
    if isinstance(dtype, pl.Struct):
        require_distinct_identifiers(key.struct.fields)
        fields = [
            [f"{identifier(field.name)} := {value}" for value in literals(field, name)]
            for field in key.struct.unnest()
        ]
        found = [f"struct_pack({', '.join(row)})" for row in zip(*fields, strict=True)]
    elif dtype in (pl.List, pl.Array):
        found = ["" if row is None else f"[{', '.join(literals(row, name))}]" for row in key]
    elif dtype.is_temporal():
        pairs = zip(key.to_physical(), python_values(key), strict=True)
        found = ["" if tick is None else _time(tick, str(v), dtype, name) for tick, v in pairs]
    elif dtype.is_numeric() or dtype in (*TEXT, pl.Binary, pl.Boolean, pl.Null):
        found = ["" if value is None else _plain(value, dtype) for value in key]
    else:
        raise _unwritable(name, f"is {dtype}")
    return ["NULL" if null else sql for null, sql in zip(key.is_null(), found, strict=True)]


def _plain(value: Any, dtype: pl.DataType) -> str:
    if isinstance(value, str):
        # A NUL character would end the query.
        parts = ["'" + part.replace("'", "''") + "'" for part in value.split("\0")]
        return parts[0] if len(parts) == 1 else f"({' || chr(0) || '.join(parts)})"
    if isinstance(value, bytes):
        return f"from_hex('{value.hex()}')"
    if isinstance(value, float):
        return f"'{value!r}'::{'DOUBLE' if dtype == pl.Float64 else 'FLOAT'}"
    if isinstance(dtype, pl.Decimal):
        return f"'{value:f}'::DECIMAL({dtype.precision}, {dtype.scale})"
    # DuckDB would read the longest integers as floats. Quoted, they take the column's type.
    return f"'{value}'" if abs(int(value)) >= 2**127 else str(value)


def _time(tick: int, text: str, dtype: pl.DataType, name: str) -> str:
    """`tick` is the stored integer, and `text` how the key prints."""
    if dtype == pl.Time:
        return f"'{text}'::TIME_NS"
    if dtype == pl.Date:
        return f"'{text}'::DATE" if "infinity" in text else f"(DATE '1970-01-01' + {tick})"
    assert isinstance(dtype, pl.Datetime | pl.Duration)
    micros, rest = divmod(tick * 10**6, PER_SECOND[dtype.time_unit])
    if isinstance(dtype, pl.Duration):
        if rest:
            raise _unwritable(name, "has durations finer than a microsecond")
        return f"to_microseconds({micros})"
    kind = "TIMESTAMPTZ" if dtype.time_zone else "TIMESTAMP"
    if "infinity" in text:
        return f"'{text}'::{kind}"
    return f"'{text}'::{kind}_NS" if rest else f"make_{kind.lower()}({micros})"


def _unwritable(name: str, why: str) -> InputTypeError:
    return InputTypeError(
        f"The key {name!r} {why}, which SQL cannot match. Fit by a cast of it, pick a group with "
        "to=, or score in Polars."
    )
