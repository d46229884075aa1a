"""A state as one Parquet file."""

import os
import shutil
import uuid
from pathlib import Path

import polars as pl

from polars_mvn.errors import FormatError, InputError, MissingFileError
from polars_mvn.state.frames import stored_name
from polars_mvn.state.state import State
from polars_mvn.state.stored import from_stats, to_stats

type PathLike = str | os.PathLike[str]
# Writers and readers hold a row group or two at a time.
ROW_GROUP_VALUES = 1 << 22


def save(state: State, path: PathLike) -> None:
    """Write beside `path`, then rename, so that a failure leaves any old file whole."""
    if not len(state):
        raise InputError("A fit with no groups has nothing to save.")
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise MissingFileError(f"Cannot save {target.name}: there is no folder {target.parent}.")
    if target.is_dir():
        raise InputError(f"Cannot save to {target}, which is a folder. Name a file.")
    # Hidden, and without the suffix, so that what a kill leaves behind matches no glob.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            to_stats(state).write_parquet(
                file,
                compression="lz4",
                row_group_size=max(1, ROW_GROUP_VALUES // state.moments.width),
            )
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: PathLike) -> State:
    file = Path(path).expanduser()
    if not file.is_file():
        raise MissingFileError(f"There is no file {file}.")
    try:
        source = pl.scan_parquet(file, glob=False, hive_partitioning=False)
        if not stored_name("format_version", source.collect_schema()):
            raise FormatError("It is not a saved fit. To fit the data in it, use mvn.fit.")
        return from_stats(source.collect())
    except (FormatError, pl.exceptions.PolarsError, OSError) as error:
        raise FormatError(f"Cannot load {file}. {error}") from None
