"""Holding BLAS to one thread while our own threads call it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS until the last of any overlapping callers leaves.

    The setting belongs to the process. A caller that arrived second would take the limit
    for the original value and restore that, so the callers share one limit.
    """
    from threadpoolctl import threadpool_limits

    global _holders
    with _lock:
        if _holders == 0:
            _limit.enter_context(threadpool_limits(1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()
