"""Identifying a file's contents without reading them, and telling when they are gone."""

import hashlib
import os
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import compress

from polars_mvn.errors import InputError
from polars_mvn.sources.base import reading
from polars_mvn.sources.files import Files
from polars_mvn.sources.stores import File, Local, Store, Version

# The fields of an id are its store, path, version and partition. No path holds this character.
SEPARATOR = "\0"
LOCAL = "local"
# A file system's clock ticks at least this often; or this often, if it keeps whole seconds.
TICK_NS, COARSE_TICK_NS = 20 * 10**6, 2 * 10**9
# On Windows, `st_ctime` is the time of creation, so only the contents show every rewrite.
HAS_CHANGE_TIME = sys.platform != "win32"


def with_etags(files: Files) -> Files:
    """Every remote file with its ETag. Its size and time, to the second, can survive a rewrite."""
    remote = {span.file.path: span.file for span in files.spans if span.file.store.remote}
    if not remote:
        return files
    found = next(iter(remote.values())).store.map(_with_etag, remote.values())
    versions = dict(zip(remote, found, strict=True))
    spans = [
        replace(span, file=replace(span.file, version=versions[span.file.path]), layout=None)
        if span.file.store.remote
        else span
        for span in files.spans
    ]
    return replace(files, spans=spans)


def file_ids(files: list[File]) -> list[str]:
    """Distinct texts, each of which changes if the rows that its file gives might have."""
    place, ids = cache(_place), []
    for file in files:
        size, modified, changed, inode, etag = file.version
        ids.append(
            f"{place(file.store)}\0{file.path}\0{size} {modified} {changed} {inode} "
            f"{etag.hex() if etag else ''}\0{file.partition or ''}"
        )
    if not HAS_CHANGE_TIME:
        ids = [text + _contents(file) for text, file in zip(ids, files, strict=True)]
    if len(set(ids)) < len(ids):
        # A path that is given twice counts twice.
        seen = Counter[str]()
        for i, text in enumerate(ids):
            ids[i] += SEPARATOR * seen[text]
            seen[text] += 1
    return ids


def await_tick(files: Iterable[File]) -> None:
    """Wait until a further write to any of `files` would give it another change time.

    A write in the same tick as the last one leaves the version as it was, so it must come before
    the file is read.
    """
    now, wait = time.time_ns(), 0
    for file in files:
        changed = file.version.ctime_ns
        tick = TICK_NS if changed % 10**9 else COARSE_TICK_NS
        wait = max(wait, min(changed + tick - now, tick))
    time.sleep(wait / 1e9)


def gone(ids: Collection[str], files: list[File]) -> set[str]:
    """Those of `ids` whose file was deleted or rewritten. Only the stores of `files` are asked."""
    stores: dict[str, Store] = {LOCAL + SEPARATOR: Local()}
    for store, path in {file.store: file.path for file in files if file.store.remote}.items():
        bucket = "/".join(path.split("/")[:3])
        stores[f"{_place(store)}{SEPARATOR}{bucket}/"] = store
    found = set[str]()
    for start, store in stores.items():
        own = [text for text in ids if text.startswith(start)]
        found.update(compress(own, store.map(partial(_is_gone, store), own)))
    return found


def _is_gone(store: Store, text: str) -> bool:
    _, path, version, *_ = text.split(SEPARATOR)
    *numbers, etag = version.split(" ")
    size, modified, changed, inode = map(int, numbers)
    try:
        return not store.is_at(
            path, Version(size, modified, changed, inode, bytes.fromhex(etag) or None)
        )
    except FileNotFoundError, NotADirectoryError:
        return True
    except OSError:
        # It may belong to another user of the cache.
        return False


def _with_etag(file: File) -> Version:
    if file.version.etag:
        return file.version
    with reading(file.path), file.open() as handle:
        etag = handle.metadata().get("ETag")
    if not etag:
        raise InputError(
            f"cache= could not tell if {file.path} were rewritten, because its store gives no "
            "ETag. Fit without cache=."
        )
    return file.version._replace(etag=etag)


def _place(store: Store) -> str:
    """Tells apart servers whose buckets have the same name. It holds no secret."""
    if not store.remote:
        return LOCAL
    settings = {k: v for k, v in os.environ.items() if k.startswith("AWS_")} | (store.options or {})
    endpoints = sorted((k.lower(), v) for k, v in settings.items() if "endpoint" in k.lower())
    return hashlib.sha256(ascii(endpoints).encode()).hexdigest()[:16]


def _contents(file: File) -> str:
    if file.store.remote:
        return ""
    with file, open(file.path, "rb") as opened:  # noqa: PTH123
        return hashlib.file_digest(opened, "sha256").hexdigest()
