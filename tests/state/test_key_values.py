"""Times beyond Python's range or precision still label their groups."""

from datetime import date, datetime

import polars as pl
import pytest

import polars_mvn as mvn
from polars_mvn.state.key_values import python_values
from tests.support import sample

DAYS = pl.Series([0, 3_000_000, 2**31 - 1, 1 - 2**31, None]).cast(pl.Date)
SHOWN = [date(1970, 1, 1), "10183-09-21", "infinity", "-infinity", None]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (DAYS, SHOWN),
        (DAYS.implode(), [SHOWN]),
        (DAYS.to_frame("a").to_struct(), [{"a": value} for value in SHOWN]),
        (
            pl.Series([1000, 1001]).cast(pl.Datetime("ns")),
            [datetime(1970, 1, 1, 0, 0, 0, 1), "1970-01-01 00:00:00.000001001"],
        ),
        (pl.Series([2**63 - 1]).cast(pl.Datetime("us", "Asia/Tokyo")), ["infinity"]),
        (pl.Series([2**62]).cast(pl.Duration("ms")), [f"{2**62}ms"]),
        (pl.Series([1001]).cast(pl.Time), ["00:00:00.000001001"]),
    ],
)
def test_a_time_that_python_cannot_hold_is_text(key, expected):
    assert python_values(key) == expected


@pytest.fixture(scope="module")
def data():
    data = sample(0, [9, 9, 9], 2)
    return data.with_columns(g=DAYS[data["g"]])


def test_an_infinite_date_is_printed_and_named_in_errors(data):
    fit = data.mvn.fit(group_by="g")
    assert "infinity" in repr(fit)
    assert "infinity" in fit._repr_html_()
    with pytest.raises(mvn.NotFoundError, match="'infinity'"):
        fit.hotelling_two_sample(date(1970, 1, 1), date(1970, 1, 2))
    with pytest.raises(mvn.TooFewRowsError, match="g='infinity'"):
        data.sort("g").tail(2).mvn.fit(group_by="g").hotelling_one_sample([0, 0])
