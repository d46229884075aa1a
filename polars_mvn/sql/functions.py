"""Scalar functions over rows of statistics. They take whole rows as structs, a vector at a time."""

from collections.abc import Callable, Mapping
from functools import reduce
from inspect import signature
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from polars_mvn.analyses import estimates
from polars_mvn.analyses.one_sample import one_sample_methods
from polars_mvn.analyses.separate import methods
from polars_mvn.arrays import Floats
from polars_mvn.core.linalg import factorise
from polars_mvn.core.validity import covariance_fault
from polars_mvn.errors import InputError, InputTypeError, check_choice
from polars_mvn.formulas import hotelling, likelihood
from polars_mvn.formulas.missing_bias import Shifts
from polars_mvn.formulas.unequal_covariances import ErrorCovariance
from polars_mvn.sources.arrow import polars_schema
from polars_mvn.state.frames import Field, result_frame, stored_name
from polars_mvn.state.keys import frame_of
from polars_mvn.state.state import State
from polars_mvn.state.stored import read_rows, read_values

type Fields = Mapping[str, Field]
type Vector = pa.ChunkedArray
FUNCTIONS: dict[str, tuple[Callable[..., pa.Array], str]] = {}
TEST = (
    "STRUCT(t2 DOUBLE, f DOUBLE, df1 DOUBLE, df2 DOUBLE, "
    "p_value DOUBLE, log_p_value DOUBLE, d2 DOUBLE, method VARCHAR, status VARCHAR)"
)


def _returning(result: str) -> Callable[[Callable[..., Fields]], Callable[..., Fields]]:
    """List a function for DuckDB, which gets all its fields or the first. Null in, null out."""

    def register(compute: Callable[..., Fields]) -> Callable[..., Fields]:
        def function(*arguments):  # type: ignore[no-untyped-def]
            # Annotations here would be read by DuckDB as SQL types.
            try:
                signature(compute).bind(*arguments)
            except TypeError as error:
                raise InputTypeError(f"{compute.__name__}: {error}.") from None
            given = reduce(pc.and_, map(_given, arguments)).to_numpy()
            if not given.any():
                return pa.nulls(len(given))
            with np.errstate(all="ignore"):
                fields = compute(*(argument.filter(given) for argument in arguments))
            frame = result_frame(pl.DataFrame(), fields)
            values = frame.to_struct() if result == TEST else frame.to_series()
            return values.to_arrow().take(pa.array(np.cumsum(given) - 1, mask=~given))

        FUNCTIONS[compute.__name__] = function, result
        return compute

    return register


@_returning("DOUBLE[][]")
def mvn_cov(row: Vector) -> Fields:
    return {"cov": estimates.cov(_state(row))}


@_returning("DOUBLE[][]")
def mvn_corr(row: Vector) -> Fields:
    return {"corr": estimates.corr(_state(row))}


@_returning("DOUBLE")
def mvn_log_likelihood(
    row: Vector, mean: Vector | None = None, cov: Vector | None = None
) -> Fields:
    moments = _state(row).moments
    if mean is None:
        sigma = moments.own_scatter.divided(moments.n_effective).factor()
        return likelihood.log_likelihood(moments, np.zeros_like(moments.mean), sigma).columns()
    if cov is None:
        raise InputTypeError("mvn_log_likelihood takes both mean and cov, or neither.")
    matrices = _numbers(cov, "cov", moments.p, moments.p)
    if fault := covariance_fault(matrices, np.zeros_like(moments.mean)):
        raise InputError(f"cov is no covariance matrix: it {fault[1]}.")
    offset = moments.offset_from(_numbers(mean, "mean", moments.p))
    return likelihood.log_likelihood(moments, offset, factorise(matrices)).columns()


@_returning(TEST)
def mvn_hotelling_one_sample(row: Vector, mu: Vector, skewness: Vector | None = None) -> Fields:
    moments, kind = _state(row).moments, _option("skewness", skewness, hotelling.Skewness)
    null, moved = _numbers(mu, "mu", moments.p), Shifts.of(moments).counted
    test, adjusted = hotelling.one_sample(moments, null, kind, moved)
    return _test_fields(test, one_sample_methods("one_sample", adjusted))


@_returning(TEST)
def mvn_hotelling_two_sample(a: Vector, b: Vector, covariance: Vector | None = None) -> Fields:
    first, second, kind = _state(a), _state(b), _option("covariance", covariance, ErrorCovariance)
    for key in set(first.windowed) & set(second.windowed):
        if not first.keys[key].equals(second.keys[key]):
            raise InputError(
                f"Rolling windows over {key!r} share rows, so they cannot be tested against each "
                "other."
            )
    left, right = first.moments, second.select(first.columns).moments
    ours, theirs = Shifts.of(left), Shifts.of(right)
    moved = np.where(ours.significant | theirs.significant, ours.size - theirs.size, 0)
    test, separate = hotelling.two_sample(left, right, kind, moved=moved if moved.any() else None)
    return _test_fields(test, methods(separate))


def _option(name: str, values: Vector | None, choices: Any) -> Any:
    """The one value that an option has in every row; "auto" if it is left out."""
    value, *others = ["auto"] if values is None else values.unique().to_pylist()
    check_choice(name, (value, *others) if others else value, choices)
    return value


def _test_fields(test: hotelling.HotellingTest, method: Field) -> Fields:
    """In the order of `TEST`."""
    numbers = ("t2", "f", "df1", "df2", "p_value", "log_p_value", "d2")
    return {**{name: vars(test)[name] for name in numbers}, "method": method, "status": test.status}


def _given(argument: Vector) -> Vector:
    """An outer join's unmatched row arrives as a struct of nulls."""
    fields = argument.flatten() if pa.types.is_struct(argument.type) else [argument]
    return reduce(pc.or_, [field.is_valid() for field in fields])


def _state(rows: Vector) -> State:
    if not pa.types.is_struct(rows.type):
        raise InputTypeError(
            "Pass a whole row of statistics by its table's alias, as in mvn_cov(s); got "
            f"{rows.type}."
        )
    table = pa.Table.from_struct_array(rows)
    if not stored_name("scatter", table.column_names) and stored_name(
        "pooled_n", table.column_names
    ):
        raise InputError("A pooled_only fit has no scatter for each row. Open it with mvn.load.")
    known = [name for name, dtype in polars_schema(table.schema).items() if dtype != pl.Object]
    return read_rows(frame_of(known, (pl.Series(table[name]) for name in known)))


def _numbers(values: Vector, name: str, *shape: int) -> Floats:
    return read_values(pl.Series(name, values), np.ones(len(values), bool), shape)
