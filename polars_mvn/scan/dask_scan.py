"""The driver for a Dask cluster. Workers run the ordinary scan, and only reducers travel."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import polars as pl
lazy import dask
lazy import distributed
lazy import pandas as pd

from polars_mvn.errors import InputError, InputTypeError, needing
from polars_mvn.runtime.progress import QUIET_SECONDS, watched
from polars_mvn.runtime.threads import single_threaded
from polars_mvn.scan.plan import Plan
from polars_mvn.scan.reducer import Reducer, Scan, merged
from polars_mvn.scan.thread_scan import ThreadScan
from polars_mvn.sources import scans
from polars_mvn.sources.base import Source
from polars_mvn.sources.files import Files
from polars_mvn.sources.opening import is_instance, open_source
from polars_mvn.sources.stores import StorageOptions

# A task should run for long enough to hide its scheduling, and be cheap to run again.
TASK_VALUES, TASK_BYTES = 1 << 26, 256 << 20
TASKS_PER_THREAD = 2
# How many partial states one task merges.
FAN_IN = 4


type Planner = Callable[[Source], Plan]
type Partial = tuple[Reducer[Any], Counter[str]]


class DaskScan(Scan):
    """`planner` must be picklable, since each task plans for its own part of `source`."""

    def __init__(
        self,
        source: Any,
        planner: Planner,
        progress: bool | None,
        client: Any,
        storage_options: StorageOptions | None = None,
    ) -> None:
        self.client, self.delayed = client_or_current(client), dask.delayed  # type: ignore[attr-defined]
        self.planner, self.progress, self.missing = planner, progress, Counter()
        if is_instance(source, "dask.dataframe", "DataFrame"):
            self.plan, frame = _projected(source, planner)
            self.parts = frame.to_delayed()
        else:
            threads = max(sum(self.client.nthreads().values()), 1)
            self.plan, parts = _parts(source, planner, threads, storage_options)
            self.parts = [self._opaque(part) for part in parts]
        if self.plan.inputs is None:
            raise InputError(
                "An expression looks across rows, as a mean or a rank does, and each worker sees "
                "only its own. Compute that column first."
            )

    def run[Outcome](self, make: Callable[[], Reducer[Outcome]]) -> Outcome:
        maker, planner = self._opaque(make), self._opaque(self.planner)
        tasks = [self.delayed(_reduce)(maker, planner, part) for part in self.parts]
        while len(tasks) > 1:
            bundles = batched(tasks, FAN_IN, strict=False)
            tasks = [self.delayed(_merge)(maker, list(bundle)) for bundle in bundles]
        total, self.missing = self.result(tasks[0])
        outcome: Outcome = total.finish()
        return outcome

    def result(self, task: Any) -> Any:
        """Wait for it, with a progress bar if one is due. Ctrl-C cancels it."""
        future, progress = self.client.compute(task), self.progress
        try:
            if progress is None and watched():
                with suppress(TimeoutError):
                    future.exception(QUIET_SECONDS)
                progress = not future.done()
            if progress:
                distributed.progress(future)  # type: ignore[no-untyped-call]
            return future.result()
        finally:
            future.cancel()

    def _opaque(self, value: object) -> Any:
        """A task that gives `value`, into which Dask does not look."""
        return self.delayed(partial(_same, value), name="mvn", pure=False)()


def client_or_current(client: Any) -> Any:
    with needing("distributed", "dask", "distributed"):
        default_client = distributed.default_client
    try:
        return client or default_client()  # type: ignore[no-untyped-call]
    except ValueError:
        raise InputError("There is no Dask client. Start one and pass it as client=.") from None


def _parts(
    source: Any, planner: Planner, threads: int, options: StorageOptions | None
) -> tuple[Plan, Sequence[object]]:
    """What each task reads. Planning one here reports bad arguments before any is sent."""
    items = list(source) if isinstance(source, list | tuple) else [source]
    if items and all(isinstance(item, pl.LazyFrame) for item in items):
        # Noted here, so that every pass holds each query to the same version of its files.
        parts = [partial(scans.FileQuery, item, scans.named_files(item)) for item in items]
        return planner(parts[0]()), parts
    if isinstance(files := open_source(source, options), scans.FileQuery) and files.parts:
        return planner(files), files.parts
    if not isinstance(files, Files):
        raise InputTypeError(
            "mvn.distributed takes paths, a list of LazyFrames or a Dask dataframe; got "
            f"{type(source).__name__!r}. For data on this machine, use mvn.fit."
        )
    plan, enough = planner(files), TASKS_PER_THREAD * threads
    rows = min(TASK_VALUES // plan.width, (files.expected_rows or 0) // enough)
    # Footers stay behind: a worker reads its own faster than it would receive it.
    return plan, [
        replace(files, spans=[replace(span, layout=None) for span in spans])
        for spans in files.packed(rows, enough, TASK_BYTES)
    ]


def _projected(frame: Any, planner: Planner) -> tuple[Plan, Any]:
    empty = open_source(
        pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in frame.dtypes.items()})
    )
    plan = planner(empty)
    needed = {*plan.request().names, *(plan.inputs or ())}
    # Only its values tell what a column of objects holds.
    keep = [
        k
        for k, dtype in frame.dtypes.items()
        if str(k) in needed or (plan.suspects is not None and dtype == "object")
    ]
    return plan, frame[keep]


def _same[T](value: T) -> T:
    return value


def _reduce(make: Callable[[], Reducer[Any]], planner: Planner, part: Any) -> Partial:
    source = part if isinstance(part, Files) else part() if callable(part) else open_source(part)
    if source.expected_rows == 0 and not isinstance(part, Files):
        return make(), Counter()
    scan = ThreadScan(source, planner(source), progress=False)
    with single_threaded():
        return scan.reduce(make), scan.missing


def _merge(make: Callable[[], Reducer[Any]], parts: list[Partial]) -> Partial:
    reducers, counts = zip(*parts, strict=True)
    with single_threaded():
        return merged(make, list(reducers)), sum(counts, Counter())
