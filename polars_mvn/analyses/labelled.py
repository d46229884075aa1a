"""Estimates as frames labelled by variable."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from polars_mvn.analyses import estimates
from polars_mvn.arrays import Floats
from polars_mvn.errors import InputError, check_choice
from polars_mvn.runtime.memory import require_memory
from polars_mvn.state.frames import Field, free_name, long_frame, text
from polars_mvn.state.shrinkage import ShrinkageLike
from polars_mvn.state.state import State

type Estimate = Literal[
    "mean",
    "scatter",
    "cov",
    "corr",
    "precision",
    "partial_corr",
    "pooled_scatter",
    "between_scatter",
    "pooled_cov",
    "pooled_corr",
]


def to_frame(
    state: State, estimate: Estimate, long: bool, ddof: int, shrinkage: ShrinkageLike
) -> pl.DataFrame:
    check_choice("estimate", estimate, Estimate)
    plain = estimate == "mean" or estimate.endswith("scatter")
    if plain and shrinkage is not None:
        raise InputError(f"shrinkage does not apply to {estimate!r}.")
    values = getattr(estimates, estimate)(state, *(() if plain else (ddof, shrinkage)))
    keys = pl.DataFrame() if estimate.startswith(("pooled", "between")) else state.keys
    return labelled(keys, state.columns, values, long=long)


def labelled(
    keys: pl.DataFrame, columns: Sequence[str], values: Floats, *, long: bool
) -> pl.DataFrame:
    """Vectors (G, p) or matrices (G, p, p), with a row for each entry if `long`."""
    size, p, names = len(values), len(columns), text(columns)
    require_memory(values.size * (80 if long else 16), "That frame", "Filter or select first.")
    fields: dict[str, Field] = {}
    if long:
        fields["variable"] = names
        if values.ndim == 3:
            a, b = np.divmod(np.arange(p * p), p)
            fields = {"variable_a": names.gather(a), "variable_b": names.gather(b)}
        each = p ** (values.ndim - 1)
        return long_frame(
            keys, fields | {"estimate": values.reshape(size, each)}, groups=size, each=each
        )
    if values.ndim == 3:
        fields[free_name("variable", columns)] = names
    fields |= {name: values[..., j] for j, name in enumerate(columns)}
    return long_frame(keys, fields, groups=size, each=p ** (values.ndim - 2))
