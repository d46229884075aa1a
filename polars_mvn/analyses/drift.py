"""How much each group's distribution differs from a reference."""

import numpy as np
import polars as pl

from polars_mvn.analyses.pairs import Pairs
from polars_mvn.arrays import Array, Ints, diagonal
from polars_mvn.core.moments import Moments
from polars_mvn.core.scatter import Shrinkage, check_shrinkage
from polars_mvn.core.status import first_failure
from polars_mvn.errors import InputError, NotFoundError, listing
from polars_mvn.formulas import divergence as formulas
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.frames import result_frame
from polars_mvn.state.keys import Group, positions, subset
from polars_mvn.state.refusals import require_group
from polars_mvn.state.selection import Selection
from polars_mvn.state.state import State
from polars_mvn.state.strata import Strata

type Measures = tuple[formulas.Frechet, formulas.Divergences]


def from_group(
    state: State, reference: Group, shrinkage: Shrinkage, within: Selection | None
) -> pl.DataFrame:
    state.require_scatter("divergence")
    pairs = Pairs.against(strata := Strata.of(state, within), reference)
    strata.require_known(pairs.groups)
    # Rolling windows may share rows, unless they are compared only inside each window.
    plain = _is_sample(state, shrinkage) and set(state.windowed) <= set(strata.keys.columns)
    moments = state.moments
    frechet, others = _measures(moments, pairs.a, moments, pairs.b, shrinkage, plain=plain)
    pairs.require("divergences", frechet.status)
    return result_frame(pairs.keys, pairs.counts | _columns(frechet, others))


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
    plain = _is_sample(state, shrinkage) and _is_sample(reference, shrinkage)
    frechet, others = _measures(
        state.moments, np.arange(len(state)), reference.moments, b, shrinkage, plain=plain
    )
    if len(b) and frechet.status.all():
        used = reference.take(np.unique(b[b >= 0]))
        require_group(
            "divergences from the reference",
            used,
            _estimate(used.moments, shrinkage, plain=plain).status,
        )
        require_group("divergences", state, frechet.status)
    n_a, n_b = state.moments.n, np.append(reference.moments.n, 0)[b]
    return result_frame(
        state.keys, {"n": n_a + n_b, "n_a": n_a, "n_b": n_b, **_columns(frechet, others)}
    )


def _is_sample(state: State, shrinkage: Shrinkage) -> bool:
    return state.notes.estimator == "sample" and not shrinkage


def _estimate(moments: Moments, shrinkage: Shrinkage, *, plain: bool) -> formulas.Estimate:
    with np.errstate(all="ignore"):
        cov = moments.own_scatter.divided(moments.dof).shrunk(shrinkage)
    n = np.where(plain & (moments.n_effective == moments.n), moments.n, np.nan)
    status = first_failure(moments.usable(0), cov.usable(1))
    return formulas.Estimate(cov, cov.factor(), n, status)


def _measures(
    first: Moments, a: Ints, second: Moments, b: Ints, shrinkage: Shrinkage, *, plain: bool
) -> Measures:
    """`plain` says that the two sides are sample moments of different rows."""
    check_shrinkage(shrinkage)

    def work(rows: slice) -> Measures:
        # Most often every row has the same reference, which is then factorised once.
        own = first.take(a[rows]).select(order)
        other = second.take_or_empty(b[rows][: 1 if shared else None]).select(order)
        d, sides = own.minus(other), [_estimate(x, shrinkage, plain=plain) for x in (own, other)]
        return formulas.frechet(d, *sides), formulas.divergences(d, *sides)

    order = np.argsort(-np.nan_to_num(diagonal(second.scatter), posinf=0).max(axis=0, initial=0))
    shared = bool((b == b[:1]).all())
    return blockwise(work, len(a), first.width)


def _columns(frechet: formulas.Frechet, others: formulas.Divergences) -> dict[str, Array]:
    """The totals come last, where a printed frame shows them. `status` is that of the `others`."""
    return {
        "kl_mean": others.kl_mean,
        "kl_cov": others.kl_cov,
        "bhattacharyya": others.bhattacharyya,
        "frechet_squared": frechet.frechet_squared,
        "frechet": frechet.frechet,
    } | others.columns()
