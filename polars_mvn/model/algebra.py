"""`Fit`'s ways to make another fit without reading the rows again."""

from typing import Self

import polars as pl

from polars_mvn.errors import InputTypeError
from polars_mvn.model.base import Grouped
from polars_mvn.state import algebra, windows
from polars_mvn.state.algebra import Combinations
from polars_mvn.state.combine import merge_states
from polars_mvn.state.half_lives import HalfLife
from polars_mvn.state.selection import Selection, aliased, flattened
from polars_mvn.state.windows import Closed, Period


class Algebra(Grouped):
    def select(self, columns: Selection, *more: str | pl.Expr) -> Self:
        """Some of the columns, on the same rows: those dropped for another column stay dropped.

        >>> by_species.select("petal_width", "sepal_width").columns
        ('petal_width', 'sepal_width')
        """
        return type(self)(algebra.select(self._state, flattened([columns, *more])))

    def transform(self, combinations: Combinations) -> Self:
        """The fit of linear combinations of the columns, given as `{name: {column: weight}}`.

        >>> by_species.transform({"gap": {"sepal_length": 1, "petal_length": -1}}).mean.ravel()
        array([3.544, 1.676, 1.036])
        """
        return type(self)(algebra.transform(self._state, combinations))

    def rollup(
        self, /, keys: Selection | None = None, *more: Selection, **named: str | pl.Expr
    ) -> Self:
        """Merge groups down to some of the keys, to expressions of them, or to no key at all.

        The arguments are those of Polars' `group_by`: a keyword names its expression.

        >>> by_species.rollup(is_setosa=pl.col("species") == "setosa").n
        array([100,  50])
        """
        given = flattened(more if keys is None else [keys, *more])
        return type(self)(algebra.rollup(self._state, [*given, *aliased(named)]))

    def rolling(
        self, key: str, period: Period, *, closed: Closed = "right", min_samples: int | None = None
    ) -> Self:
        """For each group, the merge of those whose date or integer `key` is in (t − period, t].

        `closed="left"` makes that [t − period, t), so that a row is new to its window; "both" and
        "none" are as in Polars. A window of fewer than `min_samples` rows is left empty.

        Other keys stay apart. Windows share rows, so they cannot be pooled, merged, or tested
        against each other.

        >>> by_year = mvn.fit(penguins, "body_mass_g", group_by="year")
        >>> by_year.n, by_year.rolling("year", 2).n
        (array([109, 114, 119]), array([109, 223, 233]))
        >>> by_year.rolling("year", 2, closed="left").n
        array([  0, 109, 223])
        """
        return type(self)(windows.rolling(self._state, key, period, closed, min_samples))

    def ewm(
        self,
        key: str,
        half_life: HalfLife,
        *,
        closed: Closed = "right",
        min_samples: int | None = None,
    ) -> Self:
        """As `rolling`, over all groups up to t, with weights that halve every `half_life`.

        That is a number for an integer `key`, and a duration such as "7d" for a date. A row at s
        has the weight 2^−((t − s) / half_life), and `cov()` is `np.cov(aweights=)` of those.
        `closed="left"` leaves out the rows at t itself. `n` and `min_samples` count rows.

        >>> by_year = mvn.fit(penguins, "body_mass_g", group_by="year")
        >>> by_year.mean.ravel().round(), by_year.ewm("year", 1).mean.ravel().round()
        (array([4125., 4267., 4210.]), array([4125., 4221., 4215.]))
        """
        return type(self)(windows.ewm(self._state, key, half_life, closed, min_samples))

    def merge(self, *others: Self) -> Self:
        """The fit of all these fits' rows. Groups match by key, and columns by name.

        >>> by_species.merge(by_species).n
        array([100, 100, 100])
        """
        if wrong := [type(other).__name__ for other in others if not isinstance(other, Algebra)]:
            raise InputTypeError(f"merge takes fits, each as an argument; got {wrong[0]}.")
        return type(self)(merge_states([fit._state for fit in (self, *others)]))
