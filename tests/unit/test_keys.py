"""The rule for keys: their common type, and casts that change nothing."""

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from pca_ops import DataError
from pca_ops.data.keys import cast_exactly, common_type, holds

CATEGORIES = pa.dictionary(pa.int32(), pa.string())


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        ([pa.int32(), pa.null(), pa.uint32()], pa.int64()),
        ([pa.int8(), pa.float32()], pa.float64()),
        ([pa.int64(), pa.decimal128(30, 25)], pa.decimal128(38, 25)),
        ([pa.dictionary(pa.int8(), pa.string(), ordered=True)], CATEGORIES),
        ([pa.dictionary(pa.int8(), pa.string()), pa.dictionary(pa.int16(), pa.string())], CATEGORIES),
        ([CATEGORIES, pa.string_view()], pa.string()),
        ([pa.timestamp("ms", "Europe/Oslo"), pa.timestamp("us", "UTC")], pa.timestamp("us", "UTC")),
        ([pa.large_list(pa.int32()), pa.list_(pa.int64(), 2)], pa.list_(pa.int64())),
    ],
    ids=str,
)
def test_the_common_type(kinds, expected):
    assert common_type(kinds, "id", "here") == common_type(kinds[::-1], "id", "here") == expected


@pytest.mark.parametrize(
    "kinds",
    [
        [pa.string(), pa.int64()],
        [pa.string(), pa.binary()],
        [pa.bool_(), pa.int8()],
        [pa.decimal128(9, 2), pa.float64()],
        [pa.timestamp("us"), pa.timestamp("us", "UTC")],
        [pa.date32(), pa.timestamp("us")],
        [pa.list_(pa.string()), pa.list_(pa.binary())],
        [pa.struct({"a": pa.int8()}), pa.struct({"b": pa.int8()})],
    ],
    ids=str,
)
def test_types_of_different_kinds_are_refused(kinds):
    with pytest.raises(DataError, match=r"'id' has the types .* in here"):
        common_type(kinds, "id", "here")
    assert not holds(*kinds)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (1_700_000_000_000_000_001, pa.float64()),
        (0.1, pa.float32()),
        (1.5, pa.int64()),
        (2, pa.bool_()),
        ("007", pa.int64()),
        (Decimal("0.12345678901234567891"), pa.float64()),
        (0.125, pa.decimal128(9, 2)),
        (datetime(2026, 1, 1, 5), pa.date32()),
        (datetime(9999, 1, 1), pa.timestamp("ns")),
        ([0.1], pa.list_(pa.float32())),
    ],
    ids=str,
)
def test_a_cast_that_changes_a_value_is_refused(value, kind):
    with pytest.raises(DataError, match=r"'id' cannot be written as .* unchanged"):
        cast_exactly(pa.array([None, value]), pa.field("id", kind))


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (7, pa.float64(), 7.0),
        (float("nan"), pa.float32(), float("nan")),
        (7, pa.decimal128(38, 25), Decimal("7." + "0" * 25)),
        ("7", pa.int8(), 7),
        ("a", CATEGORIES, "a"),
        (datetime(2026, 1, 1), pa.date32(), date(2026, 1, 1)),
    ],
    ids=str,
)
def test_a_cast_that_keeps_every_value_is_made(value, kind, expected):
    cast = cast_exactly(pa.array([None, value]), pa.field("id", kind))
    assert (cast.type, repr(cast.to_pylist())) == (kind, repr([None, expected]))


def test_a_target_holds_floats_only_at_their_width_and_length():
    assert holds(pa.float64(), pa.float32())
    assert holds(pa.list_(pa.float64(), 2), pa.list_(pa.float32(), 2))
    assert holds(pa.int32(), pa.int64())
    assert not holds(pa.float32(), pa.float64())
    assert not holds(pa.list_(pa.float32(), 2), pa.list_(pa.float32(), 3))
