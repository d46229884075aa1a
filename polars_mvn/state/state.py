"""Keys with their moments: all that a fit knows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from polars_mvn.arrays import Ints
from polars_mvn.core.moments import Moments
from polars_mvn.errors import InputError, NotFoundError, TooFewRowsError, listing
from polars_mvn.state.by_name import rows_of, unnamed
from polars_mvn.state.keys import describe_row


@dataclass(frozen=True)
class Notes:
    """How a state came about.

    Attributes:
        estimator: "sample" for the rows' own moments, which alone can be merged and tested.
        left_out: the source's columns that the default left out, each with its reason.
        default_integers: integer columns that nobody named, which may turn out to count rows.
        computed: measurements that were computed under a source column's name, or derived from
            one that was, each with that name.
        computed_keys: keys that were computed under a source column's name, each with whether a
            raw value that equals a group's key is sure to belong to that group.
        closed: the ends that the windows along each of `State.windowed` include.
        half_lives: the half-life, as it was given, of those windows that `ewm` made.
        scalars: columns that are named like an embedding's element, as `a[0]`, and are not one.
    """

    estimator: str = "sample"
    left_out: dict[str, str] = field(default_factory=dict)
    default_integers: list[str] = field(default_factory=list)
    computed: dict[str, str] = field(default_factory=dict)
    computed_keys: dict[str, bool] = field(default_factory=dict)
    closed: dict[str, str] = field(default_factory=dict)
    half_lives: dict[str, str] = field(default_factory=dict)
    scalars: Sequence[str] = ()

    def __post_init__(self) -> None:
        # JSON gives a list.
        object.__setattr__(self, "scalars", tuple(self.scalars))

    @classmethod
    def union(cls, parts: Iterable[Notes]) -> Notes:
        """The notes of a merge of states."""
        first, *others = parts = list(parts)
        if any(other.estimator != first.estimator for other in others):
            raise InputError("Cannot merge the results of different estimators.")
        if len({*(item for part in parts for item in part.closed.items())}) > len(first.closed):
            raise InputError("Cannot combine windows that differ in closed=.")
        if any(other.half_lives != first.half_lives for other in others):
            raise InputError("Cannot combine windows that differ in their half-life.")
        return replace(
            first,
            left_out={k: v for part in parts for k, v in part.left_out.items()},
            default_integers=[
                name
                for name in first.default_integers
                if all(name in other.default_integers for other in others)
            ],
            computed={k: v for part in parts for k, v in part.computed.items()},
            computed_keys={
                key: all(other.computed_keys.get(key, True) for other in parts)
                for part in parts
                for key in part.computed_keys
            },
        )


@dataclass(frozen=True)
class State:
    """The moments of `columns` for each row of `keys`.

    Attributes:
        keys: distinct and sorted. Without columns when ungrouped, and there is then one group.
        windowed: keys along which groups are rolling windows, and so share rows.
        details: an estimator's further results, with a row for each group; or no columns.
    """

    keys: pl.DataFrame
    columns: tuple[str, ...]
    moments: Moments
    windowed: tuple[str, ...] = ()
    notes: Notes = field(default_factory=Notes)
    details: pl.DataFrame = field(default_factory=pl.DataFrame)

    def __len__(self) -> int:
        return len(self.moments)

    @property
    def grouped(self) -> bool:
        return self.keys.width > 0

    @property
    def left_out(self) -> dict[str, str]:
        """As in the notes, but for a name that a column or key has since been given."""
        used = {*self.columns, *self.keys.columns}
        return {name: reason for name, reason in self.notes.left_out.items() if name not in used}

    def take(self, groups: Ints) -> State:
        keys, details = rows_of(self.keys, groups), rows_of(self.details, groups)
        return replace(self, keys=keys, moments=self.moments.take(groups), details=details)

    def select(self, names: Iterable[str]) -> State:
        names = tuple(names)
        if names == self.columns:
            return self
        return replace(self, columns=names, moments=self.moments.select(self.positions(names)))

    def positions(self, names: Iterable[str]) -> Ints:
        """Where each of `names` is among the columns."""
        names, known = list(names), {name: j for j, name in enumerate(self.columns)}
        if unknown := [name for name in names if name not in known]:
            raise NotFoundError(
                f"The fit has no column {listing(unknown)}. Its columns are {listing(known)}."
            )
        return np.array([known[name] for name in names], np.int64)

    def label(self, group: int) -> str:
        """How a message names one group."""
        return f"group {describe_row(self.keys, group)}" if self.grouped else "the data"

    def require_groups(self) -> None:
        if not len(self):
            raise TooFewRowsError("The fit has no groups left: its filter matched none.")

    def require_scatter(self, what: str, way_out: str = "Fit again without it") -> None:
        if self.moments.pooled_only:
            raise InputError(
                f"{what} needs each group's own scatter matrix, and a fit made with "
                f"pooled_only=True keeps only their sum. {way_out}."
            )

    def require_disjoint(self, kept: Iterable[str]) -> None:
        """Refuse to combine groups that differ in a windowed key which is not among `kept`."""
        for name in set(self.windowed) - set(kept):
            if unnamed(self.keys, name).n_unique() > 1:
                raise InputError(
                    f"The groups are rolling windows over {name!r}, so they share rows, and "
                    f"combining them would count those rows twice. Keep {name!r} apart "
                    "(as in within=), or use the fit from before rolling or ewm."
                )
