"""What all charts share: colours, the names of groups, and the limits on their size."""

from dataclasses import dataclass
from typing import Any

import altair as alt
import polars as pl

from polars_mvn.errors import TooLargeError
from polars_mvn.state.keys import python_rows
from polars_mvn.state.state import State

# A plain, layered, faceted or concatenated Altair chart.
type Chart = Any
ALARM, QUIET, RULE = "#d62728", "#4c78a8", "#777777"
FREE = alt.Scale(zero=False)
# Altair refuses more than 5,000 rows of data, and a reader could not take them in.
MAX_MARKS = 5000
# Charts of rows give each group a panel up to here, and then draw all groups in one.
MAX_PANELS = 12


@dataclass(frozen=True)
class Plotter:
    _state: State


def group_names(keys: pl.DataFrame) -> list[str]:
    return [", ".join(map(str, row)) for row in python_rows(keys)] if keys.width else ["all"]


def require_few(marks: int) -> None:
    if marks > MAX_MARKS:
        raise TooLargeError(
            f"That chart would have {marks:,} marks, and the limit is {MAX_MARKS:,}. Draw fewer "
            "groups or columns, using filter, rollup or select."
        )


def key_names(keys: pl.DataFrame) -> str:
    return ", ".join(keys.columns)


def by_group(keys: pl.DataFrame) -> alt.Color:
    return alt.Color(
        "group:N", sort=None, legend=alt.Legend(title=key_names(keys)) if keys.width else None
    )
