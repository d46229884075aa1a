"""Process monitoring: learn normal running, raise alarms on new rows, and name the cause."""

import numpy as np
import polars as pl

import polars_mvn as mvn

rng, sensors = np.random.default_rng(0), ["pressure", "temperature", "flow", "torque"]


def readings(rows):
    load = rng.normal(size=(rows, 1))
    values = pl.DataFrame(load + 0.2 * rng.normal(size=(rows, 4)), sensors)
    return values.with_columns(line=pl.Series(rng.choice(["north", "south"], rows)))


baseline = mvn.fit(readings(2000), group_by="line")
print(baseline.control_limit(0.001, rows="new"))

# From row 700 the flow reads high: well inside its own range, but out of step with the rest.
today = readings(1000).with_row_index("t").with_columns(pl.col("flow") + 1.2 * (pl.col("t") >= 700))

blame = pl.concat_list(pl.col("contributions").struct.unnest()).list.arg_max()
alarms = (
    today.lazy()
    .filter(baseline.outlier_p_value(rows="new") < 0.001)
    .with_columns(baseline.contributions())
    .with_columns(cause=blame.replace_strict(dict(enumerate(sensors))))
)
print(alarms.group_by("cause").agg(alarms=pl.len(), first=pl.min("t")).sort("cause").collect())
