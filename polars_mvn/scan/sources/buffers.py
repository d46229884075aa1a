"""Viewing an Arrow array's buffers in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from polars_mvn.core.arrays import Array, Bools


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
