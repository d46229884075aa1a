"""How much each group's distribution differs from a reference."""

import numpy as np
import polars as pl

from polars_mvn.analyses.pairs import Pairs
from polars_mvn.arrays import Array, Ints, diagonal
from polars_mvn.core.moments import Moments
from polars_mvn.core.scatter import Scatter, Shrinkage, check_shrinkage
from polars_mvn.core.status import answered, first_failure
from polars_mvn.errors import InputError, NotFoundError, listing
from polars_mvn.formulas.divergence import divergences
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.frames import result_frame
from polars_mvn.state.keys import Group, positions, subset
from polars_mvn.state.refusals import require_group
from polars_mvn.state.selection import Selection
from polars_mvn.state.state import State
from polars_mvn.state.strata import Strata


def from_group(
    state: State, reference: Group, shrinkage: Shrinkage, within: Selection | None
) -> pl.DataFrame:
    state.require_scatter("divergence")
    pairs = Pairs.against(strata := Strata.of(state, within), reference)
    strata.require_known(pairs.groups)
    fields = _divergences(state.moments, pairs.a, state.moments, pairs.b, shrinkage)
    pairs.require("divergences", fields["status"])
    return result_frame(pairs.keys, pairs.counts | fields)


def from_fit(
    state: State, reference: State, shrinkage: Shrinkage, within: Selection | None
) -> pl.DataFrame:
    """Each group against the reference's group that has the same values in the keys it has."""
    for side in (state, reference):
        side.require_scatter("divergence")
    if within is not None:
        raise InputError("Another fit is matched by its own keys, so within= does not apply.")
    if extra := [key for key in reference.keys.columns if key not in state.keys.columns]:
        raise InputError(
            f"The reference has keys {listing(extra)} that this fit lacks. Roll it up, or pick a "
            "group."
        )
    if absent := [name for name in state.columns if name not in reference.columns]:
        raise NotFoundError(f"The reference has no column {listing(absent)}.")
    reference, b = reference.select(state.columns), np.zeros(len(state), np.int64)
    if reference.grouped:
        b = positions(reference.keys, subset(state.keys, reference.keys.columns))
        if len(b) and b.max() < 0:
            raise NotFoundError("No group of this fit has a match among the reference's groups.")
    fields = _divergences(state.moments, np.arange(len(state)), reference.moments, b, shrinkage)
    if len(b) and fields["status"].all():
        used = reference.take(np.unique(b[b >= 0]))
        require_group(
            "divergences from the reference",
            used,
            _covariance(used.moments, shrinkage).factor().status,
        )
        require_group("divergences", state, fields["status"])
    n_a, n_b = state.moments.n, np.append(reference.moments.n, 0)[b]
    return result_frame(state.keys, {"n": n_a + n_b, "n_a": n_a, "n_b": n_b, **fields})


def _covariance(moments: Moments, shrinkage: Shrinkage) -> Scatter:
    with np.errstate(all="ignore"):
        return moments.own_scatter.divided(moments.dof).shrunk(shrinkage)


def _divergences(
    first: Moments, a: Ints, second: Moments, b: Ints, shrinkage: Shrinkage
) -> dict[str, Array]:
    check_shrinkage(shrinkage)

    def work(rows: slice) -> dict[str, Array]:
        # Most often every row has the same reference, which is then factorised once.
        own = first.take(a[rows]).select(order)
        other = second.take_or_empty(b[rows][: 1 if shared else None]).select(order)
        s, reference = _covariance(own, shrinkage), _covariance(other, shrinkage)
        factor, reference_factor = s.factor(), reference.factor()
        fields = divergences(own.minus(other), s.matrix, factor, reference.matrix, reference_factor)
        return answered(
            np.maximum(
                first_failure(own.status, factor.status),
                first_failure(other.status, reference_factor.status),
            ),
            **fields,
        )

    order = np.argsort(-np.nan_to_num(diagonal(second.scatter), posinf=0).max(axis=0, initial=0))
    shared = bool((b == b[:1]).all())
    return blockwise(work, len(a), first.width)
