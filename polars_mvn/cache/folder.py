"""The entries in a cache folder. Any of them may vanish or be damaged at any time.

An entry is named after its plan and files, is written whole under a draft's name, and never
changes. So processes share a folder without a lock, and a kill loses only the draft.
"""

import hashlib
import logging
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from polars_mvn.cache.entries import Reader, write_entry
from polars_mvn.cache.summary import Summary
from polars_mvn.errors import FormatError, InputError, InputTypeError
from polars_mvn.sources.paths import URL
from polars_mvn.state.saved_file import PathLike, expand_home

type Kind = Literal["total", "files"]
# Listing passes over names that start with "_", so the folder may lie inside the data.
ENTRY = re.compile(r"_mvn-(?P<plan>[0-9a-f]{32})-[0-9a-f]{32}\.(?P<kind>total|files)")
DRAFT = re.compile(r"_mvn-[0-9a-f]{32}\.draft")
# In seconds. An older draft was left by a kill, and a plan unused for longer has been given up.
DRAFT_AGE, PLAN_AGE = 3600, 90 * 86400
# How many sets of paths keep a total under one plan.
MAX_TOTALS = 8


@dataclass(frozen=True)
class Entry:
    """The total of some files. One of kind "files" also has each file's summary, if several."""

    name: str
    plan: str
    kind: str
    modified: float
    header: dict[str, Any]

    @property
    def ids(self) -> list[str]:
        ids: list[str] = self.header["ids"]
        return ids


class Folder:
    """One plan's view of the folder. A failure to write is logged once, and the fit goes on."""

    def __init__(self, path: Path, plan: str, *, pooled_only: bool) -> None:
        self.path, self.plan, self.pooled_only = path, plan, pooled_only
        self._warned = False

    def name(self, ids: list[str], kind: Kind) -> str:
        digest = hashlib.sha256("\0\n".join(ids).encode(errors="surrogatepass"))
        return f"_mvn-{self.plan}-{digest.hexdigest()[:32]}.{kind}"

    def entries(self) -> list[Entry]:
        """Those of every plan."""
        found = []
        for name, modified in self._listed(ENTRY):
            with suppress(OSError, FormatError), self._reading(name[0]) as reader:
                found.append(Entry(name[0], name["plan"], name["kind"], modified, reader.header))
        return found

    def total(self, name: str) -> Summary | None:
        """None if the entry is absent or damaged."""
        with suppress(OSError, FormatError), self._reading(name) as reader:
            total = reader.next_summary()
            with suppress(OSError):
                os.utime(self.path / name)
            return total
        return None

    def by_file(self, entry: Entry, wanted: Callable[[str], bool]) -> Summary | None:
        """The summaries of some of an entry's files, unless it is absent or damaged."""
        with suppress(OSError, FormatError), self._reading(entry.name) as reader:
            reader.next_summary()
            return reader.next_summary().of_files(np.array(list(map(wanted, entry.ids))))
        return None

    def write(self, ids: list[str], kind: Kind, *summaries: Summary, **header: object) -> None:
        name, draft = self.name(ids, kind), self.path / f"_mvn-{uuid.uuid4().hex}.draft"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # What a power cut leaves half written fails its digest, so there is no need to sync.
            with draft.open("xb") as file:
                write_entry(file, name, {"ids": ids} | header, summaries)
            draft.replace(self.path / name)
        except OSError as error:
            if not self._warned:
                self._warned = True
                logging.getLogger("polars_mvn").warning(
                    "Cannot write to the cache %s, so later fits will read these files again: %s",
                    *(self.path, error),
                )
        finally:
            self._delete(draft.name)

    def sweep(self, found: list[Entry], ids: list[str], gone: set[str]) -> None:
        """Delete what no fit can use, once the total of `ids` has been written.

        Entries for other paths stay as long as their files do.
        """
        now, current, latest = time.time(), set(ids), self.name(ids, "total")
        newest_first = sorted(found, key=lambda entry: -entry.modified)
        used = {entry.plan: entry.modified for entry in reversed(newest_first)} | {self.plan: now}
        totals = 1
        for entry in newest_first:
            own, dead = entry.plan == self.plan, len(gone.intersection(entry.ids))
            if entry.name == latest:
                continue
            if dead == len(entry.ids) or now - used[entry.plan] > PLAN_AGE:
                self._delete(entry.name)
            elif entry.kind == "total":
                superseded = dead or (own and current.issuperset(entry.ids))
                totals += own and not superseded
                if superseded or (own and totals > MAX_TOTALS):
                    self._delete(entry.name)
            elif own and dead:
                self._rewrite(entry, gone)
        for name, modified in self._listed(DRAFT):
            if now - modified > DRAFT_AGE:
                self._delete(name[0])

    def _rewrite(self, entry: Entry, gone: set[str]) -> None:
        """Keep only the entry's files that are not `gone`."""
        if by_file := self.by_file(entry, lambda text: text not in gone):
            ids = list(compress(entry.ids, (text not in gone for text in entry.ids)))
            self.write(ids, "files", by_file.over_files(pooled_only=self.pooled_only), by_file)
        self._delete(entry.name)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Reader]:
        try:
            with (self.path / name).open("rb") as file:
                yield Reader(file, name)
        except FormatError:
            self._delete(name)
            raise

    def _listed(self, pattern: re.Pattern[str]) -> list[tuple[re.Match[str], float]]:
        """The names that match, each with the time of its last use."""
        found = []
        with suppress(OSError), os.scandir(self.path) as listing:
            for item in listing:
                with suppress(OSError):
                    if (name := pattern.fullmatch(item.name)) and item.is_file():
                        found.append((name, item.stat().st_mtime))
        return sorted(found, key=lambda pair: pair[0][0])

    def _delete(self, name: str) -> None:
        with suppress(OSError):
            (self.path / name).unlink()


def folder_path(cache: PathLike) -> Path:
    """Where `cache=` points, which need not exist yet."""
    if not isinstance(cache, str | os.PathLike) or not os.fspath(cache):
        raise InputTypeError(f"cache takes the path of a folder; got {cache!r}.")
    if URL.match(os.fspath(cache)):
        raise InputError(f"cache must be a folder on this machine; got the URL {cache}.")
    path = expand_home(cache).absolute()
    if blocking := next((p for p in (path, *path.parents) if os.path.isfile(p)), None):  # noqa: PTH113
        raise InputError(f"cache must be a folder, and {blocking} is a file. Name another.")
    return path
