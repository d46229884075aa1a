"""A state as an ordinary frame, and back. docs/format.md describes the columns."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from polars_mvn.arrays import Bools, Floats, Ints, diagonal
from polars_mvn.core.merge import merge_by
from polars_mvn.core.moments import Moments, rounding_noise
from polars_mvn.core.validity import covariance_fault
from polars_mvn.errors import FormatError, listing
from polars_mvn.state.combine import MAX_ROWS
from polars_mvn.state.frames import nested, null_where, result_frame, stored_name, text
from polars_mvn.state.keys import index, subset
from polars_mvn.state.state import State

FORMAT_VERSION = 1
PANDAS_INDEX = re.compile(r"__index_level_\d+__")
FIELDS = (
    *("n", "n_dropped", "columns", "mean", "scatter", "mean_residual", "noise"),
    *("pooled_scatter", "pooled_n", "rolling_keys", "format_version"),
)


def to_stats(state: State) -> pl.DataFrame:
    moments, size = state.moments, len(state)
    fields: dict[str, pl.Series | Ints] = {
        "n": pl.Series(moments.n),
        "n_dropped": pl.Series(moments.dropped),
        "columns": text(state.columns).implode().new_from_index(0, size),
        "mean": null_where(nested(moments.mean), moments.n == 0),
    }
    if moments.pooled_only:
        # A List, because an Array would take p² values even in its null rows.
        whole = nested(moments.scatter[None]).cast(pl.List(pl.List(pl.Float64)))
        fields["pooled_scatter"] = _first_row_only(whole, size)
        fields["pooled_n"] = _first_row_only(pl.Series([moments.n.sum()], dtype=pl.Int64), size)
    else:
        fields["scatter"] = nested(moments.scatter)
    fields |= {"mean_residual": nested(moments.residual), "noise": nested(moments.noise)}
    if state.windowed:
        fields["rolling_keys"] = text(state.windowed).implode().new_from_index(0, size)
    fields["format_version"] = np.full(size, FORMAT_VERSION, np.int32)
    # Keys named like an absent field must not pass for it, so a null column marks its place.
    for name in FIELDS:
        if name not in fields and stored_name(name, state.keys.columns):
            fields[name] = pl.repeat(None, size, dtype=pl.Int32, eager=True)
    return result_frame(state.keys, fields)


def from_stats(frame: pl.DataFrame) -> State:
    """The state in `frame`, whose rows may be in any order. Rows that share a key are merged."""
    rows = read_rows(frame)
    keys, ids = index(rows.keys, len(rows))
    if rows.windowed and len(np.unique(ids)) < len(ids):
        raise FormatError("Rolling windows cannot be merged, yet some rows share their keys.")
    if not np.array_equal(ids, np.arange(len(ids))):
        rows = replace(rows, moments=merge_by(rows.moments, ids))
    if rows.moments.pooled_only and not rows.grouped:
        rows = replace(rows, moments=replace(rows.moments, scatter=rows.moments.scatter[None]))
    return replace(rows, keys=keys)


def read_rows(frame: pl.DataFrame) -> State:
    """Check `frame` and read one group from each row, as they stand."""
    found = {name: stored for name in FIELDS if (stored := stored_name(name, frame.columns))}
    keys = subset(
        frame,
        [k for k in frame.columns if k not in found.values() and not PANDAS_INDEX.fullmatch(k)],
    )
    fields = {name: frame.get_column(stored).alias(name) for name, stored in found.items()}
    fields = {k: v for k, v in fields.items() if k == "mean" or v.null_count() < len(v)}
    if frame.is_empty() and "columns" in found:
        raise FormatError("The statistics have no rows, so not even their columns are known.")
    _check_version(fields.get("format_version"))
    pooled_only = "pooled_scatter" in fields
    needed = ["n", "columns", "mean", *(["pooled_n"] if pooled_only else ["scatter"])]
    if missing := [name for name in needed if name not in fields]:
        raise FormatError(f"These are not the statistics of a fit: {listing(missing)} missing.")
    if pooled_only and "scatter" in fields:
        raise FormatError("The statistics mix fits made with and without pooled_only.")
    columns = _names(fields["columns"])
    windowed = _names(fields["rolling_keys"]) if "rolling_keys" in fields else ()
    if lost := [name for name in windowed if name not in keys.columns]:
        raise FormatError(
            f"The statistics are rolling windows, and lack their key {listing(lost)}."
        )
    return State(keys, columns, _moments(fields, len(columns)), windowed)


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
        scatter = read_values(fields["scatter"], used, (p, p))
    moments = Moments(
        n=n,
        dropped=_counts(fields["n_dropped"]) if "n_dropped" in fields else np.zeros_like(n),
        mean=mean,
        residual=read_values(fields["mean_residual"], used, (p,))
        if "mean_residual" in fields
        else np.zeros_like(mean),
        noise=read_values(fields["noise"], used, (p,))
        if "noise" in fields
        else float64_noise(n, mean, scatter),
        scatter=scatter,
    )
    if (moments.noise < 0).any() or (np.abs(moments.residual) > np.spacing(np.abs(mean))).any():
        raise FormatError("'noise' or 'mean_residual' does not belong with 'mean'.")
    if pooled_only:
        fault = covariance_fault(scatter[None], moments.noise.sum(axis=0)[None])
    else:
        fault = covariance_fault(scatter, moments.noise)
        if (
            lone := np.flatnonzero((n == 1) & (diagonal(scatter) > moments.noise).any(axis=1))
        ).size:
            fault = int(lone[0]), "is not zero, though n is 1"
    if fault:
        raise FormatError(f"The scatter matrix in row {fault[0]} {fault[1]}.")
    return moments


def float64_noise(n: Ints, mean: Floats, scatter: Floats) -> Floats:
    """The noise to assume when the source's dtypes are not known."""
    with np.errstate(all="ignore"):
        epsilon = np.full(mean.shape[1], np.finfo(float).eps)
        return rounding_noise(n, mean, diagonal(scatter) * (scatter.ndim == 3), epsilon)


def _check_version(versions: pl.Series | None) -> None:
    if versions is not None and (newest := _counts(versions).max()) != FORMAT_VERSION:
        raise FormatError(
            f"The statistics have format version {newest}, and this polars_mvn reads version "
            f"{FORMAT_VERSION}."
            + " Upgrade polars_mvn to open them."
            * bool(newest > FORMAT_VERSION)
        )


def _first_row_only(value: pl.Series, size: int) -> pl.Series:
    return value.extend_constant(None, max(size - 1, 0)).head(size)


def _names(lists: pl.Series) -> tuple[str, ...]:
    if not isinstance(lists.dtype, pl.List | pl.Array) or lists.dtype.inner != pl.String:
        raise FormatError(f"{lists.name!r} must hold lists of names; found {lists.dtype}.")
    if (other := lists.ne_missing(lists.head(1))).any():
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


def read_values(series: pl.Series, used: Bools, shape: tuple[int, ...]) -> Floats:
    """Lists or Arrays as an array (G, *shape), with zeros in the rows that are not `used`."""
    flat = series if used.all() else series.filter(used)
    wrong = FormatError(
        f"{series.name!r} must hold {' × '.join(map(str, shape))} numbers, with no nulls, in every "
        f"row that has data; found {series.dtype}."
    )
    for length in shape if len(flat) else ():
        if not isinstance(flat.dtype, pl.List | pl.Array) or flat.has_nulls():
            raise wrong
        lengths = flat.list.len() if isinstance(flat.dtype, pl.List) else flat.arr.len()
        if (lengths != length).any():
            raise wrong
        flat = flat.explode(empty_as_null=False)
    if len(flat) and (flat.has_nulls() or not flat.dtype.is_numeric()):
        raise wrong
    values = flat.cast(pl.Float64).to_numpy().reshape(-1, *shape) if len(flat) else np.zeros(shape)
    if used.all():
        return values
    filled = np.zeros((len(used), *shape))
    filled[used] = values
    return filled
