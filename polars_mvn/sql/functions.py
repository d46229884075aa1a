"""The scalar functions over rows of statistics, with the formulas and defaults of `Fit`."""

from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa

from polars_mvn.analyses import estimates
from polars_mvn.analyses.adjustments import Covariates, Ratios, read_models, read_ratios
from polars_mvn.analyses.arguments import covariates_first
from polars_mvn.analyses.differences import Comparison, compare_outcomes, t_test_frame
from polars_mvn.analyses.one_sample import one_sample_methods
from polars_mvn.analyses.regression import Regression
from polars_mvn.analyses.unequal_covariances import methods
from polars_mvn.arrays import Array, Floats
from polars_mvn.core.linalg import factorise
from polars_mvn.core.moments import Moments
from polars_mvn.core.validity import covariance_fault
from polars_mvn.errors import InputError, InputTypeError, check_choice, check_probability
from polars_mvn.formulas import hotelling, likelihood
from polars_mvn.formulas.missing_bias import Shifts
from polars_mvn.formulas.multiplicity import Adjust, adjusted, check_adjust
from polars_mvn.formulas.ratios import with_ratios
from polars_mvn.formulas.unequal_covariances import ErrorCovariance
from polars_mvn.sql import result_types
from polars_mvn.sql.merge import RowLists
from polars_mvn.sql.rows import Rows, flattened, paired, series
from polars_mvn.sql.udf import Function
from polars_mvn.state.frames import Field, array_column, result_frame
from polars_mvn.state.selection import Selection
from polars_mvn.state.stats_frame import read_values, to_stats

type Compute = Callable[..., pa.Array]
FUNCTIONS: list[Function] = []


def _function(name: str, returns: pa.DataType) -> Callable[[Compute], Compute]:
    def listed(compute: Compute) -> Compute:
        FUNCTIONS.append(Function(name, compute, returns))
        return compute

    return listed


@_function("mvn_merge", result_types.STATISTICS)
def merge(statistics: RowLists) -> pa.Array:
    return _structs(to_stats(statistics.merged()), result_types.STATISTICS)


@_function("mvn_cov", result_types.MATRIX)
def cov(s: Rows) -> pa.Array:
    return array_column(estimates.cov(s.estimates())).to_arrow()


@_function("mvn_corr", result_types.MATRIX)
def corr(s: Rows) -> pa.Array:
    return array_column(estimates.corr(s.estimates())).to_arrow()


@_function("mvn_log_likelihood", pa.float64())
def max_log_likelihood(s: Rows) -> pa.Array:
    moments = s.sample().moments
    sigma = moments.own_scatter.divided(moments.n_effective).factor()
    found = likelihood.log_likelihood(moments, np.zeros_like(moments.mean), sigma)
    return pa.array(found.log_likelihood, from_pandas=True)


@_function("mvn_log_likelihood", pa.float64())
def log_likelihood(s: Rows, mean: pa.Array, cov: pa.Array) -> pa.Array:
    moments = s.sample().moments
    matrices = _numbers(cov, "cov", moments.p, moments.p)
    if fault := covariance_fault(matrices, np.zeros_like(moments.mean)):
        raise InputError(f"cov is no covariance matrix: it {fault[1]}.")
    offset = moments.offset_from(_numbers(mean, "mean", moments.p))
    found = likelihood.log_likelihood(moments, offset, factorise(matrices))
    return pa.array(found.log_likelihood, from_pandas=True)


@_function("mvn_hotelling_one_sample", result_types.HOTELLING)
def hotelling_one_sample(
    s: Rows, mu: pa.Array, *, skewness: hotelling.Skewness = "auto"
) -> pa.Array:
    check_choice("skewness", skewness, hotelling.Skewness)
    moments = s.sample().moments
    # Rows share a vector by chance, so each is judged as if it were a fit of its own.
    moved = shifts.counted if (shifts := Shifts.of(moments, groups=1)) else None
    test, skewed = hotelling.one_sample(moments, _numbers(mu, "mu", moments.p), skewness, moved)
    return _hotelling(test, one_sample_methods("one_sample", skewed))


@_function("mvn_hotelling_two_sample", result_types.HOTELLING)
def hotelling_two_sample(
    a: Rows, b: Rows, *, covariance: ErrorCovariance = "auto", covariates: Selection | None = None
) -> pa.Array:
    check_choice("covariance", covariance, ErrorCovariance)
    (first, q), (second, _) = (covariates_first(side, covariates) for side in paired(a, b))
    ours, theirs = Shifts.of(first.moments, groups=2), Shifts.of(second.moments, groups=2)
    moved = ours.minus(theirs) if ours or theirs else None
    test, separate = hotelling.two_sample(first.moments, second.moments, covariance, q, moved)
    return _hotelling(test, methods(separate))


@_function("mvn_differences", pa.list_(result_types.DIFFERENCE))
def differences(
    a: Rows,
    b: Rows,
    *,
    covariance: ErrorCovariance = "auto",
    level: float = 0.95,
    adjust: Adjust = "holm",
    covariates: Covariates | None = None,
    ratios: Ratios | None = None,
) -> pa.Array:
    check_choice("covariance", covariance, ErrorCovariance)
    check_probability("level", level)
    check_adjust(adjust)
    first, second = paired(a, b)
    columns, top, bottom = read_ratios(first, ratios)
    moments = with_ratios(_stacked(first.moments, second.moments), top, bottom)
    pairs, n_a, n_b = np.arange(len(first)), first.moments.n, second.moments.n
    counts: dict[str, Array] = {"n": n_a + n_b, "n_a": n_a, "n_b": n_b}
    found = Comparison(counts, moments, pairs, pairs + len(pairs), None, pairs)
    models, shifts = read_models(columns, covariates), Shifts.of(moments, groups=2)
    outcomes, tests = compare_outcomes(found, models, (top, bottom), shifts, covariance, level)
    p_adjusted = adjusted(tests.p_value.ravel(), np.repeat(pairs, len(outcomes)), adjust)
    variables = [columns[j] for j in outcomes]
    frame = t_test_frame(
        pl.DataFrame(), variables, counts, tests, covariance, p_adjusted.reshape(len(pairs), -1)
    )
    return _lists(_structs(frame, result_types.DIFFERENCE), len(pairs))


@_function("mvn_regress", pa.list_(result_types.COEFFICIENT))
def regress(s: Rows, *, y: Selection, x: Selection | None = None, level: float = 0.95) -> pa.Array:
    model = Regression.of(s.sample(), y, x, "separate", None, level)
    frame = model.frame(model.solve(slice(None)).coefficients(level), "classical")
    return _lists(_structs(frame, result_types.COEFFICIENT), len(s))


@_function("mvn_adjust", result_types.VECTOR)
def adjust(p_values: pa.Array, *, adjust: Adjust = "holm") -> pa.Array:
    check_adjust(adjust)
    items, lengths = flattened(p_values, "p-values, as in mvn_adjust(list(p_value))")
    if not (numbers := series("p_values", items)).dtype.is_numeric() and numbers.count():
        raise InputTypeError(f"P-values must be numbers; got {items.type}.")
    p = numbers.cast(pl.Float64).to_numpy()
    if (wrong := (p < 0) | (p > 1)).any():
        raise InputError(f"A p-value must lie between 0 and 1; got {p[wrong][0]}.")
    found = adjusted(p, np.repeat(np.arange(len(lengths)), lengths), adjust)
    offsets = np.append(0, np.cumsum(lengths))
    return pa.ListArray.from_arrays(offsets, pa.array(found, from_pandas=True))


def _numbers(values: pa.Array, name: str, *shape: int) -> Floats:
    return read_values(series(name, values), np.ones(len(values), bool), shape)


def _stacked(a: Moments, b: Moments) -> Moments:
    """The groups of `a`, then as many of `b`."""
    with_dropped = a.dropped_moments is not None or b.dropped_moments is not None
    both = Moments.zeros(2 * len(a), a.p, pooled_only=False, with_dropped=with_dropped)
    for name, values in both.per_group.items():
        for half, side in zip(np.split(values, 2), (a, b), strict=True):
            half[...] = side.per_group.get(name, np.nan if name == "third" else 0)
    return both


def _hotelling(test: hotelling.HotellingTest, method: Field) -> pa.Array:
    frame = result_frame(pl.DataFrame(), {"method": method, **test.columns()})
    return _structs(frame, result_types.HOTELLING)


def _structs(frame: pl.DataFrame, dtype: pa.StructType) -> pa.Array:
    """The rows of `frame`, with null for a field that it lacks."""
    columns = {column.name: column.to_arrow() for column in frame}
    fields = [columns.get(field.name, pa.nulls(len(frame))).cast(field.type) for field in dtype]
    return pa.StructArray.from_arrays(fields, fields=list(dtype))


def _lists(values: pa.Array, size: int) -> pa.Array:
    """`size` lists of equal length."""
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, len(values) // size), values)
