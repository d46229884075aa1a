"""Each group's normal law, ready to measure rows against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_mvn.analyses.answers import require_group
from polars_mvn.analyses.units import Covariance, Units
from polars_mvn.core.arrays import Array, Floats, Ints, blockwise
from polars_mvn.core.linalg import Factor
from polars_mvn.core.spread import Shrinkage, check_shrinkage
from polars_mvn.core.status import Codes, Status
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.projection import Projection
from polars_mvn.state.keys import Group, matching
from polars_mvn.state.state import State


@dataclass(frozen=True)
class Laws:
    """The G groups of `state`, with the factored covariance `units[g]` of each.

    Attributes:
        dof: (G,), the degrees of freedom of each group's covariance.
    """

    state: State
    factor: Factor
    units: Ints
    dof: Array
    status: Codes

    @classmethod
    def of(
        cls,
        what: str,
        state: State,
        covariance: Covariance,
        shrinkage: Shrinkage = None,
        ddof: int = 1,
        only: Group | None = None,
    ) -> Laws:
        """With `only`, the law of that one group."""
        check_shrinkage(shrinkage)
        state.require_groups()
        chosen = None if only is None else np.flatnonzero(matching(state.keys, only))
        if chosen is not None and covariance == "separate" and not state.moments.pooled_only:
            state, chosen = state.take(chosen), None
        units = Units.of(what, state, covariance)
        spread, divisor = units.spread, units.divisor(ddof)
        fields = blockwise(
            lambda rows: vars(spread.take(rows).divided(divisor[rows]).shrunk(shrinkage).factor()),
            len(units),
            spread.p**2,
        )
        factor, ids = Factor(**fields), units.ids
        units.require(what, status := np.maximum(factor.status, units.finite))
        if chosen is not None:
            state, ids = state.take(chosen), ids[chosen]
        require_group(what, state, status := np.maximum(status[ids], state.moments.usable(1)))
        return cls(state, factor, ids, spread.dof[ids], status)

    @property
    def p(self) -> int:
        return len(self.state.columns)

    @cached_property
    def log_det(self) -> Floats:
        return self.factor.log_det[self.units]

    def answering(self, batch: Batch, ids: Array) -> Array:
        """`ids`, with −1 for a row that has a gap or whose group cannot answer."""
        if self._failing is not None:
            ids = self._failing[ids]
        return ids if batch.gaps is None else ids | -batch.gaps.view(np.int8)

    def distances(self, batch: Batch, ids: Array) -> Floats:
        """Each row's squared distance from group `ids`; NaN where that is negative."""
        d2: Floats = self._whitening.squares(batch, ids)[0]
        if np.isnan(d2.min()):
            # From an infinity times zero, or less another.
            d2[np.isnan(d2)] = np.inf
        if ids.min() < 0:
            d2[ids < 0] = np.nan
        return d2

    @cached_property
    def _failing(self) -> Array | None:
        """Each id, or −1 if its group cannot answer; then −1 for the id −1."""
        ids = np.where(self.status == Status.OK, np.arange(len(self.status)), -1)
        return np.append(ids, -1).astype(np.int32) if self.status.any() else None

    @cached_property
    def _whitening(self) -> Projection:
        return Projection(self.state.moments, self.factor.whitener, summed=True)
