"""The one streaming loop: pieces go to threads, which hand their batches to a consumer."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from itertools import chain, islice

import numpy as np

from polars_mvn.runtime.progress import Progress
from polars_mvn.runtime.threads import single_threaded_blas, thread_count
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.batcher import Batcher
from polars_mvn.sources.base import Piece, Source

# How often the waiting thread looks up, for Ctrl-C and the progress bar.
HEARTBEAT_SECONDS = 0.1


def stream(
    source: Source,
    batcher: Batcher,
    consume: Callable[[Batch], object],
    *,
    progress: bool | None,
) -> None:
    """Pass every row to `consume`, from several threads. However it ends, nothing stays open."""
    source = batcher.plan.bind(source)
    stopping, threads = threading.Event(), thread_count()
    rows: dict[int, int] = {}

    def work(piece: Piece) -> None:
        chunks, me = piece(), threading.get_ident()
        try:
            for chunk in chunks:
                # An infinity is meant to turn its own group into NaN.
                with np.errstate(all="ignore"):
                    deque((consume(batch) for batch in batcher.batches(chunk)), 0)
                rows[me] = rows.get(me, 0) + chunk.height
                # The next chunk can then take its memory.
                del chunk
                if stopping.is_set():
                    return
        finally:
            if isinstance(chunks, Generator):
                chunks.close()

    def settle(running: set[Future[None]], most: int) -> set[Future[None]]:
        while True:
            done, running = wait(
                running, HEARTBEAT_SECONDS * (len(running) > most), FIRST_COMPLETED
            )
            for future in done:
                future.result()
            bar.update(sum(rows.copy().values()))
            if len(running) <= most:
                return running

    with ExitStack() as stack:
        bar = stack.enter_context(closing(Progress(source.count_rows, progress)))
        pieces = stack.enter_context(closing(source.pieces(batcher.request)))
        first = list(islice(pieces, 2))
        if len(first) < 2 or threads == 1:
            for piece in chain(first, pieces):
                work(piece)
                bar.update(sum(rows.values()))
            return
        stack.enter_context(single_threaded_blas())
        pool = ThreadPoolExecutor(threads, "polars_mvn")
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(stopping.set)
        running = {pool.submit(work, first.pop(0)) for _ in range(2)}
        for piece in pieces:
            running = settle(running, threads) | {pool.submit(work, piece)}
        settle(running, 0)
