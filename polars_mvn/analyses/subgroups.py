"""The groups of a fit as the subgroups of a control chart."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from polars_mvn.arrays import Ints
from polars_mvn.core.merge import merge_by
from polars_mvn.core.status import Status, flag
from polars_mvn.errors import (
    InputError,
    InputTypeError,
    NotFoundError,
    TooFewRowsError,
    check_probability,
    listing,
)
from polars_mvn.formulas.missing_bias import Shifts, biased
from polars_mvn.formulas.outliers import wishart_dof
from polars_mvn.formulas.subgroups import SubgroupTest, subgroup_test
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.by_name import subset
from polars_mvn.state.frames import Field, null_where, result_frame, struct_of, text
from polars_mvn.state.keys import positions
from polars_mvn.state.refusals import require_group, require_stratum
from polars_mvn.state.selection import Selection, choose_names
from polars_mvn.state.state import State
from polars_mvn.state.strata import Strata
from polars_mvn.state.windows import require_own_window

WHAT = "the subgroups' T²"


class AnyFit(Protocol):
    @property
    def _state(self) -> State: ...


@dataclass(frozen=True)
class Subgroups:
    """Each group's `test`, in a chart for each value of the keys `within`."""

    state: State
    within: list[str]
    method: str
    test: SubgroupTest

    @classmethod
    def of(
        cls, state: State, alpha: float, reference: AnyFit | None, within: Selection | None
    ) -> Subgroups:
        check_probability("alpha", alpha)
        state.require_groups()
        names = choose_names(state.keys.schema, within, "within")
        if reference is None:
            baseline = Strata.of(state, names)
            _require_subgroups(baseline)
            test = _test(state, baseline, baseline.ids, alpha, included=True)
            return cls(state, names, "phase_1", test)
        if not isinstance(other := getattr(reference, "_state", None), State):
            raise InputTypeError(
                f"reference must be a fit of the baseline's rows; got {type(reference).__name__!r}."
            )
        if within is None and set(other.keys.columns) < set(state.keys.columns):
            names = other.keys.columns
        baseline, ids = _matched(state, other, names)
        return cls(state, names, "phase_2", _test(state, baseline, ids, alpha, included=False))

    def leading(self) -> pl.Series:
        """The column that contributes most in each subgroup."""
        names = text(self.state.columns)[self.test.contributions.argmax(axis=1)]
        return null_where(names, self.test.status != Status.OK)

    def frame(self) -> pl.DataFrame:
        test, failed = self.test, self.test.status != Status.OK
        fields: dict[str, Field] = {
            "n": self.state.moments.n,
            "t2": test.t2,
            "method": self.method,
            "log_p_value": test.log_p_value,
            "contributions": struct_of(self.state.columns, test.contributions.T, failed),
            "upper": test.upper,
            "p_value": test.p_value,
            "variable": self.leading(),
            "status": test.status,
        }
        return result_frame(self.state.keys, fields)


def _require_subgroups(strata: Strata) -> None:
    strata.require_levels()
    if strata.state.moments.n.max() < 2:
        raise TooFewRowsError(
            f"Cannot compute {WHAT}: no subgroup has two rows, so there is no covariance within "
            "them. For single rows, fit without that key and use control_limit."
        )


def _matched(state: State, reference: State, within: list[str]) -> tuple[Strata, Ints]:
    """The reference in strata by those keys of `within` that it has, and each group's, or −1."""
    reference.require_groups()
    if absent := [name for name in state.columns if name not in reference.columns]:
        raise NotFoundError(f"The reference has no column {listing(absent)}.")
    shared = [name for name in within if name in reference.keys.columns]
    if set(shared) & set(reference.windowed):
        require_own_window(reference, fitted=False)
    baseline = Strata.of(reference.select(state.columns), shared)
    if reference.notes.estimator != "sample" and len(baseline) < len(reference):
        raise InputError(
            "Only the groups of a plain fit can be pooled into a baseline. Match the reference's "
            f"keys {listing(reference.keys.columns)} with within=, or pick one of its groups."
        )
    if not shared:
        return baseline, np.zeros(len(state), np.int64)
    if (ids := positions(baseline.keys, subset(state.keys, shared))).max() < 0:
        raise NotFoundError(
            f"No group of this fit has a match in the reference, by {listing(shared)}. If those "
            "keys only name the reference's subgroups, pass within=[]."
        )
    return baseline, ids


def _test(
    state: State, baseline: Strata, ids: Ints, alpha: float, *, included: bool
) -> SubgroupTest:
    """Test each group against the stratum `ids` of the baseline."""
    with np.errstate(all="ignore"):
        pooled, whole = baseline.pooled, merge_by(baseline.state.moments, baseline.ids)
        factor = pooled.divided(pooled.dof).factor()
    require_stratum(WHAT, baseline, np.maximum(factor.status, baseline.finite))
    nu = wishart_dof(baseline.state.notes.estimator, pooled.dof, pooled.p)
    shifts, common = Shifts.of(state.moments), Shifts.of(whole)

    def work(rows: slice) -> SubgroupTest:
        # With one baseline for all, its matrices broadcast.
        at = ids[rows] if len(baseline) > 1 else np.zeros(1, np.int64)
        test = subgroup_test(
            state.moments.take(rows),
            whole.take(at),
            factor.take(at),
            None if nu is None else nu[at],
            alpha,
            included=included,
        )
        if (counts := shifts.significant[rows]).any():
            moved = np.where(counts, shifts.size[rows] - common.size[at], 0)
            n = state.moments.n_effective[rows]
            test = test.failing(biased(n * factor.take(at).quadratic(moved)))
        return test.failing(
            np.maximum(baseline.finite[at], flag(ids[rows] < 0, Status.TOO_FEW_ROWS))
        )

    test = blockwise(work, len(state), max(state.moments.width, whole.width * (len(baseline) > 1)))
    require_group(WHAT, state, test.status)
    return test
