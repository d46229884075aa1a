"""Finding the files that paths, folders, globs and URLs stand for."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch, fnmatchcase
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from polars_mvn.errors import MissingFileError
from polars_mvn.sources import s3
from polars_mvn.sources.base import reading
from polars_mvn.sources.partitions import partition_of, shared_depth
from polars_mvn.sources.stores import Entry, File, Local, StorageOptions, Store, Version
from polars_mvn.sources.table_formats import refuse_tables
from polars_mvn.state.saved_file import expand_home

ARROW_SUFFIXES = (".arrow", ".arrows", ".feather", ".ipc")
TSV_SUFFIXES = (".tsv", ".tsv.gz", ".tsv.zst")
CSV_SUFFIXES = (".csv", ".csv.gz", ".csv.zst", ".txt", *TSV_SUFFIXES)
URL = re.compile(r"([a-z][a-z0-9+.-]+)://(.*)", re.IGNORECASE | re.DOTALL)
WILDCARD = re.compile(r"[*?[]")
# The parts of a glob that are left to match. With none left, everything matches.
type Pattern = tuple[str, ...]
# A path, its real path, and its version if known.
type Place = tuple[str, str, Version | None]


class Match(NamedTuple):
    """A file as it was found, and its `real` path, which has no symbolic link."""

    path: str
    real: str
    version: Version


class Found(NamedTuple):
    """What one path stands for. Partitions start below the folder `root`."""

    store: Store
    root: str
    matches: list[Match]


def scheme_of(path: str) -> str:
    """Such as "s3"; "file" for a local path."""
    return url[1].lower() if (url := URL.match(path)) else "file"


def is_csv(path: str) -> bool:
    return path.lower().endswith(CSV_SUFFIXES)


def can_list(path: str, options: StorageOptions | None) -> bool:
    return (scheme := scheme_of(path)) == "file" or (
        scheme in s3.SCHEMES and s3.is_supported(options)
    )


def find_files(paths: Sequence[str], options: StorageOptions | None = None) -> list[File]:
    """The files in order. One that is reached in several ways is listed once, but a path that is
    given again is listed again.
    """
    buckets = defaultdict(list)
    for path in dict.fromkeys(paths):
        buckets[_bucket(path)].append(path)
    found: dict[str, Found] = {}
    for bucket, given in buckets.items():
        found |= Listing(s3.connect(*bucket, options) if bucket else Local()).expand(given)
    depth = shared_depth(each.root for each in found.values())
    partition = cache(lambda folder: partition_of(folder, depth))
    files = {
        path: [File(m.path, m.version, partition(parent(m.path)), store) for m in matches]
        for path, (store, _, matches) in found.items()
    }
    real = [match.real for each in found.values() for match in each.matches]
    extra = _duplicates(list(chain.from_iterable(files.values())), real)
    return [file for path in paths for file in files[path] if id(file) not in extra]


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def absolute(path: str | os.PathLike[str]) -> str:
    """A local path as stores write it."""
    return Path(path).absolute().as_posix().rstrip("/")


class Listing:
    """Walks one store's folders. Unlike `glob`, it never passes over one that it cannot read."""

    def __init__(self, store: Store) -> None:
        self.store, self.resolve = store, cache(store.resolve)
        # By the folder's real path.
        self.listed: dict[str, dict[str, Entry]] = {}

    def expand(self, paths: list[str]) -> dict[str, Found]:
        found = self.store.map(self._expand, paths)
        folders = dict.fromkeys(parent(match.real) for each in found for match in each.matches)
        refuse_tables(self.store, folders, self.listed)
        return dict(zip(paths, found, strict=True))

    def _expand(self, given: str) -> Found:
        with reading(given, ValueError):
            root, pattern, entry = self._split(given)
            if entry and entry.is_folder:
                places = list(self._walk(root, [self.resolve(root)], {pattern}))
            elif entry and not pattern:
                path, root = root, parent(root)
                real = self.resolve(path) if entry.is_link else f"{self.resolve(root)}/{entry.name}"
                places = [(path, real, entry.version)]
            else:
                places = []
            matches = self.store.map(self._match, places)
        if not matches:
            raise MissingFileError(f"No file matches {given!r}.")
        return Found(self.store, root, matches)

    def _match(self, place: Place) -> Match:
        path, real, version = place
        return Match(path, real, version or self.store.version(path))

    def _split(self, given: str) -> tuple[str, Pattern, Entry | None]:
        """The path before any wildcard, the parts after it, and what is at that path."""
        root = given.rstrip("/") if self.store.remote else absolute(_local(given))
        pattern: Pattern = ()
        # A name that exists is that file or folder, whatever characters it has.
        while given and not (entry := self.store.find(root or "/")) and WILDCARD.search(root):
            root, _, name = root.rpartition("/")
            pattern = (name, *pattern)
        return root, pattern, entry if given else None

    def _walk(self, folder: str, trail: list[str], patterns: set[Pattern]) -> Iterator[Place]:
        """`trail` has the real paths of the folders that led here, this one last."""
        patterns = {rest for pattern in patterns for rest in _skipping_stars(pattern)}
        steps = []
        for name, entry in self._entries(trail[-1]).items():
            rests = {r for pattern in patterns if (r := self._step(pattern, name)) is not None}
            if rests if entry.is_folder else () in rests:
                path = f"{folder}/{name}"
                real = self.resolve(path) if entry.is_link else f"{trail[-1]}/{name}"
                steps.append((entry, path, real, rests))
        if self.store.remote:
            self.store.map(self._entries, [real for entry, _, real, _ in steps if entry.is_folder])
        for entry, path, real, rests in steps:
            if not entry.is_folder:
                yield path, real, entry.version
            elif real not in trail:
                yield from self._walk(path, [*trail, real], rests)

    def _entries(self, folder: str) -> dict[str, Entry]:
        if folder not in self.listed:
            self.listed[folder] = {e.name: e for e in sorted(self.store.entries(folder))}
        return self.listed[folder]

    def _step(self, pattern: Pattern, name: str) -> Pattern | None:
        """What is left of `pattern` once `name` has matched its start, or None."""
        if not pattern or pattern[0] == "**":
            return None if _is_bookkeeping(name) else pattern
        if _is_bookkeeping(name) and pattern[0][0] != name[0]:
            return None
        matches = (fnmatchcase if self.store.remote else fnmatch)(name, pattern[0])
        return pattern[1:] if matches else None


def _skipping_stars(pattern: Pattern) -> Iterator[Pattern]:
    """`**` may stand for no folder at all."""
    yield pattern
    if pattern[:1] == ("**",):
        yield from _skipping_stars(pattern[1:])


def _is_bookkeeping(name: str) -> bool:
    """Such as the `_SUCCESS`, `_temporary` and `.crc` that writers leave beside data."""
    if name.startswith("_"):
        return not ("=" in name or name.lower().endswith((".parquet", ".csv", *ARROW_SUFFIXES)))
    return name.startswith(".") or name.endswith("_$folder$")


def _duplicates(files: list[File], real: list[str]) -> set[int]:
    """The ids of files that repeat another. Links from different partitions are different rows."""
    if len(set(real)) == len(real):
        return set()
    copies = defaultdict(list)
    for file, path in zip(files, real, strict=True):
        copies[path].append(file)
    extra = set()
    for same in copies.values():
        kept: list[File] = []
        for file in sorted(same, key=lambda file: -len(file.partition)):
            if any(file.partition.items() <= other.partition.items() for other in kept):
                extra.add(id(file))
            else:
                kept.append(file)
    return extra


def _bucket(path: str) -> tuple[str, str] | None:
    if scheme_of(path) == "file":
        return None
    scheme, _, rest = path.partition("://")
    return scheme, rest.partition("/")[0]


def _local(path: str) -> Path:
    if not (url := URL.match(path)):
        return expand_home(path)
    # Polars takes a file URL as it is written, and others write it with escapes.
    written = Path(url[2])
    return (
        written if written.exists() else Path.from_uri(path.replace("?", "%3F").replace("#", "%23"))
    )
