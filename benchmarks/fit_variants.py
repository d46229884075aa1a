"""The `fit` benchmark on other keys, dtypes and ways of storing the rows."""

from benchmarks.fit import compare
from benchmarks.workloads import VARIANTS


def main():
    compare(VARIANTS)
