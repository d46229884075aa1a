"""Dividing files into jobs, and running those on threads or on a Dask cluster."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

lazy import distributed

from polars_mvn.cache.reading import Job, Result, Summariser
from polars_mvn.cache.summary import Summary, merged
from polars_mvn.core.moments import values_per_group
from polars_mvn.runtime.progress import Progress
from polars_mvn.runtime.threads import affordable_threads, single_threaded
from polars_mvn.scan.dask_scan import TASK_BYTES, TASK_VALUES, TASKS_PER_THREAD
from polars_mvn.scan.moments_reducer import MomentsReducer
from polars_mvn.scan.thread_scan import HEARTBEAT_SECONDS, thread_bytes

# From this size on, a scan of its own costs a file less than a further key would.
LARGE_FILE = 16 << 20
# One thread would take too long over a larger file to stop at Ctrl-C.
GIANT_FILE = 256 << 20
# A job's limits. A kill loses the jobs under way, and a change rewrites one job's entry.
JOB_BYTES, JOB_FILES, JOB_VALUES = 64 << 20, 1024, 1 << 21
# Under `pooled_only`, files share a scan only if their groups' own scatter matrices are this few.
POOLED_VALUES = 1 << 14

type Results = Generator[Result]
# Given jobs, and about how many values the summary of one has.
type Runner = Callable[[Summariser, list[Job], int], Results]


def summarise(summariser: Summariser, unread: Job, run: Runner, progress: bool | None) -> Results:
    """The results for all `unread` files, as they are ready."""
    files = [Job([text], [span]) for text, span in zip(*unread, strict=True)]
    # One file goes ahead, to show how large a summary is.
    first = max(files, key=lambda job: job.size if job.size < LARGE_FILE else -job.size)
    files = [job for job in files if job is not first]
    expected = summariser.rows(unread.size)
    with closing(Progress(lambda: expected, progress)) as bar:
        (result,) = run(summariser, [first], 0)
        yield result
        rows, state = result[1][0].rows, result[1][0].state
        values = len(state) * values_per_group(state.moments.p, pooled_only=False) if state else 1
        alone = summariser.pooled_only and values > POOLED_VALUES
        most = 1 if alone else max(min(JOB_VALUES // values, JOB_FILES), 1)
        held = state.moments.size * most if state else 0
        bar.update(rows)
        with closing(run(summariser, list(_packed(files, most)), held)) as results:
            for result in results:
                yield result
                bar.update(rows := rows + result[1][0].rows)


def on_threads(summariser: Summariser, jobs: list[Job], values: int) -> Results:
    """A thread to a job, so that none waits for another; but all threads for those left over."""
    threads = affordable_threads(thread_bytes(summariser.plan) + 8 * MomentsReducer.copies * values)
    small = [job for job in jobs if job.size < GIANT_FILE]
    even = len(small) - len(small) % threads if threads > 1 else 0
    waiting, running = iter(small[:even]), set[Future[list[Result]]]()
    with ExitStack() as stack:
        pool = ThreadPoolExecutor(threads, "polars_mvn")
        stack.callback(pool.shutdown, cancel_futures=True)
        while running := running | {
            pool.submit(_on_one_thread, partial(summariser, job))
            for job in islice(waiting, threads + 1 - len(running))
        }:
            done, running = wait(running, HEARTBEAT_SECONDS, FIRST_COMPLETED)
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield from future.result()
    for job in (*small[even:], *(job for job in jobs if job.size >= GIANT_FILE)):
        yield from summariser(job)


def on_cluster(client: Any, summariser: Summariser, jobs: list[Job], values: int) -> Results:
    """Only summaries travel, so the workers need not see the cache."""
    enough = TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1)
    submit = partial(client.submit, _on_one_thread, pure=False)
    futures = {}
    try:
        for job in jobs:
            parts = _parts(summariser, job, enough // len(jobs))
            if len(parts) > 1:
                shares = [submit(partial(summariser.together, part)) for part in parts]
                futures[submit(partial(_joined, job.ids), shares)] = job
            else:
                futures[submit(partial(summariser, Job(job.ids, parts[0])))] = job
        for future in distributed.as_completed(list(futures)):  # type: ignore[no-untyped-call]
            results = future.result()
            future.release()
            # A worker on another machine can check only a file's size and modification time.
            for span in futures.pop(future).spans:
                span.file.verify()
            yield from results
    finally:
        client.cancel(list(futures))


def _packed(files: list[Job], most: int) -> Iterator[Job]:
    job, held = Job([], []), 0
    for file in files:
        if (size := file.size) >= LARGE_FILE:
            yield file
            continue
        job.ids.extend(file.ids)
        job.spans.extend(file.spans)
        if (held := held + size) >= JOB_BYTES or len(job.ids) >= most:
            yield job
            job, held = Job([], []), 0
    if job.ids:
        yield job


def _parts(summariser: Summariser, job: Job, enough: int) -> list[list[Any]]:
    """The spans of each task, of which a large file has several. Footers stay behind."""
    parts = [job.spans]
    if len(job.spans) == 1 and job.size >= LARGE_FILE:
        enough = max(enough, 1)
        rows = min(TASK_VALUES // summariser.plan.width, summariser.rows(job.size) // enough)
        parts = list(summariser.source(job.spans).packed(rows, enough, TASK_BYTES)) or parts
    return [[replace(span, layout=None) for span in spans] for spans in parts]


def _on_one_thread[Outcome](work: Callable[..., Outcome], *arguments: object) -> Outcome:
    with single_threaded():
        return work(*arguments)


def _joined(ids: list[str], shares: list[Summary]) -> list[Result]:
    return [(ids, [merged(shares)])]
