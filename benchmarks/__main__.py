import argparse
import importlib
import platform
from importlib.metadata import version

import polars as pl
import psutil

from benchmarks import harness

SUITES = [
    "fit",
    "overheads",
    "methods",
    "memory",
    "scoring",
    "calibration_charts",
    "regression",
    "incomplete",
    "sql",
    "cluster",
    "public_data",
    "calibration_covariances",
    "calibration_differences",
    "calibration_means",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="suite", help=", ".join(SUITES))
    parser.add_argument("--only", default="", help="run the rows whose name contains this")
    arguments = parser.parse_args()
    harness.ONLY = arguments.only
    libraries = ["polars", "pyarrow", "duckdb", "numpy", "scipy", "numba", "pandas"]
    print(
        f"{pl.thread_pool_size()} threads, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Python {platform.python_version()},",
        ", ".join(f"{name} {version(name)}" for name in libraries),
    )
    for suite in arguments.suites or SUITES:
        importlib.import_module(f"benchmarks.{suite}").main()
