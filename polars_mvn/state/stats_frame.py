"""A state as an ordinary frame, and back. docs/format.md describes the columns."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from polars_mvn.arrays import Bools, Floats, Ints, diagonal
from polars_mvn.core.merge import merge_by
from polars_mvn.core.moments import Moments, rounding_noise
from polars_mvn.core.status import Status
from polars_mvn.core.validity import covariance_fault, excess_rank, pairwise_fault
from polars_mvn.errors import FormatError, listing
from polars_mvn.state.by_name import frame_of, unnamed
from polars_mvn.state.combine import MAX_ROWS, merge_states
from polars_mvn.state.frames import (
    nested,
    null_where,
    result_frame,
    status_codes,
    stored_name,
    text,
)
from polars_mvn.state.keys import index
from polars_mvn.state.row_number_columns import ROW_COUNTER, noting_counters, without_counters
from polars_mvn.state.state import Notes, State

FORMAT_VERSION = 2
PANDAS_INDEX = re.compile(r"__index_level_\d+__")
VERSION_1 = (
    *("n", "n_dropped", "columns", "mean", "scatter", "mean_residual", "noise"),
    *("pooled_scatter", "pooled_n", "rolling_keys", "format_version"),
)
# The counts that are null where they follow from n, with their names in `Moments`.
COUNTS = {
    "weight_sum": "weight",
    "weight_square_sum": "weight_squares",
    "degrees_of_freedom": "dof",
}
FIELDS = (
    *(*VERSION_1, *COUNTS, "third_moment", "dropped_moments"),
    *("pair_moments", "pair_scatter", "fit_details", "fit_notes"),
)
# What all the rows of one state have in common.
SHARED = ("columns", "fit_notes", "rolling_keys", "format_version")
# The estimators whose results are moments of the rows themselves.
MERGEABLE = ("sample", "pairwise")
LISTS = pl.List(pl.List(pl.Float64))


def to_stats(state: State) -> pl.DataFrame:
    """Fits with the same options get the same schema, so that their frames can be stacked."""
    moments, size = state.moments, len(state)
    fields: dict[str, pl.Series | Ints] = {
        "n": pl.Series(moments.n),
        "n_dropped": pl.Series(moments.dropped),
        "columns": text(state.columns).implode().new_from_index(0, size),
        "mean": null_where(nested(moments.mean), moments.n == 0),
    }
    if moments.pooled_only:
        # A List, because an Array would take p² values even in its null rows.
        fields["pooled_scatter"] = _first_row_only(nested(moments.scatter[None]).cast(LISTS), size)
        fields["pooled_n"] = _first_row_only(pl.Series([moments.n.sum()], dtype=pl.Int64), size)
    else:
        fields[_scatter_name(pairwise=moments.pairwise)] = nested(moments.scatter)
        third = moments.third
        fields["third_moment"] = nested(
            np.full(moments.mean.shape, np.nan) if third is None else third
        )
    fields |= {"mean_residual": nested(moments.residual), "noise": nested(moments.noise)}
    plain = (moments.weight == moments.n) & (moments.weight_squares == moments.n)
    plain &= moments.dof == np.maximum(moments.n - 1, 0)
    fields |= {k: null_where(pl.Series(getattr(moments, v)), plain) for k, v in COUNTS.items()}
    fields["dropped_moments"] = pl.Series(dtype=LISTS).extend_constant(None, size)
    if moments.dropped_moments is not None:
        lists = nested(moments.dropped_moments).cast(LISTS)
        fields["dropped_moments"] = null_where(lists, moments.dropped == 0)
    if moments.pairs is not None:
        fields["pair_moments"] = nested(moments.pairs)
    if state.windowed:
        fields["rolling_keys"] = text(state.windowed).implode().new_from_index(0, size)
    if state.details.width:
        fields["fit_details"] = state.details.to_struct()
    fields["fit_notes"] = text([json.dumps(asdict(state.notes))]).new_from_index(0, size)
    fields["format_version"] = np.full(size, FORMAT_VERSION, np.int32)
    # Keys named like an absent field must not pass for it, so a null column marks its place.
    for name in FIELDS:
        if name not in fields and stored_name(name, state.keys.columns):
            fields[name] = pl.repeat(None, size, dtype=pl.Int32, eager=True)
    return result_frame(state.keys, fields)


def from_stats(frame: pl.DataFrame, *, verified: bool = False) -> State:
    """The state in `frame`, whose rows may be in any order. Rows that share a key are merged."""
    if len(parts := _by_counters(frame)) > 1:
        return merge_states([from_stats(part, verified=verified) for part in parts])
    rows = read_rows(frame.to_dict(), verified=verified)
    keys, ids = index(rows.keys, len(rows))
    if len(np.unique(ids)) < len(ids):
        if rows.windowed or rows.notes.estimator not in MERGEABLE:
            kind = "Rolling windows" if rows.windowed else f"{rows.notes.estimator!r} estimates"
            raise FormatError(f"{kind} cannot be merged, yet some rows share their keys.")
        merged = replace(rows, moments=merge_by(rows.moments, ids))
        rows = without_counters(noting_counters(merged))
    elif not np.array_equal(ids, np.arange(len(ids))):
        ordered = rows.take(np.argsort(ids))
        rows = replace(ordered, moments=merge_by(rows.moments, ids))
    if rows.moments.pooled_only and not rows.grouped:
        own = replace(rows.moments, scatter=rows.moments.scatter[None], pooled_only=False)
        rows = replace(rows, moments=own)
    return replace(rows, keys=keys)


def _by_counters(frame: pl.DataFrame) -> list[pl.DataFrame]:
    """The rows by their `columns`, which may differ if only some fits left out a row counter."""
    notes, columns = (stored_name(name, frame.columns) for name in ("fit_notes", "columns"))
    if notes is None or columns is None or _version(frame.to_dict()) == 1:
        return [frame]
    found = ROW_COUNTER in _notes(unnamed(frame, notes)).left_out.values()
    return frame.partition_by(columns) if found else [frame]


def read_rows(stored: Mapping[str, pl.Series], *, verified: bool = False) -> State:
    """Read one group from each row, as they stand. Unless `verified`, check that they agree.

    A field in `SHARED` may be given once for all the rows.
    """
    version = _version(stored)
    found = {name: column for name in FIELDS if (column := stored_name(name, stored))}
    filled = {k for k, v in found.items() if stored[v].null_count() < len(stored[v])}
    if version == 1:
        # A column named like a later field is a key, unless it is the nulls that stacking with
        # later rows leaves.
        found = {k: v for k, v in found.items() if k in VERSION_1 or k not in filled}
    names = [k for k in stored if k not in found.values() and not PANDAS_INDEX.fullmatch(k)]
    keys = frame_of(names, (stored[name] for name in names))
    fields = {k: stored[v].alias(k) for k, v in found.items() if k in filled or k == "mean"}
    if "columns" in found and stored[found["columns"]].is_empty():
        raise FormatError("The statistics have no rows, so not even their columns are known.")
    pooled_only = "pooled_scatter" in fields
    own = _scatter_name(pairwise="pair_moments" in fields)
    needed = ["n", "columns", "mean", "pooled_n" if pooled_only else own]
    if missing := [name for name in needed if name not in fields]:
        raise FormatError(f"These are not the statistics of a fit: {listing(missing)} missing.")
    if pooled_only and "scatter" in fields:
        raise FormatError("The statistics mix fits made with and without pooled_only.")
    if "pair_moments" in fields and (pooled_only or "scatter" in fields):
        raise FormatError("The statistics mix pairwise fits with fits of another kind.")
    columns = _names(fields["columns"])
    windowed = _names(fields["rolling_keys"]) if "rolling_keys" in fields else ()
    if lost := [name for name in windowed if name not in keys.columns]:
        raise FormatError(
            f"The statistics are rolling windows, and lack their key {listing(lost)}."
        )
    moments, notes = _moments(fields, len(columns)), _notes(fields.get("fit_notes"))
    if moments.pairwise != (notes.estimator == "pairwise"):
        raise FormatError("A pairwise fit needs both its 'pair_moments' and its 'fit_notes'.")
    if not verified:
        # Version 1 could hold published figures of any rank.
        _require_consistent(moments, rank=version != 1)
    details = fields["fit_details"].struct.unnest() if "fit_details" in fields else pl.DataFrame()
    return without_counters(State(keys, columns, moments, windowed, notes, details))


def _scatter_name(*, pairwise: bool) -> str:
    """A pairwise scatter has its own name, so that no query divides it by n − 1."""
    return "pair_scatter" if pairwise else "scatter"


def _moments(fields: dict[str, pl.Series], p: int) -> Moments:
    n = _counts(fields["n"])
    used = n > 0
    mean = read_values(fields["mean"], used, (p,))
    if pooled_only := "pooled_scatter" in fields:
        if (covered := _counts(fields["pooled_n"].drop_nulls().drop_nans()).sum()) != n.sum():
            raise FormatError(
                f"The pooled scatter covers {covered:,} rows and the groups have {n.sum():,}. "
                "The statistics of a pooled_only fit cannot be filtered."
            )
        whole = fields["pooled_scatter"].drop_nulls()
        scatter = read_values(whole, np.ones(len(whole), bool), (p, p)).sum(axis=0)
    else:
        scatter = read_values(
            fields[_scatter_name(pairwise="pair_moments" in fields)], used, (p, p)
        )
    given: dict[str, Any] = {"pooled_only": pooled_only}
    if "n_dropped" in fields:
        given["dropped"] = _counts(fields["n_dropped"])
    if "mean_residual" in fields:
        given["residual"] = read_values(fields["mean_residual"], used, (p,))
    if "noise" in fields:
        given["noise"] = read_values(fields["noise"], used, (p,))
    else:
        given["noise"] = float64_noise(n, mean, scatter)
    if (third := fields.get("third_moment")) is not None:
        known = used & _present(third)
        given["third"] = np.where((known == used)[:, None], read_values(third, known, (p,)), np.nan)
    if (dropped := fields.get("dropped_moments")) is not None:
        given["dropped_moments"] = read_values(dropped, _present(dropped), (4, p))
    if "pair_moments" in fields:
        given["pairs"] = read_values(fields["pair_moments"], used, (4, p, p))
    for stored, name in COUNTS.items():
        if stored in fields:
            plain = np.maximum(n - (name == "dof"), 0)
            given[name] = _reals(fields[stored], plain)
    if "fit_details" in fields:
        given["status"] = status_codes(fields["fit_details"].struct.field("status"))
    return Moments.of(n, mean, scatter, **given)


def _require_consistent(moments: Moments, *, rank: bool) -> None:
    noise, scatter = moments.noise, moments.scatter
    if (noise < 0).any() or (np.abs(moments.residual) > np.spacing(np.abs(moments.mean))).any():
        raise FormatError("'noise' or 'mean_residual' does not belong with 'mean'.")
    if moments.pairs is not None:
        if fault := pairwise_fault(moments.n, moments.mean, scatter, moments.pairs):
            raise FormatError(f"The 'pair_moments' in row {fault[0]} {fault[1]}.")
        return
    n = moments.n * (moments.status == Status.OK)
    if moments.pooled_only:
        noise, scatter = noise.sum(axis=0)[None], scatter[None]
        n = np.array([n.sum() - np.count_nonzero(n) + 1])
    if fault := covariance_fault(scatter, noise):
        raise FormatError(f"The scatter matrix in row {fault[0]} {fault[1]}.")
    if (row := excess_rank(scatter, noise, n if rank else n * (n == 1))) is not None:
        raise FormatError(
            f"The scatter matrix in row {row} has too high a rank for its n, which is {n[row]}."
        )


def float64_noise(n: Ints, mean: Floats, scatter: Floats) -> Floats:
    """The noise to assume when the source's dtypes are not known."""
    with np.errstate(all="ignore"):
        epsilon = np.full(mean.shape[1], np.finfo(float).eps)
        return rounding_noise(n, mean, diagonal(scatter) * (scatter.ndim == 3), epsilon)


def _version(stored: Mapping[str, pl.Series]) -> int:
    """The newest version among the rows; the current one if they do not say."""
    name = stored_name("format_version", stored)
    if name is None or (versions := stored[name]).null_count() == len(versions):
        return FORMAT_VERSION
    if not 1 <= (newest := int(_counts(versions.alias("format_version")).max())) <= FORMAT_VERSION:
        raise FormatError(
            f"The statistics have format version {newest}, and this polars_mvn reads versions 1 "
            f"to {FORMAT_VERSION}." + " Upgrade polars_mvn to open them." * (newest > 0)
        )
    return newest


def _notes(texts: pl.Series | None) -> Notes:
    if texts is None or texts.null_count() == len(texts):
        return Notes()
    try:
        distinct = texts.drop_nulls().unique(maintain_order=True)
        return Notes.union(Notes(**json.loads(text)) for text in distinct)
    except (AttributeError, TypeError, ValueError) as error:
        raise FormatError(f"'fit_notes' cannot be read: {error}") from None


def _present(series: pl.Series) -> Bools:
    return series.is_not_null().to_numpy() if series.has_nulls() else np.ones(len(series), bool)


def _first_row_only(value: pl.Series, size: int) -> pl.Series:
    return value.extend_constant(None, max(size - 1, 0)).head(size)


def _names(lists: pl.Series) -> tuple[str, ...]:
    if not isinstance(lists.dtype, pl.List | pl.Array) or lists.dtype.inner != pl.String:
        raise FormatError(f"{lists.name!r} must hold lists of names; found {lists.dtype}.")
    if len(lists) > 1 and (other := lists.ne_missing(lists.head(1))).any():
        shown = pl.concat([lists.head(1), lists.filter(other).head(1)]).to_list()
        raise FormatError(f"The rows disagree on {lists.name!r}: {shown[0]} and {shown[1]}.")
    names = tuple(lists[0])
    if not names or None in names or len(set(names)) < len(names):
        raise FormatError(f"{lists.name!r} must hold distinct names; found {list(names)}.")
    return names


def _counts(series: pl.Series) -> Ints:
    values = series.cast(pl.Float64).to_numpy() if series.dtype.is_numeric() else np.array([-1.0])
    if not ((values >= 0) & (values < MAX_ROWS) & (values == np.floor(values))).all():
        raise FormatError(f"{series.name!r} must hold whole numbers that are not negative or null.")
    return values.astype(np.int64)


def _reals(series: pl.Series, default: Ints) -> Floats:
    values = series.cast(pl.Float64).to_numpy() if series.dtype.is_numeric() else np.array([-1.0])
    if (values < 0).any():
        raise FormatError(f"{series.name!r} must hold numbers that are not negative.")
    return np.where(np.isnan(values), default, values)


def read_values(series: pl.Series, used: Bools, shape: tuple[int, ...]) -> Floats:
    """Lists or Arrays as an array (G, *shape), with zeros in the rows that are not `used`."""
    rows = series if used.all() else series.filter(used)
    if (values := _as_array(rows, shape) if len(rows) else np.zeros((0, *shape))) is None:
        raise FormatError(
            f"{series.name!r} must hold {' × '.join(map(str, shape))} numbers, with no nulls, in "
            f"every row that has data; found {series.dtype}."
        )
    if used.all():
        return values
    filled = np.zeros((len(used), *shape))
    filled[used] = values
    return filled


def _as_array(rows: pl.Series, shape: tuple[int, ...]) -> Floats | None:
    """None unless every row has that shape and no null."""
    dtype: Any = rows.dtype
    for _ in shape:
        dtype = dtype.inner if isinstance(dtype, pl.List | pl.Array) else pl.Null
    if rows.has_nulls() or not dtype.is_numeric():
        return None
    try:
        arrays = rows.cast(pl.Array(pl.Float64, shape))
    except pl.exceptions.PolarsError:
        return None
    values: Floats = arrays.to_numpy()
    return None if np.isnan(values).any() and arrays.reshape((-1,)).has_nulls() else values
