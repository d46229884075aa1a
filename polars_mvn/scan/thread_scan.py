"""The driver for this machine: pieces go to threads, which hand their batches to reducers."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from itertools import chain, islice

import numpy as np

from polars_mvn.runtime.engine import repeated
from polars_mvn.runtime.progress import Progress
from polars_mvn.runtime.threads import (
    affordable_threads,
    at_most,
    single_threaded_blas,
    thread_count,
)
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.batcher import Batcher
from polars_mvn.scan.plan import Plan
from polars_mvn.scan.reducer import Reducer, Scan, merged
from polars_mvn.sources.base import Piece, Source

# How often the waiting thread looks up, for Ctrl-C and the progress bar.
HEARTBEAT_SECONDS = 0.1
# A thread holds a batch as decoded, as converted and as sorted; and some pages of each column.
BATCH_COPIES, COLUMN_BYTES, MAX_DECODER_BYTES = 3, 2 << 20, 128 << 20


class ThreadScan(Scan):
    def __init__(self, source: Source, plan: Plan, progress: bool | None) -> None:
        self.source, self.plan, self.progress, self.missing = source, plan, progress, Counter()
        self.repeatable, self.expected_rows = source.repeatable, source.expected_rows

    def run[Outcome](self, make: Callable[[], Reducer[Outcome]]) -> Outcome:
        return self.reduce(make).finish()

    def reduce[Outcome](
        self, make: Callable[[], Reducer[Outcome]], batcher: Batcher | None = None
    ) -> Reducer[Outcome]:
        """A compact reducer that has seen every row."""
        spare, reducers = [first := make()], dict[int, Reducer[Outcome]]()
        batcher, choosing = batcher or Batcher(self.plan), threading.Lock()

        def consume(batch: Batch) -> None:
            owner = threading.get_ident() if first.threads == "separate" else 0
            with choosing:
                if owner not in reducers:
                    reducers[owner] = spare.pop() if spare else make()
            reducers[owner].add(batch)

        needed = thread_bytes(self.plan) + first.working_bytes(self.plan.width)
        with at_most(1 if first.threads == "ordered" else affordable_threads(needed)):
            _stream(self.plan.bind(self.source), batcher, consume, self.progress)
        batcher.require_drained()
        self.missing, parts = batcher.missing, [*spare, *reducers.values()]
        for part in parts:
            part.compact()
        return first if len(parts) == 1 else merged(make, parts)


def thread_bytes(plan: Plan) -> int:
    """The memory that each thread of a scan needs for its rows."""
    width, rows = plan.width, plan.request().rows
    return BATCH_COPIES * 8 * width * rows + min(COLUMN_BYTES * width, MAX_DECODER_BYTES)


def _stream(
    source: Source, batcher: Batcher, consume: Callable[[Batch], None], progress: bool | None
) -> None:
    """Pass every row to `consume`, from several threads. However it ends, nothing stays open."""
    stopping, threads = threading.Event(), thread_count()
    rows: dict[int, int] = {}

    def work(piece: Piece) -> None:
        chunks, me = piece(), threading.get_ident()
        try:
            for chunk in chunks:
                known = max(source.expected_rows or 0, sum(rows.copy().values()) + chunk.height)
                # An infinity is meant to turn its own group into NaN.
                with (
                    np.errstate(all="ignore"),
                    repeated(known / max(chunk.height, 1)),
                    at_most(threads),
                ):
                    deque(map(consume, batcher.batches(chunk)), 0)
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
