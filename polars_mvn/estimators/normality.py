"""Tests of normality, in two passes: one for mean and covariance, one for higher powers."""

import threading

import numpy as np
import polars as pl

from polars_mvn.arrays import Array, diagonal
from polars_mvn.core.linalg import ARITHMETIC_NOISE, dot
from polars_mvn.core.status import Status, answered, flag
from polars_mvn.core.tails import chi2_tail
from polars_mvn.errors import InputError, ReadError, TooLargeError
from polars_mvn.estimators.plain import checked, scan
from polars_mvn.formulas import normality as formulas
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.runtime.memory import require_memory
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.batcher import Batcher
from polars_mvn.scan.deviations import deviations
from polars_mvn.scan.lookup import Lookup
from polars_mvn.scan.plan import Plan, element_count
from polars_mvn.scan.stream import stream
from polars_mvn.sources.base import Source
from polars_mvn.state.frames import long_frame, text
from polars_mvn.state.refusals import require_group
from polars_mvn.state.state import State

# The third moments take about p³/3 products a row, and as many values a group.
MAX_COLUMNS = 100


def normality(source: Source, plan: Plan, progress: bool | None) -> pl.DataFrame:
    if not source.repeatable:
        raise InputError(
            "normality reads its source twice, and a stream can be read only once. Save it to a "
            "file or collect it first. It has not been read."
        )
    _require_narrow(sum(element_count(column.dtype) or 0 for column in plan.measured))
    state = checked(
        scan(
            source,
            Batcher(plan),
            pooled_only=False,
            progress=progress,
            prepare=_narrow,
        )
    )
    powers, n, p = _Powers(state), state.moments.n, len(state.columns)
    stream(source, Batcher(plan), powers.add, progress=progress)
    powers.require_unchanged()

    def work(rows: slice) -> dict[str, Array]:
        tests = formulas.normality_tests(powers.sums[rows], n[rows].astype(float), p)
        fields = {name: np.stack([test[name] for test in tests], axis=1) for name in tests[0]}
        short = flag(
            (n[rows, None] < formulas.MIN_ROWS) & np.array([False, False, True]),
            Status.TOO_FEW_ROWS,
        )
        return answered(
            np.maximum(powers.status[rows, None], short),
            **fields,
            **chi2_tail(fields["chi2"], fields["df1"]),
        )

    fields = blockwise(work, len(state), formulas.power_count(p))
    return long_frame(
        state.keys,
        {"test": text(formulas.TESTS), "n": n, **fields},
        groups=len(state),
        each=len(formulas.TESTS),
    )


class _Powers:
    """The second pass's consumer."""

    def __init__(self, state: State) -> None:
        self._state, moments, p = state, state.moments, len(state.columns)
        require_memory(
            8 * len(state) * formulas.power_count(p),
            f"The third moments of {len(state):,} groups × {p} columns",
            "Use fewer columns or groups.",
        )

        def work(rows: slice) -> dict[str, Array]:
            sigma = moments.own_scatter.take(rows).divided(moments.n[rows])
            return {"map": formulas.standardiser(sigma.matrix), "status": sigma.factor().status}

        fields = blockwise(work, len(state), 8 * p * p)
        self._maps, self.status = fields["map"], fields["status"]
        require_group("tests of normality", state, self.status)
        self.sums, self._n = np.zeros((len(state), formulas.power_count(p))), np.zeros(len(state))
        self._lookup, self._lock = Lookup(state.keys), threading.Lock()

    def add(self, batch: Batch) -> None:
        moments, batch = self._state.moments, batch.screened()
        if batch.p != moments.p or (ids := self._lookup.ids(batch)).min() < 0:
            raise _changed("It has columns or groups that it had not")
        if batch.incomplete is not None:
            ids = np.where(batch.incomplete, -1, ids)
        for groups, rows, values in deviations(batch, ids, moments.mean, moments.residual):
            weights = (
                None if batch.weights is None else batch.weights[rows].reshape(len(groups), -1)
            )
            sums = formulas.power_sums(self._maps[groups] @ values.swapaxes(1, 2), weights)
            with self._lock:
                self.sums[groups] += sums
                self._n[groups] += values.shape[1] if weights is None else weights.sum(axis=1)

    def require_unchanged(self) -> None:
        """The same rows, standardised by their own moments, have mean 0 and variance 1."""
        moments, p = self._state.moments, len(self._state.columns)
        with np.errstate(all="ignore"):
            off = np.abs(self.sums[:, : 2 * p] / moments.n[:, None] - np.repeat([0, 1], p)).max(
                axis=1
            )
            inflation = (
                dot(np.einsum("gij,gij->gj", self._maps, self._maps), diagonal(moments.scatter))
                / moments.n
            )
        changed = (self._n != moments.n) | (
            (self.status == Status.OK) & ~(off <= ARITHMETIC_NOISE * inflation)
        )
        if changed.any():
            raise _changed(f"The rows of {self._state.label(int(changed.argmax()))} differ")


def _narrow(batch: Batch) -> Batch:
    _require_narrow(batch.p)
    return batch


def _require_narrow(p: int) -> None:
    if p > MAX_COLUMNS:
        raise TooLargeError(
            f"normality takes at most {MAX_COLUMNS} columns, as its work grows with their cube; "
            f"got {p:,}. Test some of them, or a few principal components."
        )


def _changed(how: str) -> ReadError:
    return ReadError(f"The source changed between the two passes. {how}. Collect or save it first.")
