"""Which columns are measurements when the caller names none."""

import re
from collections.abc import Collection

import polars as pl

from polars_mvn.state.state import Notes
from polars_mvn.state.stats_frame import PANDAS_INDEX

ROW_LABEL, IDENTIFIER, SOURCE_LABEL = "row label", "identifier", "partition, index or category"
BOOLEAN, NOT_NUMERIC = "Boolean", "not numeric"
# What pandas, Polars and R call the row labels that they write to a file.
_ROW_LABELS = re.compile(rf"|rownames|index|Unnamed: 0(\.\d+)?|{PANDAS_INDEX.pattern}")
_IDENTIFIERS = re.compile(r"(.*[_. ])?id|.*I[dD]", re.DOTALL)
# In capitals, as some databases spell every name, these words are no abbreviation of "identifier".
_WORDS = re.compile(
    r"(.*[^A-Z])?(AID|ACID|BID|COVID|FLUID|HUMID|LIPID|LIQUID|MEDICAID|(PRE|RE|UN)?PAID|SOLID"
    r"|(IN)?VALID)",
    re.DOTALL,
)


def default_columns(
    schema: pl.Schema, labels: Collection[str], taken: Collection[str]
) -> tuple[dict[str, pl.DataType], Notes]:
    """The measurements among the columns not `taken` for keys or weights, and notes on the rest."""
    reasons = {k: _reason(k, dtype, labels) for k, dtype in schema.items() if k not in taken}
    measured = {name: schema[name] for name, reason in reasons.items() if reason is None}
    return measured, Notes(
        left_out={name: reason for name, reason in reasons.items() if reason is not None},
        default_integers=[name for name, dtype in measured.items() if is_integer(dtype)],
    )


def text_left_out(schema: pl.Schema, notes: Notes) -> tuple[str, ...]:
    """The columns that were left out only for being text."""
    return tuple(
        name
        for name, reason in notes.left_out.items()
        if reason == NOT_NUMERIC and schema[name] in (pl.String, pl.Categorical)
    )


def is_integer(dtype: pl.DataType) -> bool:
    """Some databases keep their integers as decimals."""
    return dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale)


def element_dtype(dtype: pl.DataType) -> pl.DataType:
    """The dtype of an embedding's elements, or else `dtype` itself."""
    if isinstance(dtype, pl.List) or (isinstance(dtype, pl.Array) and len(dtype.shape) == 1):
        return dtype.inner() if isinstance(dtype.inner, type) else dtype.inner
    return dtype


def _reason(name: str, dtype: pl.DataType, labels: Collection[str]) -> str | None:
    if _ROW_LABELS.fullmatch(name):
        return ROW_LABEL
    if name in labels:
        return SOURCE_LABEL
    if is_integer(dtype) and _IDENTIFIERS.fullmatch(name) and not _WORDS.fullmatch(name):
        return IDENTIFIER
    if element_dtype(dtype) == pl.Boolean:
        return BOOLEAN
    return None if element_dtype(dtype).is_numeric() else NOT_NUMERIC
