"""Process monitoring: learn a baseline from dirty history, raise alarms, and name the cause."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import polars_mvn as mvn

rng, sensors = np.random.default_rng(0), ["pressure", "temperature", "flow", "torque"]
folder = Path(tempfile.mkdtemp(prefix="monitoring"))
history = folder / "history.parquet"


def readings(rows, fault):
    """Four sensors that follow one load. Under a `fault` the south line's flow reads high."""
    load = rng.normal(size=(rows, 1))
    values = pl.DataFrame(load + 0.2 * rng.normal(size=(rows, 4)), sensors)
    lines = values.with_columns(line=pl.Series(rng.choice(["north", "south"], rows)))
    return lines.with_columns(pl.col("flow") + fault * (pl.col("line") == "south"))


# 1. The baseline. Nobody noticed that the flow meter was broken for a quarter of the history.
readings(20_000, fault=2.5 * (pl.row_index() < 5000)).write_parquet(history)
robust = mvn.fit_robust(history, group_by="line")
print(robust)
robust.plot.distances(history).save(folder / "history.html")
robust.save(folder / "baseline.parquet")

# 2. Scoring, in a later job. From row 700 the flow is within its range, but out of step.
baseline = mvn.load(folder / "baseline.parquet")
today = readings(1000, fault=1.2 * (pl.row_index() >= 700)).with_row_index("t")


def alarms(fit):
    limits = fit.control_limit(0.001, rows="new").select("line", "upper")
    return today.join(limits, "line").filter(fit.mahalanobis_squared() > pl.col("upper"))


plain = mvn.fit(history, group_by="line")
print(f"{len(alarms(baseline))} alarms, where a plain baseline raises {len(alarms(plain))}")

# 3. Charts: of single rows, and of their moving average, which also finds smaller shifts.
chart = baseline.plot.control_chart(today, rows="new", alpha=0.001, x="t")
chart.save(folder / "today.html")
baseline.plot.mewma(today, run_length=1000, x="t").save(folder / "today_mewma.html")
print(f"The charts are in {folder}")

# 4. The cause of each alarm is the column that contributes most to its distance.
leading = pl.concat_list(baseline.contributions().struct.unnest()).list.arg_max()
explained = alarms(baseline).with_columns(cause=leading.replace_strict(dict(enumerate(sensors))))
print(explained.group_by("line", "cause").agg(alarms=pl.len(), first=pl.min("t")).sort("first"))
