"""`fit` against its peers and against only reading the input."""

import math
import statistics
import warnings
from functools import partial

import numpy as np

from benchmarks import contenders
from benchmarks.harness import apart, best, figure, peak_memory, row, table, timed, wanted
from benchmarks.workloads import WORKLOADS

# Seconds after which a contender's process is stopped, and after which a run is not repeated.
PATIENCE, SLOW = 12, 2.5
# Past this width, p² aggregates are not attempted.
MOST_AGGREGATED = 128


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
    relation, aggregated = workload.stored == "DuckDB table", workload.p <= MOST_AGGREGATED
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


def summary(results):
    """Each result has a workload, its best peer's seconds, and the seconds of each column."""
    ratios = [result["peer"] / result["fit"] for result in results]
    over_read = [result["fit"] / result.get("read", math.nan) for result in results]
    narrow = [
        ratio
        for ratio, workload in zip(
            over_read, (result["workload"] for result in results), strict=True
        )
        if not workload.in_memory and workload.p <= 32 and workload.groups <= 5000
    ]
    met = sum(a >= 2 or b <= 1.25 for a, b in zip(ratios, over_read, strict=True))
    print(f"\nGeometric mean of best peer ÷ fit: {statistics.geometric_mean(ratios):.2f}")
    print(f"Twice the best peer, or within 1.25 of reading: {met} of {len(results)}")
    if narrow:
        print(
            f"Narrow files within 1.4 of reading: {sum(ratio <= 1.4 for ratio in narrow)} of "
            f"{len(narrow)}, with median {statistics.median(narrow):.2f}"
        )


def main():
    peers, results = ["Polars", "DuckDB", "pandas", "NumPy"], []
    print(f"\nBLAS does {(rate := apart(multiply_adds)) / 1e9:.1f} billion multiply-adds a second.")
    ratios = ["best peer ÷ fit", "fit ÷ read"]
    table("Seconds (peak MB)", "workload", *entries(WORKLOADS[0]), "arithmetic", *ratios)
    for workload in filter(lambda workload: wanted(workload.name), WORKLOADS):
        apart(workload.path)
        cells, seconds, answers = [], {}, {}
        for name, forms in entries(workload).items():
            runs = [
                run for form in forms if (run := apart(measure, form, workload, patience=PATIENCE))
            ]
            if runs:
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
        row(
            workload.name,
            *cells,
            round(workload.rows * workload.p * (workload.p + 1) / 2 / rate, 3),
            peer / seconds["fit"],
            seconds["fit"] / seconds["read"] if "read" in seconds else "",
        )
        results.append({"workload": workload, "peer": peer, **seconds})
    if results:
        summary(results)
