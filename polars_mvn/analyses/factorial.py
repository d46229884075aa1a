"""Least squares on group means, in every stratum at once.

The model's largest term is absorbed by subtracting its cells' means, so that a factor with a
million levels needs no design matrix. The other effects are sum-coded.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mvn.analyses.model_formula import Effect, Term
from polars_mvn.arrays import Array, Floats, Ints, by_length
from polars_mvn.core.segments import segment_sum
from polars_mvn.errors import TooLargeError
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.runtime.memory import require_memory
from polars_mvn.state.keys import index, positional, subset
from polars_mvn.state.strata import Strata

# The decomposition's time grows with the square of this.
MAX_COLUMNS = 5000
# With columns of unit length, a smaller singular value is rounding. Real ones are at least
# about the square root of the ratio of the smallest group to the largest.
RANK_TOLERANCE = 1e-10


class Residuals(NamedTuple):
    """What a model leaves of the group means (G, p), and its rank in each stratum."""

    values: Floats
    rank: Ints


@dataclass
class Design:
    strata: Strata
    _cells: dict[Effect, tuple[Ints, Ints]] = field(default_factory=dict)
    _fits: dict[frozenset[Effect], Residuals] = field(default_factory=dict)

    def saturated(self) -> Residuals:
        return Residuals(np.zeros_like(self.strata.deviations), self.strata.n_groups)

    def fit(self, effects: Collection[Effect]) -> Residuals:
        if (model := frozenset(effects)) not in self._fits:
            with np.errstate(all="ignore"):
                self._fits[model] = self._fit(model)
        return self._fits[model]

    def columns(self, effects: Collection[Effect]) -> Ints:
        """(S,), the rank that the effects would have if no cell were empty."""
        ones = np.ones(len(self.strata), np.int64)
        return sum((prod((self._levels(k) - 1 for k in e), start=ones) for e in effects), ones * 0)

    def _fit(self, model: frozenset[Effect]) -> Residuals:
        strata, moments = self.strata, self.strata.state.moments
        whole = [effect for effect in model if Term("", effect).effects <= model]
        if not whole:
            means = np.where(strata.occupied[:, None], moments.mean, 0)
            return self._project(means, sorted(model, key=sorted), None)
        if strata.levels.width in map(len, whole):
            return self.saturated()
        largest = max(
            whole, key=lambda effect: (len(self._partition(effect)[1]), len(effect), sorted(effect))
        )
        rest = sorted(model - Term("", largest).effects, key=sorted)
        cells, owners = self._partition(largest)
        values, rank = self._project(
            _centred(strata.deviations, moments.n, cells, len(owners) + 1), rest, cells
        )
        return Residuals(values, rank + np.bincount(owners, minlength=len(strata)))

    def _project(self, values: Floats, effects: list[Effect], cells: Ints | None) -> Residuals:
        """Remove from `values` what the effects explain, once they are centred in `cells`."""
        strata, rank = self.strata, np.zeros(len(self.strata), np.int64)
        used = np.flatnonzero(strata.occupied)
        order, n = used[np.argsort(strata.ids[used], kind="stable")], strata.state.moments.n
        for owners, members in by_length(order, strata.n_groups) if effects else ():
            design = self._coded(effects, owners, members.ravel())
            root = np.sqrt(n[members])[:, :, None]
            length = np.linalg.norm(
                design.reshape(*members.shape, -1) * root, axis=1, keepdims=True
            )
            if cells is not None:
                distinct, local = np.unique(cells[members.ravel()], return_inverse=True)
                design = _centred(design, n[members.ravel()], local, len(distinct))
            scaled = design.reshape(*members.shape, -1) * root / np.maximum(length, 1)
            explained, rank[owners] = _explained(scaled, values[members] * root)
            values[members] -= explained / root
        return Residuals(values, rank)

    def _coded(self, effects: list[Effect], owners: Ints, groups: Ints) -> Floats:
        """The effects' columns for `groups`; zero past the levels that a stratum has."""
        widths = {
            key: int(self._levels(key)[owners].max()) - 1 for effect in effects for key in effect
        }
        total = sum(prod(widths[key] for key in effect) for effect in effects)
        way_out = "Roll up to fewer levels, use within= for one factor, or use ss_type=2."
        if total > MAX_COLUMNS:
            raise TooLargeError(
                f"Besides its largest term the model needs {total:,} columns, and the limit is "
                f"{MAX_COLUMNS:,}. {way_out}"
            )
        require_memory(48 * total * len(groups), "The design matrix", way_out)
        codes = {}
        for key, width in widths.items():
            stratum, counts = self.strata.ids[groups], self._levels(key)
            level = (
                self._partition(frozenset([key]))[0][groups] - (np.cumsum(counts) - counts)[stratum]
            )[:, None]
            last, column = counts[stratum, None] - 1, np.arange(width)
            codes[key] = ((level == column).astype(float) - (level == last)) * (column < last)
        blocks = []
        for effect in effects:
            block = np.ones((len(groups), 1))
            for key in sorted(effect):
                block = (block[:, :, None] * codes[key][:, None, :]).reshape(len(groups), -1)
            blocks.append(block)
        return np.hstack(blocks)

    def _levels(self, key: str) -> Ints:
        return np.bincount(self._partition(frozenset([key]))[1], minlength=len(self.strata))

    def _partition(self, keys: Effect) -> tuple[Ints, Ints]:
        """Each group's cell of stratum and `keys`, and each cell's stratum.

        Empty groups go in one further cell.
        """
        if keys not in self._cells:
            strata, used = self.strata, self.strata.occupied
            frame = positional(subset(strata.levels, sorted(keys))).get_columns()
            distinct, ids = index(
                pl.DataFrame([pl.Series("s", strata.ids), *frame]).filter(used), int(used.sum())
            )
            cells = np.full(len(used), distinct.height)
            cells[used] = ids
            self._cells[keys] = cells, distinct["s"].to_numpy()
        return self._cells[keys]


def _centred(values: Floats, n: Ints, cells: Ints, size: int) -> Floats:
    totals = np.maximum(np.bincount(cells, n, size), 1)[:, None]
    centred: Floats = values - (segment_sum(values * n[:, None], cells, size) / totals)[cells]
    return centred


def _explained(design: Floats, values: Floats) -> tuple[Array, Array]:
    """The projections of `values` (k, m, p) on the columns of `design` (k, m, c), and its ranks."""

    def work(rows: slice) -> dict[str, Array]:
        basis, sizes, _ = np.linalg.svd(design[rows], full_matrices=False)
        basis *= (real := sizes > RANK_TOLERANCE)[:, None, :]
        return {"fit": basis @ (basis.swapaxes(1, 2) @ values[rows]), "rank": real.sum(axis=1)}

    result = blockwise(work, len(design), 8 * design[0].size)
    return result["fit"], result["rank"]
