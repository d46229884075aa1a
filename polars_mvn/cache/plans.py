"""Naming a plan by all that its summaries depend on, besides the files themselves."""

import hashlib
import json
import pickle
from collections.abc import Iterator
from contextlib import closing
from dataclasses import fields, is_dataclass, replace
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa

from polars_mvn.errors import InputError
from polars_mvn.runtime.source_digest import source_digest
from polars_mvn.scan.plan import Column, Plan
from polars_mvn.sources.base import Request
from polars_mvn.sources.files import Files
from polars_mvn.state.by_name import unnamed

FUNCTION = "calls a Python function or a plugin, which may change without any sign"
RANDOM = "draws random numbers"
ACROSS_ROWS = "looks across rows, as a mean, a rank or an inferred date format does"
CODES = "uses the codes of a Categorical, which differ from process to process"
# Nodes of a serialised expression.
FAULTS = {"AnonymousFunction": FUNCTION, "FfiPlugin": FUNCTION, "seed": RANDOM}
READS_CODES = {"ToPhysical", "Physical", "Hash"}
PICKLED = pickle.PROTO + bytes([pickle.HIGHEST_PROTOCOL]) + pickle.FRAME
# Enough rows to meet a List's first value.
FIRST_ROWS = 1 << 10


def require_cacheable(plan: Plan) -> None:
    """Refuse an expression whose values may depend on more than the row at hand."""
    for expr in plan.computed:
        if fault := _fault(expr, plan.schema):
            raise InputError(
                f"cache= keeps a summary of each file by itself, and {expr.meta.pop()[0]} {fault}. "
                "Write it with Polars' own row-by-row expressions, store it as a column in the "
                "files, or fit without cache=."
            )


def with_list_lengths(plan: Plan, files: Files) -> Plan:
    """The plan with each List as an Array, since one file alone may hold no value to tell by."""

    def sized(column: Column) -> Column:
        if isinstance(column.dtype, pl.List) and (length := _length(plan, files, column.slot)):
            return column._replace(dtype=pl.Array(column.dtype.inner, length))
        return column

    return replace(plan, measured=list(map(sized, plan.measured)))


def plan_name(plan: Plan, files: Files, *, pooled_only: bool) -> str:
    partitions = [(name, value.type) for name, value in files.spans[0].partition.items()]
    whole = [_software(), plan, pooled_only, sorted(files.repeated), partitions]
    return hashlib.sha256(ascii(_described(whole)).encode()).hexdigest()[:32]


def _described(value: object) -> object:
    """`value` in a form whose repr is complete, as an expression's is not."""
    if isinstance(value, pl.Expr):
        # The JSON form writes NaN and the infinities alike.
        return value.meta.serialize(format="binary")
    if is_dataclass(value):
        return [_described(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, dict):
        return _described(list(value.items()))
    return list(map(_described, value)) if isinstance(value, list | tuple) else value


@cache
def _software() -> list[str]:
    """This library's source, which changes with every release, and what reads and computes."""
    return [source_digest(), pl.__version__, pa.__version__, np.__version__]


def _fault(expr: pl.Expr, schema: pl.Schema) -> str | None:
    try:
        text = expr.meta.serialize(format="json")
    except pl.exceptions.PolarsError:
        return FUNCTION
    nodes = set(_nodes(json.loads(text)))
    if found := sorted(nodes & FAULTS.keys()):
        return FAULTS[found[0]]
    if not expr.meta.is_row_separable(schema=schema):
        return ACROSS_ROWS
    inputs = schema if expr.meta.has_multiple_outputs() else expr.meta.root_names()
    dtypes = text + repr([schema.get(name) for name in inputs])
    return CODES if nodes & READS_CODES and "Categorical" in dtypes else None


def _nodes(tree: object) -> Iterator[str]:
    """The kinds of operation in a serialised expression; no name or literal counts as one."""
    if isinstance(tree, str):
        yield from READS_CODES.intersection([tree])
    elif isinstance(tree, dict):
        for name, branch in tree.items():
            # A rank has a seed that only its random method uses.
            if name == "Rank":
                yield from ["seed"] * (branch["options"]["method"] == "Random")
            elif name not in ("Literal", "Column", "Selector"):
                yield name
                yield from _nodes(branch)
    elif isinstance(tree, list):
        if all(type(item) is int and 0 <= item < 256 for item in tree):
            yield from ["AnonymousFunction"] * (PICKLED in bytes(tree))
        else:
            for branch in tree:
                yield from _nodes(branch)


def _length(plan: Plan, files: Files, slot: str) -> int | None:
    """That of the first List that is not null."""
    with closing(plan.bind(files).pieces(Request((slot,), FIRST_ROWS))) as pieces:
        for chunk in (chunk for piece in pieces for chunk in piece()):
            lists = unnamed(chunk.frame, slot).drop_nulls()
            if len(lists) and lists.dtype.is_nested():
                return len(lists[0])
    return None
