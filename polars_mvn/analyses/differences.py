"""Which variable moved: each group against a reference, one variable at a time."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_mvn.analyses.adjustments import Adjustment, Covariates, Ratios, read_models, read_ratios
from polars_mvn.analyses.pairs import Pairs
from polars_mvn.analyses.stratified import Stratified
from polars_mvn.arrays import Array, Floats, Ints, diagonal
from polars_mvn.core.moments import Moments
from polars_mvn.core.scatter import Scatter
from polars_mvn.errors import check_choice, check_probability
from polars_mvn.formulas.difference import difference
from polars_mvn.formulas.missing_bias import Shifts
from polars_mvn.formulas.multiplicity import Adjust, adjusted, check_adjust
from polars_mvn.formulas.poststratification import Cells
from polars_mvn.formulas.ratios import Support, with_ratios
from polars_mvn.formulas.t_tests import DifferenceCovariance, TTests, t_tests
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.by_name import rows_of
from polars_mvn.state.frames import free_name, long_frame, text
from polars_mvn.state.keys import Group
from polars_mvn.state.selection import Selection, choose_names
from polars_mvn.state.state import State
from polars_mvn.state.strata import Strata

__all__ = ["Covariates", "DifferenceCovariance", "Ratios", "differences", "t_test_frame"]


@dataclass(frozen=True)
class Comparison:
    """What m pairs compare: groups `a` and `b` of `moments`, which has the ratios as columns.

    Attributes:
        common: the scatters to pool, unless they are those of a and b; pair i's is at `pool[i]`.
        cells: the strata behind `moments`, if there are any.
    """

    counts: dict[str, Array]
    moments: Moments
    a: Ints
    b: Ints
    common: Scatter | None
    pool: Ints
    cells: Cells | None = None


def differences(
    state: State,
    reference: Group,
    covariance: DifferenceCovariance,
    level: float,
    adjust: Adjust,
    within: Selection | None,
    covariates: Covariates | None,
    ratios: Ratios | None,
    strata: Selection | None = None,
) -> pl.DataFrame:
    check_choice("covariance", covariance, DifferenceCovariance)
    check_probability("level", level)
    check_adjust(adjust)
    if covariance == "auto" and state.moments.pooled_only:
        covariance = "pooled_all"
    columns, top, bottom = read_ratios(state, ratios)
    models = read_models(columns, covariates)
    if stratified := choose_names(state.keys.schema, strata, "strata"):
        design = Stratified.of(state, reference, within, stratified)
        with np.errstate(all="ignore"):
            pairs, found = _over_strata(state, design, covariance, columns, top, bottom)
    else:
        state = replace(state, columns=columns, moments=with_ratios(state.moments, top, bottom))
        pairs = Pairs.against(Strata.of(state, within), reference)
        found = _direct(pairs, covariance)

    shifts = Shifts.of(found.moments)
    outcomes, tests = compare_outcomes(found, models, (top, bottom), shifts, covariance, level)
    pairs.require("differences", tests.status, whole_stratum=covariance == "pooled_all")
    family = np.repeat(pairs.stratum, len(outcomes))
    p_adjusted = adjusted(tests.p_value.ravel(), family, adjust).reshape(tests.p_value.shape)
    variables = [columns[j] for j in outcomes]
    return t_test_frame(pairs.keys, variables, found.counts, tests, covariance, p_adjusted)


def compare_outcomes(
    found: Comparison,
    models: list[Adjustment],
    ratios: tuple[Ints, Ints],
    shifts: Shifts,
    covariance: DifferenceCovariance,
    level: float,
) -> tuple[Ints, TTests]:
    """The positions of the outcomes in order, and their tests. `ratios` are as in `with_ratios`."""
    support = Support.of(found.moments, *ratios) if len(ratios[0]) else None
    parts = [_test(found, model, shifts, support, covariance, level) for model in models]
    outcomes = np.concatenate([model.outcomes for model in models])
    tests = parts[0] if len(parts) == 1 else _side_by_side(parts, np.argsort(outcomes))
    return np.sort(outcomes), tests


def t_test_frame(
    keys: pl.DataFrame,
    variables: list[str],
    counts: dict[str, Array],
    tests: TTests,
    covariance: DifferenceCovariance,
    p_adjusted: Floats,
) -> pl.DataFrame:
    """A row for each pair and variable. Polars prints the two ends, so the answers are there."""
    fields = {"method" if k == "pooled" else k: v for k, v in tests.columns().items()}
    status = fields.pop("status")
    lifts = {name: fields.pop(name) for name in ("lift", "lift_lower", "lift_upper")}
    rest = lifts | counts | fields | {"p_adjusted": p_adjusted, "status": status}
    frame = long_frame(
        keys, {"variable": text(variables), **rest}, groups=len(status), each=len(variables)
    )
    names = text(["separate", "pooled" if covariance == "auto" else covariance])
    method = names[tests.pooled.ravel().astype(np.uint32)].alias(free_name("method", keys.columns))
    return frame.replace_column(frame.get_column_index(method.name), method)


def _direct(pairs: Pairs, covariance: DifferenceCovariance) -> Comparison:
    pairs.check("separate" if covariance == "auto" else covariance)
    moments = pairs.strata.state.moments
    common = pairs.strata.pooled if covariance == "pooled_all" else None
    return Comparison(pairs.counts, moments, pairs.a, pairs.b, common, pairs.stratum)


def _over_strata(
    state: State,
    design: Stratified,
    covariance: DifferenceCovariance,
    columns: tuple[str, ...],
    top: Ints,
    bottom: Ints,
) -> tuple[Pairs, Comparison]:
    pairs, cells = design.pairs, design.cells
    pairs.check("separate")
    analyses, a = pairs.strata, np.arange(len(pairs))
    # A ratio is that of an arm's weighted means, so its cells are expanded about those.
    plain = cells.poststratified()
    cells = replace(cells, moments=with_ratios(cells.moments, top, bottom, plain.mean[cells.arm]))
    sides, common, pool = with_ratios(plain, top, bottom), None, a
    if covariance == "pooled":
        own = cells.scatter()
        common = own.take(a) + own.take(a + len(a))
    elif covariance == "pooled_all":
        used = plain.take_or_empty(design.sides)
        at = np.where(used.n[:, None] > 0, used.mean, analyses.state.moments.mean)[design.arm]
        whole = replace(state, moments=with_ratios(state.moments, top, bottom, at))
        levels = rows_of(analyses.levels, design.arm)
        common = Strata(whole, analyses.keys, analyses.ids[design.arm], levels).pooled
        pool = pairs.stratum
    # A refusal describes the arms as they were compared.
    arms = replace(analyses.state, columns=columns, moments=sides.take_or_empty(design.sides))
    pairs = replace(pairs, strata=replace(analyses, state=arms))
    return pairs, Comparison(design.counts, sides, a, a + len(a), common, pool, cells)


def _test(
    found: Comparison,
    model: Adjustment,
    shifts: Shifts,
    support: Support | None,
    covariance: DifferenceCovariance,
    level: float,
) -> TTests:
    columns, q = model.columns, len(model.covariates)
    everything = np.array_equal(columns, np.arange(found.moments.p))
    moments = found.moments if everything else found.moments.select(columns)
    common = found.common and found.common.select(columns)
    factors = None if found.cells is None else _dof_factors(found.cells, moments, model)

    def work(rows: slice) -> TTests:
        a, b = found.a[rows], found.b[rows]
        return t_tests(
            moments.take_or_empty(a),
            moments.take_or_empty(b),
            covariance,
            level,
            covariates=q,
            common=common and common.take(found.pool[rows]),
            moved=shifts.between(a, b)[:, columns],
            dof_factors=None if factors is None else (factors[a], factors[b]),
            support=support and (support.take(a, columns), support.take(b, columns)),
        )

    return blockwise(work, len(found.a), max(moments.width, moments.p**2))


def _dof_factors(cells: Cells, sides: Moments, model: Adjustment) -> Floats:
    """Each outcome has its own degrees of freedom, as its variance differs between strata."""
    m, own = len(sides) // 2, cells.moments.own_scatter.select(model.columns)
    with np.errstate(all="ignore"):
        gap = difference(
            sides.take(slice(m)), sides.take(slice(m, None)), None, len(model.covariates)
        )
        if gap.weights is not None:
            own = own.mapped(gap.weights[cells.arm % m])
        return cells.dof_factors(diagonal(own.matrix) / own.dof[:, None])


def _side_by_side(parts: list[TTests], order: Ints) -> TTests:
    joined = {name: np.hstack([vars(part)[name] for part in parts]) for name in vars(parts[0])}
    return TTests(**{name: values[:, order] for name, values in joined.items()})
