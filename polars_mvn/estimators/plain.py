"""The plain fit: one pass that keeps each group's moments."""

import inspect
import warnings
from dataclasses import replace
from functools import partial

from polars_mvn.errors import DroppedRowsWarning, TooFewRowsError
from polars_mvn.scan.embeddings import mark_constant_elements
from polars_mvn.scan.engines.choice import preload
from polars_mvn.scan.moments_reducer import MomentsReducer
from polars_mvn.scan.reducer import Scan
from polars_mvn.state.counters import noting_counters, without_counters
from polars_mvn.state.state import State

WARNING_SHARE = 0.1


def fit(scan: Scan, *, pooled_only: bool = False) -> State:
    """The state, unless it has no rows. Warns if many were dropped."""
    return without_counters(summarise(scan, pooled_only=pooled_only))


def summarise(scan: Scan, *, pooled_only: bool) -> State:
    """As `fit`, with all the planned columns: row counters are only noted."""
    plan = scan.plan
    preload(scan.expected_rows or 0, plan.width, len(plan.keys))
    reducer = partial(
        MomentsReducer,
        pooled_only=pooled_only and bool(plan.keys),
        # A counter runs through the dropped rows too.
        with_dropped=plan.missing == "auto" or bool(plan.notes.default_integers),
    )
    state = require_rows(scan.run(reducer))
    report_dropped(scan, int(state.moments.n.sum()), int(state.moments.dropped.sum()))
    mark_constant_elements(state, plan.measured)
    state = noting_counters(plan.noted(state))
    if plan.missing != "auto":
        state = replace(state, moments=replace(state.moments, dropped_moments=None))
    return state


def require_rows[Outcome](outcome: Outcome | None) -> Outcome:
    if outcome is None:
        raise TooFewRowsError(
            "The source has no rows with values. A filter may match nothing, every weight may be "
            "zero, or an Arrow stream may have been read already."
        )
    return outcome


def report_dropped(scan: Scan, kept: int, dropped: int) -> None:
    if dropped <= WARNING_SHARE * (kept + dropped):
        return
    worst = [f"{name!r} in {count:,}" for name, count in scan.missing.most_common(12)]
    advice = (
        f"null or NaN values are in {', '.join(worst)} of them. Leave sparse columns out "
        "with columns=, or keep incomplete rows with fit_em."
    )
    if not kept:
        raise TooFewRowsError(f"Every row is incomplete, so none of {dropped:,} is left: {advice}")
    share = dropped / (kept + dropped)
    message = f"Dropped {dropped:,} of {kept + dropped:,} rows ({share:.0%}): {advice}"
    warnings.warn(message, DroppedRowsWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """The stack level of the nearest code outside this package."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("polars_mvn."):
        frame, level = frame.f_back, level + 1
    return level
