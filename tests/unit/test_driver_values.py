"""The Python values of a DB-API cursor arrive unchanged, or are refused."""

from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from pca_ops import DataError
from pca_ops.connectors.sql.alchemy.values import key_column, number_column

EAST = timezone(timedelta(hours=2))


def as_key(values):
    return key_column(values, "k", "the query", pa.null()).to_pylist()


def test_a_time_of_day_keeps_its_zone():
    assert as_key([time(1, tzinfo=EAST), None, time(1, tzinfo=UTC)]) == ["01:00:00+02:00", None, "01:00:00+00:00"]


@pytest.mark.parametrize(
    "values",
    [
        [time(1), None],
        [datetime(2026, 1, 1, tzinfo=EAST), None, datetime(2026, 1, 1, tzinfo=UTC)],
        [{"a": 1}, None, {"a": 2}],
    ],
)
def test_keys_of_one_kind_are_kept(values):
    assert as_key(values) == values


@pytest.mark.parametrize(
    "values",
    [
        [datetime(2026, 1, 1), datetime(2026, 1, 1, tzinfo=EAST)],
        [datetime(2026, 1, 1, tzinfo=EAST), datetime(2026, 1, 1)],
        [{"a": 1}, {"b": 2}],
    ],
)
def test_keys_that_one_type_would_change_are_refused(values):
    with pytest.raises(DataError, match="mixes types"):
        as_key(values)


@pytest.mark.parametrize("value", [[2.0], (2.0, 3.0), bytearray(b"12"), memoryview(b"12")])
def test_a_feature_takes_only_numbers(value):
    with pytest.raises(DataError, match=f"holds {type(value).__name__} values"):
        number_column([value, value], "f", "the query")


def test_a_feature_takes_every_kind_of_number():
    column = number_column([1, Decimal("2.5"), True, np.True_, None], "f", "the query")
    np.testing.assert_array_equal(column, [1, 2.5, 1, 1, np.nan])
