"""Turning functions into kernels."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import register_jitable


def kernel(signature: str | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Compile without the GIL; the result is kept on disk if any cache folder is writable.

    `signature` lists types such as `int64`, `float64[2]` for a contiguous array of two axes, and
    `const:float64[2]` for one that may be read-only. Without it, only kernels call the function.
    """

    def compile_(function: Callable[..., Any]) -> Any:
        options = {"nogil": True, "error_model": "numpy"}
        if signature is None:
            return register_jitable(**options)(function)
        arguments = tuple(map(_type, signature.split()))
        try:
            return numba.njit(arguments, cache=True, **options)(function)
        except RuntimeError:
            return numba.njit(arguments, **options)(function)

    return compile_


def _type(word: str) -> Any:
    name, _, axes = word.removeprefix("const:").partition("[")
    scalar = getattr(types, name)
    if not axes:
        return scalar
    return types.Array(scalar, int(axes[:-1]), "C", readonly=word.startswith("const:"))
