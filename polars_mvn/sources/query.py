"""Running a Polars query in batches, so that it gives all of its rows or raises."""

import threading
from collections.abc import Generator
from contextlib import suppress
from queue import Empty, SimpleQueue

import polars as pl

# How often the waiting thread looks up, for Ctrl-C.
HEARTBEAT_SECONDS = 0.1
# A query can be stopped only as it gives a batch. One that takes longer, as in the middle of a
# sort, is left to stop by itself.
STOPPING_SECONDS = 2.0


def batches(query: pl.LazyFrame) -> Generator[pl.DataFrame]:
    """The query's rows in order. Closing the generator stops the query.

    `collect_batches` would do, but it ends as if all were well when the query panics.
    """
    results: SimpleQueue[pl.DataFrame | BaseException | None] = SimpleQueue()
    room, stopping = threading.Semaphore(), threading.Event()

    def hand_over(frame: pl.DataFrame) -> bool:
        if not stopping.is_set():
            room.acquire()
            results.put(frame)
        return stopping.is_set()

    def run() -> None:
        try:
            # Out of order it would be faster, but `unique` would keep other rows.
            query.sink_batches(hand_over, maintain_order=True, engine="streaming")
        except BaseException as error:
            results.put(error)
        else:
            results.put(None)

    thread = threading.Thread(target=run, name="polars_mvn query", daemon=True)
    try:
        thread.start()
        while isinstance(result := _next(results), pl.DataFrame):
            room.release()
            yield result
        if result is not None:
            raise result
    finally:
        stopping.set()
        room.release()
        if thread.is_alive():
            thread.join(STOPPING_SECONDS)


def _next[Item](results: SimpleQueue[Item]) -> Item:
    while True:
        with suppress(Empty):
            return results.get(timeout=HEARTBEAT_SECONDS)
