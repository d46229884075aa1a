"""Turning functions into kernels."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import register_jitable

from polars_mvn.runtime.source_digest import source_digest

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set, and the kernels run only when compiled.")

# Numba's cache notices a change only in the file of the kernel itself, and not in its helpers or
# constants. It files code under the function's name, so that name gets a digest of all the source.
CACHE_KEY = f"{source_digest()[:16]}_{numba.config.BOUNDSCHECK}"


def kernel(signature: str | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Compile without the GIL; the result is kept on disk if any cache folder is usable.

    `signature` lists types such as `int64`, `float64[2]` for a contiguous array of two axes, and
    `const:float64[2]` for one that may be read-only. Without it, only kernels call the function.
    """

    def compile_(function: Callable[..., Any]) -> Any:
        options = {"nogil": True, "error_model": "numpy"}
        if signature is None:
            return register_jitable(**options)(function)
        arguments = tuple(map(_type, signature.split()))
        function.__qualname__ += f"_{CACHE_KEY}"
        try:
            return numba.njit(arguments, cache=True, **options)(function)
        except Exception:
            # The cache is damaged, full or not writable. Each of those has its own exception.
            return numba.njit(arguments, **options)(function)

    return compile_


def _type(word: str) -> Any:
    name, _, axes = word.removeprefix("const:").partition("[")
    scalar = getattr(types, name)
    if not axes:
        return scalar
    return types.Array(scalar, int(axes[:-1]), "C", readonly=word.startswith("const:"))
