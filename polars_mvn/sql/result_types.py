"""The types that the SQL functions return, which DuckDB must know before any row is read."""

import pyarrow as pa

from polars_mvn.sql.literals import identifier

VECTOR = pa.list_(pa.float64())
MATRIX = pa.list_(VECTOR)
NAMES = pa.list_(pa.string())
# Every other field is a number.
_TYPES = {
    **dict.fromkeys(["variable", "term", "method", "status", "fit_notes"], pa.string()),
    **dict.fromkeys(["n", "n_a", "n_b", "n_dropped"], pa.int64()),
    **dict.fromkeys(["mean", "mean_residual", "noise", "third_moment"], VECTOR),
    **dict.fromkeys(["scatter", "dropped_moments"], MATRIX),
    **dict.fromkeys(["columns", "rolling_keys"], NAMES),
    "format_version": pa.int32(),
}


_SQL_NAMES = {
    pa.float64(): "DOUBLE",
    pa.int64(): "BIGINT",
    pa.int32(): "INTEGER",
    pa.string(): "VARCHAR",
}


def sql_type(dtype: pa.DataType) -> str:
    if pa.types.is_struct(dtype):
        return f"STRUCT({', '.join(f'{identifier(f.name)} {sql_type(f.type)}' for f in dtype)})"
    return f"{sql_type(dtype.value_type)}[]" if pa.types.is_list(dtype) else _SQL_NAMES[dtype]


def _struct(names: str) -> pa.StructType:
    return pa.struct([(name, _TYPES.get(name, pa.float64())) for name in names.split()])


# It starts with the columns of `mvn_stats`.
STATISTICS = _struct("""
    n n_dropped columns mean scatter noise format_version third_moment dropped_moments
    mean_residual weight_sum weight_square_sum degrees_of_freedom rolling_keys fit_notes
""")
HOTELLING = _struct("t2 f df1 df2 p_value log_p_value d2 method status")
DIFFERENCE = _struct("""
    variable lift lift_lower lift_upper n n_a n_b mean_a mean_b method statistic df2 log_p_value
    std_error lower upper estimate p_value p_adjusted status
""")
COEFFICIENT = _struct("""
    variable term n method r2 sigma lower upper statistic df2 log_p_value estimate std_error
    p_value status
""")
