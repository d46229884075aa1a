"""Reading the arrays of numbers that users give as arguments."""

from typing import Any

import numpy as np

from polars_mvn.arrays import Floats
from polars_mvn.errors import InputError, InputTypeError


def finite_array(values: Any, option: str) -> Floats:
    try:
        array = np.array(values, dtype=float)
    except TypeError, ValueError:
        raise InputTypeError(f"{option} must be an array of numbers; got {values!r}.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{option} must be finite; got {values!r}.")
    return array
