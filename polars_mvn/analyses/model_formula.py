"""The terms of a model formula over the group keys."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

lazy from formulaic import Formula, SimpleFormula
lazy from formulaic.errors import FormulaicError

from polars_mvn.errors import InputError, InputTypeError, NotFoundError, listing

# A set of keys, standing for their interaction alone; the empty set is the intercept.
type Effect = frozenset[str]
type Effects = frozenset[Effect]
REMEMBERED = 4096
MARK = "\0"


class Term(NamedTuple):
    name: str
    keys: Effect


@lru_cache(REMEMBERED)
def effects_of(keys: Effect) -> Effects:
    """All that the cells of `keys` can express: their own effect, and every lower one."""
    # Built from the cached lower ones, equal effects are one object, which sets compare faster.
    return frozenset([keys]).union(*(effects_of(keys - {key}) for key in keys))


def spanned(terms: Iterable[Term]) -> Effects:
    """The effects of the intercept and the terms, which come lowest first."""
    found = set(effects_of(frozenset()))
    for term in reversed(list(terms)):
        if term.keys not in found:
            found |= effects_of(term.keys)
    return frozenset(found)


def parse(formula: str, keys: Sequence[str]) -> list[Term]:
    """The terms other than the intercept, in R's order."""
    if not isinstance(formula, str):
        raise InputTypeError(f"formula must be text, such as 'a * b'; got {formula!r}.")
    hint = "Give the right-hand side only, such as 'a * b', with backticks around unusual names."
    # The parser takes the name `1` for the intercept, so such a name gets a prefix meanwhile.
    marked = re.sub(r"`([^`]*)`", lambda m: f"`{MARK}1`" if m[1] == "1" else m[0], formula)
    try:
        parsed = Formula(marked)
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
    names = [["1" if name == f"{MARK}1" else name for name in term] for term in factors[1:]]
    if unknown := sorted({name for term in names for name in term} - set(keys)):
        raise NotFoundError(
            f"The formula names {listing(unknown)}, and the keys to compare by are "
            f"[{listing(keys)}]. Every key is a factor; adjust for a fitted column with "
            "covariates=."
        )
    return [Term(":".join(term), frozenset(term)) for term in names]
