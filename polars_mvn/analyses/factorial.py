"""Least squares on group means, in every stratum at once.

Each mean is scaled by √n, which makes every model an orthogonal projector. The model's largest
term is absorbed as its cells, so that a factor with a million levels needs no design matrix. The
other effects are sum-coded.
"""

from collections.abc import Collection
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from polars_mvn.analyses.model_formula import Effect, Effects, effects_of
from polars_mvn.arrays import Floats, Ints, diagonal
from polars_mvn.core.projectors import Basis, Partition, Projector
from polars_mvn.errors import TooLargeError
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.runtime.memory import require_memory
from polars_mvn.state.by_name import subset
from polars_mvn.state.keys import index
from polars_mvn.state.strata import Strata

# The decomposition's time grows with the square of this.
MAX_COLUMNS = 5000
# With columns of unit length, a smaller singular value is rounding. Real ones are at least
# about the square root of the ratio of the smallest group to the largest.
RANK_TOLERANCE = 1e-10


class Fitted(NamedTuple):
    """A model, what it leaves of the scaled means (G, p), and its rank in each stratum."""

    projector: Projector
    residuals: Floats
    rank: Ints


class Comparison(NamedTuple):
    """Two nested models, the projector on their difference, and a root (S, r, p) of its scatter."""

    without: Fitted
    with_: Fitted
    projector: Projector
    root: Floats


class Design:
    """The models that lie inside the `full` one."""

    def __init__(self, strata: Strata, full: Effects) -> None:
        self.strata, self.full = strata, full
        self.n = strata.state.moments.n_effective
        self.scale = np.sqrt(self.n)[:, None]
        self.by_stratum = Partition(
            np.where(strata.occupied, strata.ids, -1), np.arange(len(strata))
        )
        self._partitions: dict[Effect, Partition] = {frozenset(): self.by_stratum}
        self._fits: dict[Effects, Fitted] = {}
        self._keys = frozenset[str]().union(*full)
        self._codes: dict[str, Floats] = {}

    def fit(self, model: Effects) -> Fitted:
        return self._fits.get(model) or self._keep(model, self._fit(model))

    def compare(self, smaller: Effects, larger: Effects) -> Comparison:
        """The fits of two nested models, and what the larger one adds."""
        without, added = self.fit(smaller), larger - smaller
        if (width := self._width(added)) > 1 and width > self._width(self._absorb(larger)[1]):
            with_ = self.fit(larger)
            root = self.root(without.residuals - with_.residuals)
            return Comparison(without, with_, with_.projector - without.projector, root)
        gain, rank = self._span(added, without.projector)
        explained = gain.project(without.residuals)
        with_ = Fitted(without.projector + gain, without.residuals - explained, without.rank + rank)
        if width == 1 and rank.any():
            root = self.by_stratum.sum(gain.parts[0].vectors[:, 0], without.residuals)[:, None]
        else:
            root = self.root(explained)
        return Comparison(without, self._keep(larger, with_), gain, root)

    def complete_rank(self) -> Ints:
        """(S,), the rank that the full model would have if no cell were empty."""
        free = {key: self._levels(key) - 1 for key in self._keys}
        ones = np.ones(len(self.strata), np.int64)
        return sum((prod((free[key] for key in e), start=ones) for e in self.full), ones * 0)

    def root(self, scaled: Floats) -> Floats:
        """R (S, r, p) with RᵀR = Σ x·xᵀ in each stratum, for the rows x of `scaled` (G, p)."""
        return self.strata.root_of(scaled / np.where(self.scale > 0, self.scale, 1))

    def _keep(self, model: Effects, fitted: Fitted) -> Fitted:
        """Remember the full model, and the latest, from which a sequential test goes on."""
        self._fits = {model: fitted} | {k: v for k, v in self._fits.items() if k == self.full}
        return self._fits[model]

    def _fit(self, model: Effects) -> Fitted:
        largest, rest = self._absorb(model)
        if largest is None:
            means = np.where(self.scale > 0, self.strata.state.moments.mean * self.scale, 0)
            projector, rank = self._span(rest, Projector())
            return Fitted(projector, means - projector.project(means), rank)
        means = self.strata.deviations * self.scale
        if self._nearly_full(model, rest):
            full, (loss, rank) = self.fit(self.full), self._lost(self.full - model)
            residuals = full.residuals + loss.project(means)
            return Fitted(full.projector - loss, residuals, full.rank - rank)
        cells = self._partition(largest)
        totals = np.append(cells.sum(self.n, np.ones(len(self.n))), np.inf)[cells.cells]
        absorbed = Projector((Basis(cells, np.sqrt(self.n / np.maximum(totals, 1))[:, None]),))
        gain, rank = self._span(rest, absorbed)
        left = means - absorbed.project(means)
        # A stratum without rows is a cell too, but adds nothing to the rank.
        rank += np.minimum(np.bincount(cells.strata, minlength=len(rank)), self.strata.n_groups)
        return Fitted(absorbed + gain, left - gain.project(left), rank)

    def _absorb(self, model: Effects) -> tuple[Effect | None, Effects]:
        """The term with the most cells that `model` holds whole, and the effects outside it."""
        whole: list[Effect] = []
        covered: set[Effect] = set()
        for effect in sorted(model, key=len, reverse=True):
            if effect not in covered and effects_of(effect) <= model:
                whole.append(effect)
                covered |= effects_of(effect)
        if not whole:
            return None, model
        largest = max(whole, key=lambda effect: (len(self._partition(effect)), sorted(effect)))
        if largest and len(self._partition(largest)) == self.strata.n_groups.sum():
            return largest, frozenset()
        return largest, model - effects_of(largest)

    def _nearly_full(self, model: Effects, rest: Effects) -> bool:
        """Whether it costs less to take effects out of the full model than to fit the `rest`.

        That needs one decomposition of the full design, which only many terms repay.
        """
        width, total = self._width(rest), self._width(self.full)
        repaid = (len(self.full) - 1) * width**2 > total**2 and total <= MAX_COLUMNS
        return repaid and 0 < self._width(self.full - model) <= width

    def _span(self, effects: Effects, fitted: Projector) -> tuple[Projector, Ints]:
        """The projector on what the effects add to a `fitted` model, and its rank."""
        if not self._width(effects):
            return Projector(), np.zeros(len(self.strata), np.int64)
        design = self._coded(sorted(effects, key=sorted))
        # The second pass removes what rounding left of the first.
        for _ in range(2):
            design -= fitted.project(design)
        return self._orthonormal(design)

    def _lost(self, effects: Effects) -> tuple[Projector, Ints]:
        """The projector on what the full model loses with the effects, and its rank.

        That space is spanned by the estimators of the effects' coefficients, or with empty cells,
        of those combinations of them that can be estimated.
        """
        columns = np.array([j for j, effect in enumerate(self._owners) if effect in effects])
        estimators, independent = np.zeros((len(self.n), len(columns))), True
        for members, inverse, aliasing in self._inverses:
            chosen = inverse[:, :, columns]
            if aliasing[:, columns, columns].max() > RANK_TOLERANCE:
                values, vectors = np.linalg.eigh(aliasing[:, columns[:, None], columns])
                chosen, independent = chosen @ (vectors * (values < RANK_TOLERANCE)[:, None]), False
            estimators[members] = chosen
        return self._orthonormal(estimators, independent=independent)

    @cached_property
    def _owners(self) -> list[Effect]:
        """The effect behind each column of the full design."""
        return [e for e in sorted(self.full, key=sorted) for _ in range(self._width([e]))]

    @cached_property
    def _inverses(self) -> list[tuple[Ints, Floats, Floats]]:
        """For each bundle of strata: its groups, X⁺ᵀ, and the projector on X's null space."""
        design, found = self._coded(sorted(self.full, key=sorted)), []
        for _, members in self.by_stratum.bundles:
            inverse = np.linalg.pinv(stack := design[members], rtol=RANK_TOLERANCE)
            found.append(
                (members, inverse.swapaxes(1, 2), np.eye(stack.shape[2]) - inverse @ stack)
            )
        return found

    def _orthonormal(self, columns: Floats, *, independent: bool = False) -> tuple[Projector, Ints]:
        """The projector on `columns` (G, c) inside each stratum, and its rank."""
        vectors, rank = np.zeros_like(columns), np.zeros(len(self.strata), np.int64)
        for strata, members in self.by_stratum.bundles:
            basis, rank[strata] = _column_spaces(columns[members], independent=independent)
            vectors[members, : basis.shape[2]] = basis
        return Projector((Basis(self.by_stratum, vectors[:, : rank.max()]),)), rank

    def _coded(self, effects: list[Effect]) -> Floats:
        """The effects' columns, scaled as the means are and then to unit length in each stratum."""
        way_out = "Roll up to fewer levels, use within= for one factor, or use ss_type=2."
        if (total := self._width(effects)) > MAX_COLUMNS:
            raise TooLargeError(
                f"Besides its largest term the model needs {total:,} columns, and the limit is "
                f"{MAX_COLUMNS:,}. {way_out}"
            )
        require_memory(48 * total * len(self.n), "The design matrix", way_out)
        blocks = []
        for effect in effects:
            block = np.ones((len(self.n), 1))
            for key in sorted(effect):
                block = (block[:, :, None] * self._code(key)[:, None, :]).reshape(len(self.n), -1)
            blocks.append(block)
        design = np.hstack(blocks)
        lengths = np.sqrt(np.maximum(self.by_stratum.sum(self.n, design**2), 1))
        scaled: Floats = design * self.scale / lengths[self.strata.ids]
        return scaled

    def _code(self, key: str) -> Floats:
        """One key's sum coding; zero past the levels that a stratum has."""
        if key not in self._codes:
            stratum, counts = self.strata.ids, self._levels(key)
            first = np.cumsum(counts) - counts
            level = (self._partition(frozenset([key])).cells - first[stratum])[:, None]
            last, column = counts[stratum, None] - 1, np.arange(counts.max() - 1)
            self._codes[key] = ((level == column).astype(float) - (level == last)) * (column < last)
        return self._codes[key]

    def _width(self, effects: Collection[Effect]) -> int:
        """The number of columns that the effects take."""
        return sum(map(self._widths.__getitem__, effects))

    @cached_property
    def _widths(self) -> dict[Effect, int]:
        most = {key: max(int(self._levels(key).max()) - 1, 0) for key in self._keys}
        return {effect: prod(most[key] for key in effect) for effect in self.full}

    def _levels(self, key: str) -> Ints:
        return np.bincount(self._partition(frozenset([key])).strata, minlength=len(self.strata))

    def _partition(self, keys: Effect) -> Partition:
        """The cells of stratum and `keys`."""
        if keys not in self._partitions:
            if len(keys) == 1:
                labels = index(subset(self.strata.levels, list(keys)), len(self.n))[1]
            else:
                labels = self._partition(frozenset([max(keys)])).cells
            self._partitions[keys] = self._partition(keys - {max(keys)}).split(labels)
        return self._partitions[keys]


def _column_spaces(stack: Floats, *, independent: bool) -> tuple[Floats, Ints]:
    """Orthonormal bases for the columns of matrices (k, m, c), zero past their ranks (k,)."""

    def work(rows: slice) -> tuple[Floats, Ints]:
        if stack.shape[2] == 1:
            sizes = np.linalg.norm(stack[rows], axis=1)
            basis = stack[rows] / np.maximum(sizes, RANK_TOLERANCE)[:, None]
        elif independent:
            basis, triangle = np.linalg.qr(stack[rows])
            sizes = np.abs(diagonal(triangle))
        else:
            basis, sizes, _ = np.linalg.svd(stack[rows], full_matrices=False)
        real = sizes > RANK_TOLERANCE
        return basis * real[:, None, :], real.sum(axis=1)

    return blockwise(work, len(stack), 8 * stack[0].size)
