"""`fit` against its peers and against only reading the input."""

import math
import statistics
import warnings
from collections import Counter
from functools import partial

import numpy as np

from benchmarks import contenders
from benchmarks.harness import apart, best, figure, peak_memory, row, table, timed, wanted
from benchmarks.workloads import WORKLOADS

# Seconds after which a contender's process is stopped, and after which a run is not repeated.
PATIENCE, SLOW = 12, 2.5
# Past this width, p² aggregates are not attempted.
MAX_AGGREGATED = 128


def measure(contender, workload):
    """The best seconds, the peak MB of the first run, and the checksum."""
    warnings.simplefilter("ignore")
    work = contender(workload)
    with peak_memory() as peak:
        first, answer = timed(work)
    checksum, answer = answer() if callable(answer) else None, None
    # Our first run includes loading Numba, which the start-up benchmark times.
    again = first < SLOW or contender in (contenders.ours, contenders.ours_lazy)
    return min(first, best(work, 6, 1.2)[0]) if again else first, peak[0], checksum


def entries(workload):
    """The forms that each column of the table is the best of."""
    relation, aggregated = workload.stored == "DuckDB table", workload.p <= MAX_AGGREGATED
    parquet = not workload.in_memory and workload.stored != "Arrow IPC"
    engines = [contenders.polars] + [contenders.polars_in_memory] * workload.in_memory
    return {
        "fit": [contenders.ours],
        "LazyFrame": [contenders.ours_lazy] * (not workload.in_memory),
        "read": [contenders.read_polars] * (not workload.in_memory)
        + [contenders.read_arrow] * (parquet or relation),
        "Polars": engines * (aggregated and not relation),
        "DuckDB": [contenders.duckdb] * aggregated,
        # With this many groups, the peers that loop over them cannot finish in time.
        "pandas": [contenders.pandas]
        * (workload.values != "embedding" and not relation and workload.groups < 10**5),
        "NumPy": [contenders.numpy] * (workload.groups < 10**6),
        "means": [contenders.means] * (workload.values != "embedding" and not relation),
    }


def multiply_adds():
    """How many a second BLAS does on all cores, at its best."""
    x = np.ones((3000, 3000))
    return 3000**3 / best(partial(np.matmul, x, x.copy()), 4)[0]


def allowances(result):
    """The seconds that each target which applies to a workload allows it."""
    workload, read = result["workload"], result.get("read", 0)
    allowed = {"2× the peer, or 1.25× reading": max(result["peer"] / 2, 1.25 * read)}
    if not workload.in_memory and workload.p <= 32 and workload.groups <= 5000:
        allowed["1.4× reading"] = 1.4 * read
    if workload.p >= 64 and (streaming := [result[k] for k in ("Polars", "DuckDB") if k in result]):
        allowed["10× Polars and DuckDB"] = min(streaming) / 10
    return allowed


def summary(results):
    """Each result has a workload, its best peer's seconds, and the seconds of each column."""
    bounds = ["fit", "LazyFrame", "PyArrow's read", "means", "arithmetic"]
    table("Rows that miss, seconds", "workload", "target", "allowed", *bounds)
    applied, met = Counter(), Counter()
    for result in results:
        for target, allowed in allowances(result).items():
            applied[target] += 1
            met[target] += result["fit"] <= allowed
            if result["fit"] > allowed:
                row(result["workload"].name, target, allowed, *(result.get(k, "") for k in bounds))
    ratios = [result["peer"] / result["fit"] for result in results]
    print(f"\nGeometric mean of best peer ÷ fit: {statistics.geometric_mean(ratios):.2f}")
    for target, count in applied.items():
        print(f"{target}: {met[target]} of {count}")


def main():
    peers, results = ["Polars", "DuckDB", "pandas", "NumPy"], []
    print(f"\nBLAS does {(rate := apart(multiply_adds)) / 1e9:.1f} billion multiply-adds a second.")
    ratios = ["best peer ÷ fit", "fit ÷ read"]
    table("Seconds (peak MB)", "workload", *entries(WORKLOADS[0]), "arithmetic", *ratios)
    for workload in filter(lambda workload: wanted(workload.name), WORKLOADS):
        apart(workload.path)
        cells, seconds, answers = [], {}, {}
        for name, forms in entries(workload).items():
            runs = {form: apart(measure, form, workload, patience=PATIENCE) for form in forms}
            if runs.get(contenders.read_arrow):
                seconds["PyArrow's read"] = runs[contenders.read_arrow][0]
            if runs := list(filter(None, runs.values())):
                seconds[name], peak, answers[name] = min(runs)
            cells.append(
                f"{figure(seconds[name])} ({peak:,.0f})" if runs else "stopped" if forms else ""
            )
        for name, answer in answers.items():
            # Polars returns Float32 for Float32.
            tolerance = 1e-4 if name == "Polars" and workload.values == "Float32" else 1e-8
            if answer is not None and not math.isclose(answer, answers["fit"], rel_tol=tolerance):
                raise SystemExit(
                    f"{workload.name}: {name} gives {answer}, and fit {answers['fit']}."
                )
        peer = min(seconds.get(name, math.inf) for name in peers)
        seconds["arithmetic"] = round(workload.rows * workload.p * (workload.p + 1) / 2 / rate, 3)
        row(
            workload.name,
            *cells,
            seconds["arithmetic"],
            peer / seconds["fit"],
            seconds["fit"] / seconds["read"] if "read" in seconds else "",
        )
        results.append({"workload": workload, "peer": peer, **seconds})
    if results:
        summary(results)
