"""The plain fit: one pass that keeps each group's moments."""

from dataclasses import replace
from functools import partial

from polars_mvn.errors import TooFewRowsError
from polars_mvn.estimators.missing_values import report_dropped, require_unbiased
from polars_mvn.scan.embeddings import mark_constant_elements
from polars_mvn.scan.engines.savings import preload
from polars_mvn.scan.moments_reducer import MomentsReducer
from polars_mvn.scan.plan import Plan
from polars_mvn.scan.reducer import Scan
from polars_mvn.scan.weights import require_weight
from polars_mvn.state.row_number_columns import noting_counters, without_counters
from polars_mvn.state.state import State


def fit(scan: Scan, *, pooled_only: bool = False) -> State:
    """The state, unless it has no rows or dropping some biased it. Warns if many were dropped."""
    return without_counters(summarise(scan, pooled_only=pooled_only))


def summarise(scan: Scan, *, pooled_only: bool) -> State:
    """As `fit`, with all the planned columns: row counters are only noted."""
    plan = scan.plan
    preload(scan.expected_rows or 0, plan.width, len(plan.keys))
    make = partial(reducer(plan), pooled_only=pooled_only and bool(plan.keys))
    return finish(scan, require_rows(scan.run(make)))


def reducer(plan: Plan) -> partial[MomentsReducer]:
    # A counter runs through the dropped rows too.
    with_dropped = plan.missing == "auto" or bool(plan.notes.default_integers)
    return partial(MomentsReducer, with_dropped=with_dropped)


def finish(scan: Scan, state: State) -> State:
    """Note and check what shows only in the `state` of all the scan's rows."""
    plan = scan.plan
    if plan.weight:
        require_weight(state, plan.weight.name)
    mark_constant_elements(state, plan.measured)
    state = noting_counters(plan.noted(state))
    if plan.missing != "auto":
        state = replace(state, moments=replace(state.moments, dropped_moments=None))
    elif state.moments.dropped_moments is not None:
        require_unbiased(without_counters(state))
    report_dropped(scan, int(state.moments.n.sum()), int(state.moments.dropped.sum()))
    return state


def require_rows[Outcome](outcome: Outcome | None) -> Outcome:
    if outcome is None:
        raise TooFewRowsError(
            "The source has no rows with values. A filter may match nothing, every weight may be "
            "zero, or an Arrow stream may have been read already."
        )
    return outcome
