"""Viewing an Arrow array's buffers in NumPy."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from polars_mvn.arrays import Array, Bools

# The dtypes that kernels read as they are.
NATIVE: dict[Any, type[np.generic]] = {
    pl.Float64: np.float64,
    pl.Float32: np.float32,
    pl.Int64: np.int64,
    pl.Int32: np.int32,
}


def stored_values(array: Any, dtype: DTypeLike) -> tuple[Array, Bools | None]:
    """The values of a flat array, whatever lies under its nulls, and the nulls.

    The libraries' own conversions would copy them, many times more slowly, to put NaN among them.
    """
    (validity, data, *_), start, rows = array.buffers(), array.offset, len(array)
    values = np.frombuffer(data, dtype, start + rows)[start:]
    if not array.null_count:
        return values, None
    octets = np.frombuffer(validity, np.uint8, -(-(start + rows) // 8))[start // 8 :]
    return values, np.unpackbits(~octets, bitorder="little")[start % 8 :][:rows].view(bool)
