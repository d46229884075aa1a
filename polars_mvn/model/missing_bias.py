"""Handing over the unchecked fit when dropped rows cause a refusal."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps

from polars_mvn.errors import BiasedByMissingError
from polars_mvn.model.base import Grouped
lazy from polars_mvn.model.fit import Fit


def carrying_fit[**Arguments, Outcome](
    function: Callable[Arguments, Outcome],
) -> Callable[Arguments, Outcome]:
    """Give a `BiasedByMissingError` its `fit`: that of the method, or of the refused scan."""

    @wraps(function)
    def carrying(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        try:
            return function(*args, **kwargs)
        except BiasedByMissingError as error:
            state = args[0]._state if args and isinstance(args[0], Grouped) else error.state
            if state is not None:
                unchecked = replace(state.moments, dropped_moments=None)
                error.fit, error.state = Fit(replace(state, moments=unchecked)), None
                error.add_note("This error's .fit is what missing='drop' would have given.")
            raise

    return carrying
