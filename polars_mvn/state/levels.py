"""Refusing to compare or pool groups whose keys are missing, or are one label spelled twice."""

import polars as pl

from polars_mvn.arrays import Ints
from polars_mvn.errors import InputError, listing

# More distinct texts than this are identifiers, which may well differ by case alone.
MAX_LABELS = 1000
# Shorter texts are codes, such as the genotypes `Aa` and `aa`.
MIN_CASELESS_LENGTH = 3
PLAIN_TEXT = (pl.String, pl.Categorical)


def require_labels(levels: pl.DataFrame, used: Ints) -> None:
    """Raise unless each key in the rows `used` of `levels` is a level to compare or pool.

    A used label with a look-alike in another row is refused too, since it lacks those rows.
    """
    for key in levels.get_columns():
        if key.has_nulls() or key.dtype.is_float() or key.dtype in PLAIN_TEXT:
            _require_level(key.name, key.alias(""), used)


def _require_level(name: str, key: pl.Series, used: Ints) -> None:
    column, values = f"pl.col({name!r})", key if len(used) == len(key) else key.gather(used)
    if values.has_nulls():
        raise _missing(name, "null", f"{column}.is_not_null()", f"{column}.fill_null(...)")
    if values.dtype.is_float() and values.is_nan().any():
        raise _missing(name, "NaN", f"{column}.is_not_nan()", f"{column}.fill_nan(...)")
    if values.dtype not in PLAIN_TEXT:
        return
    text = column if values.dtype == pl.String else f"{column}.cast(pl.String)"
    stripped, values = f"{text}.str.strip_chars()", values.cast(pl.String)
    if not values.str.contains(r"\S").all():
        raise _missing(name, "blank", f'{stripped} != ""', f'{stripped}.replace("", ...)')
    if alike := _look_alikes(key, values):
        raise InputError(
            f"The key {name!r} has values that differ only by case or outer spaces: "
            f"{listing(alike)}. If they are one group, fit with "
            f"group_by={stripped}.str.to_lowercase(). If they are not, cast the key to a pl.Enum."
        )


def _missing(name: str, what: str, present: str, filled: str) -> InputError:
    return InputError(
        f"The key {name!r} is {what} for some rows. They may belong to any group, so comparing or "
        f"pooling across them is refused. Filter them out, with filter({present}), or make them a "
        f"group with group_by={filled}."
    )


def _look_alikes(key: pl.Series, used: pl.Series) -> list[str]:
    """The spellings of one `used` label that has several."""
    # The first values settle it for most keys that have many, which spares hashing them all.
    if key.head(2 * MAX_LABELS).n_unique() > MAX_LABELS:
        return []
    if len(labels := key.unique().drop_nulls().cast(pl.String).sort()) > MAX_LABELS:
        return []
    stripped = labels.str.strip_chars()
    long = stripped.str.len_chars() >= MIN_CASELESS_LENGTH
    folded = stripped.str.to_lowercase().zip_with(long, stripped)
    repeated = folded.filter(folded.is_duplicated() & labels.is_in(used.unique().implode()))
    return labels.filter(folded == repeated[0]).to_list() if len(repeated) else []
