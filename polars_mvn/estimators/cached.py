"""The plain fit, from the summaries in a cache and a scan of the files that have none."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np

from polars_mvn.cache import runners, versions
from polars_mvn.cache.folder import Entry, Folder, folder_path
from polars_mvn.cache.plans import plan_name, require_cacheable, with_list_lengths
from polars_mvn.cache.reading import Job, Summariser, counted_columns
from polars_mvn.cache.summary import Summary, merged
from polars_mvn.cache.text_check import check_text
from polars_mvn.errors import InputError, InputTypeError
from polars_mvn.estimators import plain
from polars_mvn.scan.moments_reducer import fill_noise
from polars_mvn.scan.numbers import epsilon
from polars_mvn.scan.plan import Plan, element_count
from polars_mvn.scan.thread_scan import ThreadScan
from polars_mvn.sources.base import Source
from polars_mvn.sources.files import Files
from polars_mvn.sources.opening import open_source
from polars_mvn.sources.paths import can_list
from polars_mvn.sources.stores import StorageOptions
from polars_mvn.state.row_number_columns import without_counters
from polars_mvn.state.saved_file import PathLike
from polars_mvn.state.state import State


def fit(
    source: Any,
    planner: Callable[[Source], Plan],
    cache: PathLike,
    progress: bool | None,
    storage_options: StorageOptions | None,
    client: Any = None,
    *,
    pooled_only: bool,
) -> State:
    """As `plain.fit`. With a Dask `client`, its workers read the files."""
    path, files = folder_path(cache), _open(source, storage_options)
    require_cacheable(plan := planner(files))
    plan, pooled_only = with_list_lengths(plan, files), pooled_only and bool(plan.keys)
    folder = Folder(path, plan_name(plan, files, pooled_only=pooled_only), pooled_only=pooled_only)
    ids = versions.file_ids(files.files)
    if (total := folder.total(folder.name(ids, "total"))) is None:
        run = runners.on_threads if client is None else partial(runners.on_cluster, client)
        total = _refresh(folder, plan, files, ids, run, progress)
    return without_counters(_finish(ThreadScan(files, plan, progress), total))


def _open(source: Any, options: StorageOptions | None) -> Files:
    paths = source if isinstance(source, list | tuple) else [source]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputTypeError(
            f"cache= needs paths, to tell which files changed; got {type(source).__name__!r}. "
            "Give the paths, and put any computation in columns= and group_by=."
        )
    if other := [path for path in paths if not can_list(os.fspath(path), options)]:
        raise InputError(
            f"cache= could not tell if the files at {other[0]} were rewritten. It takes local "
            "paths, and S3 URLs whose storage_options give only credentials, a region and an "
            "endpoint. Mount the store as a folder, or fit without cache=."
        )
    if not isinstance(files := open_source(source, options), Files):
        raise InputError(
            f"cache= cannot read the 128-bit integers in {paths[0]}. Store them as decimals, or "
            "fit without cache=."
        )
    return versions.with_etags(files)


def _refresh(
    folder: Folder,
    plan: Plan,
    files: Files,
    ids: list[str],
    run: runners.Runner,
    progress: bool | None,
) -> Summary:
    """The total of `files`, which leaves the folder up to date."""
    found, unread = folder.entries(), set(ids)
    own = sorted((e for e in found if e.plan == folder.plan), key=lambda e: -len(e.ids))
    totals = [entry for entry in own if entry.kind == "total"]
    nearest = max(totals, key=lambda entry: len(unread.intersection(entry.ids)), default=None)
    versions.await_tick(files.files)
    passed = check_text(plan, files, ids, nearest.header if nearest else None)

    def read() -> Iterator[Summary]:
        if not unread:
            return
        new = [text in unread for text in ids]
        job = Job(list(compress(ids, new)), list(compress(files.spans, new)))
        summariser = Summariser(
            replace(files, spans=[]),
            sum(file.size for file in files.files),
            job.size,
            replace(plan, suspects=plan.suspects and ()),
            plain.reducer(plan),
            folder.pooled_only,
        )
        with closing(runners.summarise(summariser, job, run, progress)) as results:
            for done, summaries in results:
                folder.write(done, "files", *summaries)
                yield summaries[0]

    with closing(read()) as fresh:  # type: ignore[type-var]
        total = merged(chain(_stored(folder, own, unread), fresh))
    folder.write(ids, "total", total, passed=passed)
    others = {text for entry in found for text in entry.ids}.difference(ids)
    folder.sweep(found, ids, versions.gone(others, files.files))
    return total


def _stored(folder: Folder, entries: list[Entry], unread: set[str]) -> Iterator[Summary]:
    """Totals that share no file, each of whose files is taken out of `unread`."""
    for entry in entries:
        if unread.issuperset(entry.ids):
            total = folder.total(entry.name)
        elif entry.kind == "files" and not unread.isdisjoint(entry.ids):
            by_file = folder.by_file(entry, unread.__contains__)
            total = by_file and by_file.over_files(pooled_only=folder.pooled_only)
        else:
            continue
        if total:
            unread.difference_update(entry.ids)
            yield total


def _finish(scan: ThreadScan, total: Summary) -> State:
    plan, state = scan.plan, plain.require_rows(total.state)
    scan.missing = Counter()
    for column, count in zip(counted_columns(plan), total.missing[0].tolist(), strict=True):
        scan.missing += {column.name: count}
    # A scan takes each column's coarsest dtype in any file for that of all its rows.
    planned = [epsilon(column.dtype) for column in plan.measured]
    coarsest = np.maximum(planned, total.epsilon[0, : len(planned)])
    widths = [element_count(column.dtype) or 0 for column in plan.measured]
    fill_noise(state.moments, np.repeat(coarsest, widths))
    return plain.finish(scan, state)
