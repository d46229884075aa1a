"""Fitting on a Dask cluster. Workers run the ordinary scan, and only summaries travel."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from polars_mvn.errors import InputError, InputTypeError, needing
from polars_mvn.estimators.plain import Scanned, checked, merge_scanned, scan
from polars_mvn.model.fit import Fit
from polars_mvn.runtime.progress import QUIET_SECONDS, watched
from polars_mvn.runtime.threads import single_threaded
from polars_mvn.scan.batcher import Batcher
from polars_mvn.scan.plan import Missing, Plan
from polars_mvn.sources.base import Source
from polars_mvn.sources.files import Files
from polars_mvn.sources.opening import is_instance, open_source
from polars_mvn.state.selection import Selection

__all__ = ["fit"]

# A task should run for long enough to hide its scheduling, and be cheap to run again.
TASK_VALUES, TASK_BYTES = 1 << 26, 256 << 20
TASKS_PER_THREAD = 2
# How many partial states one task merges.
FAN_IN = 4


def fit(
    source: Any,
    columns: Selection | None = None,
    *,
    group_by: Selection | None = None,
    missing: Missing = "drop",
    fweights: str | pl.Expr | None = None,
    pooled_only: bool = False,
    progress: bool | None = None,
    client: Any = None,
) -> Fit:
    """`mvn.fit`, on the workers of a Dask `client`; by default the current one.

    `source` is Parquet or Arrow paths that every worker can read, a list of LazyFrames, or a
    Dask dataframe. Expressions must work row by row, since no worker sees all rows.
    """
    with needing("distributed", "dask", "distributed"):
        import distributed
        from dask import delayed  # type: ignore[attr-defined]
    try:
        client = client or distributed.default_client()  # type: ignore[no-untyped-call]
    except ValueError:
        raise InputError("There is no Dask client. Start one and pass it as client=.") from None
    planned = partial(_plan, columns=columns, group_by=group_by, fweights=fweights, missing=missing)
    work = partial(_scan, planned, pooled_only)
    if is_instance(source, "dask.dataframe", "DataFrame"):
        tasks = [delayed(work)(part) for part in _projected(source, planned).to_delayed()]
    else:
        parts = _parts(source, planned, max(sum(client.nthreads().values()), 1))
        tasks = [delayed(partial(work, part), name="mvn-scan", pure=False)() for part in parts]
    while len(tasks) > 1:
        tasks = [delayed(_merge)(tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
    future = client.compute(tasks[0])
    try:
        if progress is None and watched():
            with suppress(TimeoutError):
                future.exception(QUIET_SECONDS)
            progress = not future.done()
        if progress:
            distributed.progress(future)  # type: ignore[no-untyped-call]
        return Fit(checked(future.result()))
    finally:
        future.cancel()


def _plan(source: Source, **options: Any) -> Plan:
    plan = Plan.of(source, **options)
    if plan.inputs is None:
        raise InputError(
            "An expression looks across rows, as a mean or a rank does, and each worker sees only "
            "its own. Compute that column first."
        )
    return plan


def _parts(source: Any, planned: Callable[[Source], Plan], threads: int) -> Sequence[object]:
    """What each task reads. Planning one here reports bad arguments before any is sent."""
    items = list(source) if isinstance(source, list | tuple) else [source]
    if items and all(
        isinstance(item, pl.LazyFrame) or (isinstance(item, str) and "://" in item)
        for item in items
    ):
        planned(open_source(items[0]))
        return items
    if not isinstance(files := open_source(source), Files):
        raise InputTypeError(
            "distributed.fit takes paths, a list of LazyFrames or a Dask dataframe; got "
            f"{type(source).__name__!r}. For data on this machine, use mvn.fit."
        )
    enough = TASKS_PER_THREAD * threads
    rows = min(TASK_VALUES // planned(files).width, (files.expected_rows or 0) // enough)
    # Footers stay behind: a worker reads its own faster than it would receive it.
    return [
        replace(files, spans=[replace(span, layout=None) for span in spans])
        for spans in files.packed(rows, enough, TASK_BYTES)
    ]


def _projected(frame: Any, planned: Callable[[Source], Plan]) -> Any:
    import pandas as pd

    empty = open_source(
        pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in frame.dtypes.items()})
    )
    plan = planned(empty)
    needed = {*plan.request().names, *(plan.inputs or ())}
    # Only its values tell what a column of objects holds.
    keep = [
        k
        for k, dtype in frame.dtypes.items()
        if str(k) in needed or (plan.suspects is not None and dtype == "object")
    ]
    return frame[keep]


def _scan(planned: Callable[[Source], Plan], pooled_only: bool, part: Any) -> Scanned:
    source = part if isinstance(part, Files) else open_source(part)
    if source.expected_rows == 0 and not isinstance(part, Files):
        return merge_scanned([])
    with single_threaded():
        return scan(source, Batcher(planned(source)), pooled_only=pooled_only, progress=False)


def _merge(parts: list[Scanned]) -> Scanned:
    with single_threaded():
        return merge_scanned(parts)
