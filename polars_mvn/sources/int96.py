"""Parquet's INT96 timestamps, which have both a longer range and a finer step than any dtype."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from polars_mvn.errors import ReadError

# The microseconds that nanoseconds can count.
MAX_MICROSECONDS = (2**63 - 1) // 1000 - 1


def int96_columns(metadata: Any, schema: pa.Schema, names: list[str]) -> list[str]:
    """Those of the columns `names` that hold INT96, at any depth."""
    if not (timed := [name for name in names if "timestamp" in str(schema.field(name).type)]):
        return []
    paths = [f"{leaf.path}." for leaf in metadata.schema if leaf.physical_type == "INT96"]
    return [name for name in timed if any(path.startswith(f"{name}.") for path in paths)]


def exact(coarse: pa.Array, fine: pa.Array, what: str) -> pa.Array:
    """Of one column read in microseconds and in nanoseconds, a reading that changes no value."""
    # Nanoseconds that overflow wrap around, and so does this product.
    pairs = zip(_counts(coarse), _counts(fine), strict=True)
    if all(np.array_equal(1000 * micro, nano) for micro, nano in pairs):
        return coarse
    if fits_nanoseconds(coarse):
        return fine
    raise mixed(what)


def fits_nanoseconds(coarse: pa.Array) -> bool:
    return all(np.abs(micro).max(initial=0) <= MAX_MICROSECONDS for micro in _counts(coarse))


def mixed(what: str) -> ReadError:
    return ReadError(
        f"Cannot read {what}: it has both nanoseconds and dates outside the years 1678 to 2261, "
        "and no dtype holds both. To drop the nanoseconds, fit a PyArrow dataset whose format has "
        'coerce_int96_timestamp_unit="us".'
    )


def _counts(column: pa.Array) -> Iterator[np.ndarray[Any, Any]]:
    if pa.types.is_timestamp(column.type):
        yield column.view(pa.int64()).drop_null().to_numpy()
    elif pa.types.is_struct(column.type):
        for child in column.flatten():
            yield from _counts(child)
    elif column.type.num_fields:
        yield from _counts(column.values)
