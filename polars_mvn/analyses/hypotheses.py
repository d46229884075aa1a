"""The hypothesis and error scatter matrices of each term in a linear model on the keys."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from polars_mvn.analyses.factorial import Design, Residuals
from polars_mvn.analyses.model_formula import Effect, Term, parse
from polars_mvn.arrays import Floats, Ints
from polars_mvn.core.linalg import dot
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.status import Codes, Status, flag
from polars_mvn.errors import check_choice
from polars_mvn.formulas.difference import residual_weights
from polars_mvn.formulas.manova import adjusted_root
from polars_mvn.state.strata import Strata

type SsType = Literal[1, 2, 3]
INTERCEPT = Term("intercept", frozenset())


class Hypothesis(NamedTuple):
    """H = rootᵀ·root in the responses, with `root` (S, r, k), on `df` (S,) degrees of freedom."""

    name: str
    root: Floats
    df: Ints
    status: Codes


@dataclass(frozen=True)
class Model:
    """`error` is in the covariates and then the responses."""

    hypotheses: list[Hypothesis]
    error: Scatter


def linear_model(
    strata: Strata, formula: str | None, ss_type: SsType, covariates: int, *, intercept: bool
) -> Model:
    """The model whose first `covariates` columns are continuous terms, ahead of the factors."""
    check_choice("ss_type", ss_type, (1, 2, 3))
    strata.state.require_groups()
    if not intercept and not covariates:
        strata.require_levels()
    strata, terms = (
        _one_way(strata) if formula is None else (strata, parse(formula, strata.levels.columns))
    )
    design = Design(strata)
    full = design.fit(_spanned(terms))

    def error_of(fit: Residuals) -> Scatter:
        scatter = strata.pooled.matrix
        if (fit.rank < strata.n_groups).any():
            # What the model misses of the group means joins the scatter inside the groups.
            scatter = scatter + strata.scatter_of(fit.values)
        return Scatter(scatter, strata.pooled.noise, strata.n - fit.rank)

    def hypothesis(term: Term, without: Residuals, with_: Residuals) -> Hypothesis:
        root, df = strata.root_of(without.values - with_.values), with_.rank - without.rank
        if covariates:
            root = adjusted_root(root, error_of(with_).matrix, covariates)
        status = flag(df == 0, Status.NOT_IDENTIFIED)
        if ss_type == 3 and any(term.keys < other.keys for other in terms):
            # It averages over the cells of a higher term, so it needs them all.
            status |= flag(full.rank < design.columns(_spanned(terms)), Status.NOT_IDENTIFIED)
        alone = flag(strata.n_groups < 1 + bool(term.keys), Status.TOO_FEW_ROWS)
        return Hypothesis(term.name, root, df, np.maximum(status, alone))

    found = []
    with np.errstate(all="ignore"):
        if intercept and ss_type == 3:
            found.append(
                hypothesis(INTERCEPT, design.fit(_spanned(terms) - INTERCEPT.effects), full)
            )
        elif intercept:
            total = strata.sum(
                strata.state.moments.mean[:, covariates:] * strata.state.moments.n[:, None]
            )
            found.append(_single(INTERCEPT.name, total / np.sqrt(strata.n)[:, None]))
        if covariates:
            about = error_of(design.fit(INTERCEPT.effects) if ss_type == 1 else full)
            found += map(
                _single,
                strata.state.columns,
                _slopes(about, covariates, sequential=ss_type == 1),
                strict=False,
            )
        found += [
            hypothesis(term, design.fit(a), design.fit(b))
            for term, a, b in _comparisons(terms, ss_type)
        ]
        return Model(found, error_of(full))


def _one_way(strata: Strata) -> tuple[Strata, list[Term]]:
    """The groups as the levels of one factor."""
    if not (keys := strata.levels.columns):
        return strata, []
    strata.require_independent()
    name = ":".join(keys)
    return replace(strata, levels=pl.DataFrame({name: np.arange(len(strata.ids))})), [
        Term(name, frozenset([name]))
    ]


def _spanned(terms: list[Term]) -> set[Effect]:
    return INTERCEPT.effects.union(*(term.effects for term in terms))


def _comparisons(
    terms: list[Term], ss_type: SsType
) -> Iterator[tuple[Term, set[Effect], set[Effect]]]:
    """Each term, with the models without and with it."""
    for i, term in enumerate(terms):
        if ss_type == 3:
            yield term, _spanned(terms) - (term.effects - _spanned(terms[:i])), _spanned(terms)
        else:
            others = terms[:i] if ss_type == 1 else [t for t in terms if not term.keys <= t.keys]
            yield term, _spanned(others), _spanned([*others, term])


def _single(name: str, root: Floats) -> Hypothesis:
    return Hypothesis(
        name, root[:, None], np.ones(len(root), np.int64), np.zeros(len(root), np.uint8)
    )


def _slopes(scatter: Scatter, q: int, *, sequential: bool) -> Iterator[Floats]:
    """For each covariate, the root of what it explains after the earlier ones, or all others."""
    factor = scatter.block(slice(q)).factor()
    for j in range(q):
        if sequential:
            yield dot(scatter.matrix[:, q:, :q], factor.whitener[:, None, j])
        else:
            inverse = factor.inverse()
            yield residual_weights(scatter.matrix, inverse)[:, :, j] / np.sqrt(
                inverse[:, j, j, None]
            )
