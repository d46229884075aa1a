"""`fit` against its peers and against only reading the input."""

import math
import statistics
import warnings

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
    }


def main():
    peers, results = ["Polars", "DuckDB", "pandas", "NumPy"], []
    table("Seconds (peak MB)", "workload", *entries(WORKLOADS[0]), "best peer ÷ fit", "fit ÷ read")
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
            peer / seconds["fit"],
            seconds["fit"] / seconds["read"] if "read" in seconds else "",
        )
        results.append({"workload": workload.name, "peer": peer, **seconds})
    if results:
        print(
            "\nGeometric mean of best peer ÷ fit: "
            f"{statistics.geometric_mean(r['peer'] / r['fit'] for r in results):.2f}"
        )
