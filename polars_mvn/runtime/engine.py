"""Choosing between NumPy and compiled code, from the size of the call at hand.

Numba is only an accelerator: if it cannot be loaded, NumPy gives the same answer.
"""

import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

from polars_mvn.errors import check_choice

# Loading the kernels takes about twenty times this, once. The threshold is that low because a
# process that makes one large call tends to make more.
WORTH_NANOSECONDS = 2.5e7

_repeats = ContextVar("repeats", default=1.0)
_loaded: dict[str, Future[None]] = {}


def use_compiled(nanoseconds: float, *modules: str) -> bool:
    """Whether to use these modules of `polars_mvn.compiled`, which would save so much time.

    `POLARS_MVN_ENGINE` overrides the estimate. If the answer is yes, they have been loaded.
    """
    engine = os.environ.get("POLARS_MVN_ENGINE") or "auto"
    check_choice("POLARS_MVN_ENGINE", engine, ("auto", "numpy", "compiled"))
    if engine == "compiled":
        for module in modules:
            _load(module).result()
        return True
    worthwhile = engine == "auto" and nanoseconds * _repeats.get() >= WORTH_NANOSECONDS
    return worthwhile and not any(_load(module).exception() for module in modules)


@contextmanager
def repeated(times: float) -> Iterator[None]:
    """Mark the work inside as one of so many like parts of a call."""
    token = _repeats.set(_repeats.get() * times)
    try:
        yield
    finally:
        _repeats.reset(token)


def _load(module: str) -> Future[None]:
    """Import it once, on a thread of its own: Ctrl-C would leave Numba half imported."""

    def run() -> None:
        try:
            import_module(f"polars_mvn.compiled.{module}")
        except Exception as error:
            logging.getLogger("polars_mvn").warning("Cannot load compiled code: %r", error)
            future.set_exception(error)
        else:
            future.set_result(None)

    future = Future[None]()
    if _loaded.setdefault(module, future) is future:
        (loader := threading.Thread(target=run, name="polars_mvn loader")).start()
        loader.join()
    return _loaded[module]
