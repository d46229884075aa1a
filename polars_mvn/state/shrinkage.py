"""What `shrinkage=` takes, and matching its amounts to a fit's groups."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_mvn.arrays import Bools, Floats, Rows
from polars_mvn.core.scatter import Scatter
from polars_mvn.errors import InputError, NotFoundError, check_choice, listing
from polars_mvn.formulas.shrinkage import Target, oas, shrunk
from polars_mvn.state.by_name import subset
from polars_mvn.state.frames import result_frame
from polars_mvn.state.keys import Group, describe_row, index, matching, positions

type ShrinkageLike = Shrinkage | Literal["oas"] | float | None


@dataclass(frozen=True, eq=False, repr=False)
class Shrinkage:
    """A value for any `shrinkage=`, which replaces the covariance S by (1 − λ)·S + λ·T.

    Args:
        amount: λ, from 0 to 1. With `groups` it has one for each of them, or NaN for none.
        target: T. "identity" is tr(S)/p·I, which suits columns in one unit. "diagonal" keeps the
            variances and has no correlation, and "constant_corr" keeps them and gives every pair
            the mean correlation.
        groups: distinct keys, by which a fit's groups find their amounts. The fit may have more
            keys than these.

    >>> by_species.corr(shrinkage=mvn.Shrinkage(0.5, target="diagonal"))[:, 0, 1].round(3)
    array([0.371, 0.263, 0.229])
    """

    amount: Any
    _: KW_ONLY
    target: Target = "identity"
    groups: pl.DataFrame | None = None

    def __post_init__(self) -> None:
        check_choice("target", self.target, Target)
        if self.groups is not None:
            object.__setattr__(self, "amount", _group_amounts(self.amount, self.groups))
            object.__setattr__(self, "groups", self.groups.clone())
        elif _is_share(self.amount):
            object.__setattr__(self, "amount", float(self.amount))
        else:
            raise InputError(
                "The amount of shrinkage must be a number from 0 to 1, or one for each row of "
                f"groups=; got {self.amount!r}."
            )

    def __repr__(self) -> str:
        if self.groups is None:
            return f"Shrinkage({self.amount!r}, target={self.target!r})"
        amounts = np.array2string(self.amount, precision=4, threshold=12, separator=", ")
        return f"Shrinkage({amounts}, target={self.target!r}) by {listing(self.groups.columns)}"

    def group(self, group: Group) -> Shrinkage:
        """One group's amount, which then applies to any covariance.

        >>> round(by_species.ledoit_wolf(iris).group("setosa").amount, 3)
        0.091
        """
        keys = pl.DataFrame() if self.groups is None else self.groups
        at = int(matching(keys, group).argmax())
        if np.isnan(self.amount[at]):
            raise NotFoundError(f"The shrinkage has no amount for {describe_row(keys, at)}.")
        return Shrinkage(self.amount[at], target=self.target)

    def to_frame(self) -> pl.DataFrame:
        """The keys and `amount`, a row for each group.

        >>> by_species.ledoit_wolf(iris).to_frame().columns
        ['species', 'amount']
        """
        keys = pl.DataFrame() if self.groups is None else self.groups
        return result_frame(keys, {"amount": np.atleast_1d(self.amount)})


@dataclass(frozen=True)
class Shrinker:
    """A `shrinkage=`, lined up with some covariances. Without `amounts` it is "oas"."""

    amounts: Floats | None
    target: Target = "identity"

    @classmethod
    def of(cls, shrinkage: ShrinkageLike, keys: pl.DataFrame, needed: Bools) -> Shrinker:
        """For the covariances with these `keys`, of which those `needed` must find an amount."""
        if isinstance(shrinkage, str) and shrinkage == "oas":
            return cls(None)
        if shrinkage is None or _is_share(shrinkage):
            shrinkage = Shrinkage(shrinkage or 0)
        if not isinstance(shrinkage, Shrinkage):
            raise InputError(
                "shrinkage must be 'oas' or a number from 0 to 1, or an mvn.Shrinkage; got "
                f"{shrinkage!r}."
            )
        if shrinkage.groups is None:
            return cls(np.broadcast_to(shrinkage.amount, len(needed)), shrinkage.target)
        return cls(_matched(shrinkage.amount, shrinkage.groups, keys, needed), shrinkage.target)

    def apply(self, covariances: Scatter, rows: Rows) -> Scatter:
        """Shrink `covariances`, which are those at `rows`."""
        amounts = oas(covariances) if self.amounts is None else self.amounts[rows]
        return shrunk(covariances, amounts, self.target) if amounts.any() else covariances


def _matched(amounts: Floats, known: pl.DataFrame, keys: pl.DataFrame, needed: Bools) -> Floats:
    if absent := [name for name in known.columns if name not in keys.columns]:
        raise InputError(
            f"The shrinkage has an amount for each {listing(absent)}, and this covariance is not "
            "kept apart by that key. Pick one amount with shrinkage.group(...). To pool, use "
            "ledoit_wolf(source, covariance='pooled'), or else pass covariance='separate'."
        )
    found: Floats = np.append(amounts, np.nan)[positions(known, subset(keys, known.columns))]
    if (lacking := np.isnan(found) & needed).any():
        raise NotFoundError(
            f"The shrinkage has no amount for {describe_row(keys, int(lacking.argmax()))}. Filter "
            "that group out, or call ledoit_wolf on this fit."
        )
    return np.nan_to_num(found)


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1


def _group_amounts(given: Any, groups: object) -> Floats:
    if not isinstance(groups, pl.DataFrame) or not groups.width:
        raise InputError(f"groups must be a frame of keys, as `fit.groups` is; got {groups!r}.")
    if index(groups, groups.height)[0].height < groups.height:
        raise InputError("The keys in groups must be distinct.")
    try:
        amounts = np.array(given, float)
    except TypeError, ValueError:
        amounts = np.array(np.nan)
    if amounts.shape != (groups.height,) or (amounts < 0).any() or (amounts > 1).any():
        raise InputError(
            f"amount must give each of the {groups.height:,} groups a number from 0 to 1; got "
            f"{given!r}."
        )
    amounts.flags.writeable = False
    return amounts
