"""Finding the files that paths, folders and globs stand for, and their Hive partitions."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from polars_mvn.errors import InputError, MissingFileError
from polars_mvn.state.keys import frame_of
from polars_mvn.state.storage import PathLike

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
ARROW_SUFFIXES = (".arrow", ".arrows", ".feather", ".ipc")
# Compressed or not.
TEXT_NAME = re.compile(r"\.(csv|tsv|txt)(\.(?!parquet$)\w+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    """`partition` holds the `key=value` folders on the file's path."""

    path: str
    size: int
    partition: dict[str, str | None]


def find_files(paths: Iterable[PathLike]) -> list[File]:
    files = []
    for given in paths:
        path = Path(given).expanduser()
        # A name that exists is that file, whatever characters it has.
        matches = [path] if path.exists() else _matches(path)
        found = [file for match in matches if given for file in _files_at(match)]
        if not found:
            raise MissingFileError(f"No file matches {os.fspath(given)!r}.")
        files += found
    return files


def partition_values(files: list[File]) -> pl.DataFrame:
    """A row of typed partition values for each file; null where a file lacks a key."""
    names = dict.fromkeys(name for file in files for name in file.partition)
    texts = [
        pl.Series("", [file.partition.get(name) for file in files], pl.String) for name in names
    ]
    return frame_of(names, map(_typed, texts))


def _matches(pattern: Path) -> list[Path]:
    # pathlib's glob takes no absolute pattern.
    matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    # `**` matches a folder and its contents too, which must be read once.
    folders = {match for match in matches if match.is_dir()}
    wanted = any(part.startswith("_") and "*" in part for part in pattern.parts)
    return [
        match
        for match in matches
        if not (folders and folders & set(match.parents))
        and (wanted or not any(map(_is_bookkeeping, set(match.parts) - set(pattern.parts))))
    ]


def _files_at(path: Path) -> Iterator[File]:
    if not path.is_dir():
        yield _file(str(path.absolute()), path.stat().st_size, _partition(path.parent))
        return
    if (path / "_delta_log").is_dir():
        raise InputError(
            f"{path} is a Delta table, whose files include deleted rows. Use pl.scan_delta."
        )
    partition = _partition(path)
    # Several times faster than pathlib, which tells with thousands of files.
    for entry in sorted(os.scandir(path.absolute()), key=attrgetter("name")):
        if _is_bookkeeping(entry.name):
            continue
        if entry.is_dir():
            yield from _files_at(path / entry.name)
        else:
            yield _file(entry.path, entry.stat().st_size, partition)


def _file(path: str, size: int, partition: dict[str, str | None]) -> File:
    if TEXT_NAME.search(path):
        raise InputError(
            f"{path} is not Parquet or Arrow. Read CSV with pl.scan_csv(path).mvn.fit(...), or "
            "pick a folder's data files with a glob such as '*.parquet'."
        )
    return File(path, size, partition)


def _is_bookkeeping(name: str) -> bool:
    """Such as the `_SUCCESS`, `_temporary` and `.crc` that writers leave beside data."""
    data = "=" in name or name.lower().endswith((".parquet", *ARROW_SUFFIXES))
    return name.startswith(".") or (name.startswith("_") and not data)


def _partition(folder: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.parts if "=" in part)
    return {unquote(key): None if value == HIVE_NULL else unquote(value) for key, value in pairs}


def _typed(text: pl.Series) -> pl.Series:
    """The first reading that suits every value, and under which no two become one."""
    for read in (
        lambda: text.cast(pl.Int64, strict=False),
        lambda: text.str.extract(r"^(-?\d{1,9}(\.\d{1,6})?)$").cast(pl.Float64),
        lambda: text.str.to_lowercase().replace_strict(
            {"true": True, "false": False}, default=None
        ),
        lambda: text.str.to_date("%Y-%m-%d", strict=False),
        lambda: text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False),
    ):
        typed: pl.Series = read()  # type: ignore[no-untyped-call]
        if (typed.null_count(), typed.n_unique()) == (text.null_count(), text.n_unique()):
            return typed
    return text
