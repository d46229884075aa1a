"""The pairwise fit: one pass that keeps the moments of each pair in the rows that have both."""

from dataclasses import replace

from polars_mvn.estimators.missing_values import report_dropped
from polars_mvn.estimators.plain import require_rows
from polars_mvn.scan.embeddings import mark_constant_elements
from polars_mvn.scan.pairwise_reducer import PairwiseReducer
from polars_mvn.scan.reducer import Scan
from polars_mvn.state.row_number_columns import noting_counters, without_counters
from polars_mvn.state.state import State


def fit_pairwise(scan: Scan) -> State:
    state = require_rows(scan.run(PairwiseReducer))
    mark_constant_elements(state, scan.plan.measured)
    state = without_counters(noting_counters(scan.plan.noted(state)))
    report_dropped(scan, int(state.moments.n.sum()), int(state.moments.dropped.sum()))
    return replace(state, notes=replace(state.notes, estimator="pairwise"))
