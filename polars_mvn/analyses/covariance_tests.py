"""Tests about covariance matrices."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polars_mvn.analyses.arguments import Contrast, contrast_weights, covariance_matrices, definite
from polars_mvn.arrays import Array
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.status import answered, worst_by
from polars_mvn.core.tails import chi2_tail, f_tail
from polars_mvn.errors import InputError, check_choice
from polars_mvn.formulas import covariance_tests as formulas
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.algebra import mapped
from polars_mvn.state.covariance_set import Covariance, CovarianceSet
from polars_mvn.state.frames import result_frame
from polars_mvn.state.refusals import require_stratum
from polars_mvn.state.selection import Selection, choose_fitted, element_name, require_distinct
from polars_mvn.state.state import State
from polars_mvn.state.strata import Strata

type Structure = Literal["spherical", "diagonal", "compound"] | Sequence[Selection] | ArrayLike


def box_m(state: State, method: Literal["chi2", "f"], within: Selection | None) -> pl.DataFrame:
    check_choice("method", method, ("chi2", "f"))
    state.require_scatter("box_m")
    strata, scatter, p = Strata.of(state, within), state.moments.own_scatter, len(state.columns)
    strata.require_levels()

    own, pooled = _log_dets(scatter), _log_dets(strata.pooled)
    used, total = strata.occupied, strata.pooled.dof.astype(float)
    status = np.maximum(strata.comparable, worst_by(own["status"] * used, strata.ids, len(strata)))
    with np.errstate(all="ignore"):
        terms = (
            scatter.dof * (pooled["log_det"][strata.ids] - own["log_det"]),
            1 / scatter.dof,
            scatter.dof**-2.0,
        )
        m, first, second = (strata.sum(np.where(used, term, 0)) for term in terms)
        fields = formulas.box_calibration(
            np.maximum(m, 0), p, strata.n_groups, first - 1 / total, second - total**-2
        )
    tail = (
        chi2_tail(fields["chi2"], fields["df1"])
        if method == "chi2"
        else f_tail(fields["f"], fields["df1"], fields["df2"])
    )
    require_stratum("Box's M", strata, status := np.maximum(status, pooled["status"]))
    return result_frame(
        strata.keys, {"n": strata.n, "method": method, **answered(status, **fields, **tail)}
    )


def test_cov(
    state: State, structure: Structure, covariance: Covariance, within: Selection | None
) -> pl.DataFrame:
    state, name, formula = _structure(state, structure)
    if name != "given":
        _require_two(state, f"A {name} structure")
    covariances = CovarianceSet.of("test_cov", state, covariance, within)
    return covariances.frame(
        "the covariance test", name, lambda scatter: formulas.test_structure(scatter, formula)
    )


def mauchly(
    state: State, contrast: Contrast | None, covariance: Covariance, within: Selection | None
) -> pl.DataFrame:
    # Checked here, where the error can still name a column and not a contrast.
    raw = CovarianceSet.of("mauchly", state, covariance, within)
    raw.require("Mauchly's test", raw.finite)
    contrasts = orthonormal(state, contrast)
    _require_two(contrasts, "Sphericity of contrasts")
    covariances = CovarianceSet.of("mauchly", contrasts, covariance, within)
    return covariances.frame(
        "Mauchly's test", "mauchly", lambda scatter: formulas.mauchly(scatter, len(state.columns))
    )


def orthonormal(state: State, contrast: Contrast | None) -> State:
    """The state of an orthonormal basis for the contrasts; by default, for all differences."""
    if contrast is None:
        _require_two(state, "A repeated measure")
        contrast = np.diff(np.eye(len(state.columns)), axis=0)
    _, weights = contrast_weights(state, contrast)
    if np.linalg.matrix_rank(weights) < len(weights):
        raise InputError(
            "The rows of contrast are not linearly independent. Leave out the redundant ones."
        )
    # In two steps: the caller's weights cancel a common offset exactly, and rounded ones do not.
    names = tuple(element_name("contrast", i) for i in range(len(weights)))
    basis = np.linalg.inv(np.linalg.qr(weights.T, mode="r")).T
    return mapped(state, names, weights, basis)


def _log_dets(scatter: Scatter) -> dict[str, Array]:
    """log det S for each scatter matrix, and its status."""

    def work(rows: slice) -> dict[str, Array]:
        factor = scatter.take(rows).factor()
        log_det = factor.log_det - scatter.p * np.log(scatter.dof[rows])
        return {"log_det": log_det, "status": factor.status}

    return blockwise(work, len(scatter.dof), 2 * scatter.p**2)


def _structure(state: State, structure: Any) -> tuple[State, str, formulas.Structure]:
    p = len(state.columns)
    if isinstance(structure, str):
        named = {
            "spherical": formulas.spherical,
            "diagonal": formulas.independent([1] * p),
            "compound": formulas.compound,
        }
        check_choice("structure", structure, tuple(named))
        return state, structure, named[structure]
    listed = structure if isinstance(structure, list | tuple) else []
    if listed and all(isinstance(size, Integral) for size in listed):
        sizes = list(listed)
    elif listed and all(map(_is_selection, listed)):
        blocks = [choose_fitted(state.columns, block, "structure") for block in listed]
        require_distinct(names := [name for block in blocks for name in block], "structure")
        state, sizes = state.select(names), [len(block) for block in blocks]
    else:
        matrix = covariance_matrices(
            State(pl.DataFrame(), state.columns, state.moments), structure, "structure"
        )
        return state, "given", formulas.equal_to(definite(matrix, "structure"))
    if len(sizes) < 2 or min(sizes) < 1 or sum(sizes) != len(state.columns):
        raise InputError(
            f"structure needs two or more blocks that share out the columns; got {structure!r}."
        )
    return state, "blocks", formulas.independent(sizes)


def _is_selection(block: object) -> bool:
    items = block if isinstance(block, list | tuple) else [block]
    return all(isinstance(item, str | pl.Expr) for item in items)


def _require_two(state: State, what: str) -> None:
    if len(state.columns) < 2:
        raise InputError(f"{what} needs at least two columns to compare, and there is one.")
