"""The terms of a model formula over the group keys."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

lazy from formulaic import Formula, SimpleFormula
lazy from formulaic.errors import FormulaicError

from polars_mvn.errors import InputError, NotFoundError, listing

# A set of keys, standing for their interaction alone; the empty set is the intercept.
type Effect = frozenset[str]


class Term(NamedTuple):
    name: str
    keys: Effect

    @property
    def effects(self) -> set[Effect]:
        """All that the term's cells can express: its own effect, and every lower one."""
        return {
            frozenset(part)
            for k in range(len(self.keys) + 1)
            for part in combinations(self.keys, k)
        }


def parse(formula: str, keys: Sequence[str]) -> list[Term]:
    """The terms other than the intercept, in R's order."""
    hint = "Give the right-hand side only, such as 'a * b', with backticks around unusual names."
    try:
        parsed = Formula(formula)
    except (FormulaicError, SyntaxError) as error:
        raise InputError(
            f"Cannot parse the formula {formula!r}: {str(error).splitlines()[0]} {hint}"
        ) from None
    if not isinstance(parsed, SimpleFormula):
        raise InputError(
            f"The responses are the fitted columns, so {formula!r} has too many parts. {hint}"
        )
    factors = [[factor.expr for factor in term.factors] for term in parsed]
    if factors[:1] != [["1"]]:
        raise InputError(f"The model must keep its intercept; got {formula!r}.")
    if unknown := sorted({name for term in factors[1:] for name in term} - set(keys)):
        raise NotFoundError(
            f"The formula names {listing(unknown)}, and the keys to compare by are "
            f"[{listing(keys)}]. Every key is a factor; adjust for a fitted column with "
            "covariates=."
        )
    return [Term(":".join(term), frozenset(term)) for term in factors[1:]]
