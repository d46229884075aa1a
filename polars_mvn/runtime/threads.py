"""How many threads to use, and holding BLAS to one while ours call it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import polars as pl
lazy from threadpoolctl import ThreadpoolController

_alone = ContextVar("alone", default=False)
_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


def thread_count() -> int:
    """As many as Polars uses, so that `POLARS_MAX_THREADS` governs both."""
    return 1 if _alone.get() else pl.thread_pool_size()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep the work inside on the calling thread, for a scheduler that has its own threads."""
    token = _alone.set(True)
    try:
        with single_threaded_blas():
            yield
    finally:
        _alone.reset(token)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS until the last of any overlapping callers leaves.

    The setting belongs to the process. A caller that arrived second would take the limit
    for the original value and restore that, so the callers share one limit.
    """
    global _holders
    with _lock:
        if _holders == 0:
            _limit.enter_context(_libraries("scipy.linalg" in sys.modules).limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()


@cache
def _libraries(with_scipy: bool) -> Any:
    """Finding them takes milliseconds, so we look again only once SciPy has brought its own."""
    return ThreadpoolController().select(user_api="blas")
