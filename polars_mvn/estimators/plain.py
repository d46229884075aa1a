"""A whole scan, from source to state, and what the caller should hear about it."""

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from polars_mvn.arrays import Floats, diagonal
from polars_mvn.core.moments import Moments, rounding_noise
from polars_mvn.errors import DroppedRowsWarning, TooFewRowsError
from polars_mvn.runtime.blocks import each_block
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.batcher import Batcher
from polars_mvn.scan.stream import stream
from polars_mvn.scan.summary import Summary
from polars_mvn.sources.base import Source
from polars_mvn.state.combine import merge_states
from polars_mvn.state.state import State

WARNING_SHARE = 0.1


@dataclass(frozen=True)
class Scanned:
    """The state, unless no row came, and how many rows lack each column."""

    state: State | None
    missing: Counter[str]


def scan(
    source: Source,
    batcher: Batcher,
    *,
    pooled_only: bool,
    progress: bool | None,
    prepare: Callable[[Batch], Batch] = lambda batch: batch,
) -> Scanned:
    summary = Summary(
        pooled_only=pooled_only and bool(batcher.plan.keys),
        expected_rows=lambda: source.expected_rows,
    )
    stream(
        source,
        batcher,
        lambda batch: summary.add(prepare(batch)),
        progress=progress,
    )
    batcher.require_drained()
    if (result := summary.finish()) is None:
        return Scanned(None, batcher.missing)
    keys, moments = result
    _fill_noise(moments, batcher.epsilon)
    return Scanned(State(keys, batcher.columns, moments), batcher.missing)


def merge_scanned(parts: Sequence[Scanned]) -> Scanned:
    states = [part.state for part in parts if part.state is not None]
    return Scanned(
        merge_states(states) if states else None, sum((part.missing for part in parts), Counter())
    )


def require_rows(scanned: Scanned) -> State:
    if scanned.state is None:
        raise TooFewRowsError(
            "The source has no rows with values. A filter may match nothing, every weight may be "
            "zero, or an Arrow stream may have been read already."
        )
    return scanned.state


def checked(scanned: Scanned) -> State:
    """The state, unless it has no rows. Warns if many were dropped."""
    state = require_rows(scanned)
    kept, dropped = int(state.moments.n.sum()), int(state.moments.dropped.sum())
    if dropped > WARNING_SHARE * (kept + dropped):
        worst = [f"{name!r} in {count:,}" for name, count in scanned.missing.most_common(12)]
        advice = (
            f"null or NaN values are in {', '.join(worst)} of them. Leave sparse columns out "
            "with columns=, or keep incomplete rows with fit_em."
        )
        if not kept:
            raise TooFewRowsError(
                f"Every row has a missing value, so none of {dropped:,} is left: {advice}"
            )
        share = dropped / (kept + dropped)
        message = f"Dropped {dropped:,} of {kept + dropped:,} rows ({share:.0%}): {advice}"
        warnings.warn(message, DroppedRowsWarning, stacklevel=_callers_level())
    return state


def _fill_noise(moments: Moments, epsilon: Floats) -> None:
    variance = (
        diagonal(moments.scatter) / max(int(moments.n.sum()), 1) if moments.pooled_only else None
    )

    def work(rows: slice) -> None:
        n = moments.n[rows]
        squares = diagonal(moments.scatter[rows]) if variance is None else np.outer(n, variance)
        moments.noise[rows] = rounding_noise(n, moments.mean[rows], squares, epsilon)

    each_block(work, len(moments), moments.p)


def _callers_level() -> int:
    """The stack level of the nearest code outside this package."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("polars_mvn."):
        frame, level = frame.f_back, level + 1
    return level
