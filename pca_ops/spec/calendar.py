"""The time that a partition's columns name together, such as ds with hour, or year with month."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pca_ops.spec.values import moment

# The last word of a column's name, and the unit that its number counts.
_UNITS = {
    **dict.fromkeys(["year", "yr", "yyyy", "y"], "year"),
    **dict.fromkeys(["quarter", "qtr"], "quarter"),
    **dict.fromkeys(["month", "mon", "mo", "mm", "m"], "month"),
    **dict.fromkeys(["week", "wk"], "week"),
    **dict.fromkeys(["day", "dd", "d"], "day"),
    **dict.fromkeys(["hour", "hr", "hh", "h"], "hour"),
    **dict.fromkeys(["minute", "min", "mi"], "minute"),
}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_UNREAD = -1
_DATE_WORDS = {"ds", "dt", "date", "ts", "time", "period", "ym", "ymd", "yyyymm", *_UNITS}
_ISO_DATE = re.compile(r"(19|20)\d\d-?W?\d\d")
_DATE_DIGITS = re.compile(r"((?:19|20)\d\d)([-/_.]?)(\d\d)(?:[-/_.]?(\d\d)(?:[-/_. ]?(\d\d)(\d\d)?)?)?")
_CLOCK = re.compile(r"T?(\d\d?):(\d\d)(?::(\d\d))?")
_COUNT = re.compile(r"[A-Za-z]?([0-9]{1,4})")  # 05, and also Q1 or W05


def is_time_unit(column: str) -> bool:
    """Whether the column's name says that it counts years, months, hours or the like."""
    return _last_word(column) in _UNITS


def time_of(texts: Mapping[str, str]) -> datetime | None:
    """When a partition with these values begins, in UTC. None if they name no date."""
    counts = _counts(texts)
    starts = [_date_in(column, text) for column, text in texts.items()]
    start = max(filter(None, [*starts, _date_from(counts)]), default=None)
    if start is None:
        return None
    # A month such as 2026-01, with its day in a column apart.
    if start.day == 1 and "day" in counts and "year" not in counts:
        with suppress(ValueError):
            start = start.replace(day=counts["day"])
    if start.hour:
        return start + timedelta(minutes=0 if start.minute else max(counts.get("minute", 0), 0))
    return start + _time_of_day(texts, counts)


def likely_time_of(texts: Mapping[str, str]) -> datetime | None:
    """A past date in digits such as 202601 under any name. It could be an id, so it counts only as a last resort."""
    dates = filter(None, map(_date_in_digits, texts.values()))
    return next((date for date in dates if date <= datetime.now(UTC)), None)


def _last_word(column: str) -> str:
    return re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", column)[-1].lower()


def _counts(texts: Mapping[str, str]) -> dict[str, int]:
    """The number in each column that is named for a unit. One that cannot be read counts as -1."""
    counts = {}
    for column, text in texts.items():
        if not is_time_unit(column) or _date_in(column, text) or _CLOCK.fullmatch(text):
            continue
        unit, number = _UNITS[_last_word(column)], _COUNT.fullmatch(text)
        if unit == "month" and text[:3].lower() in _MONTHS:
            counts[unit] = _MONTHS.index(text[:3].lower()) + 1
        elif unit == "hour" and number and len(number[1]) > 2:  # 0530
            counts["hour"], counts["minute"] = divmod(int(number[1]), 100)
        else:
            counts[unit] = int(number[1]) if number else _UNREAD
    return counts


def _date_in(column: str, text: str) -> datetime | None:
    digits = _DATE_DIGITS.fullmatch(text)
    if digits and (digits[2] in ("-", "/") or _last_word(column) in _DATE_WORDS):
        return _date_in_digits(text)
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            return moment(text)
    return None


def _date_in_digits(text: str) -> datetime | None:
    if not (digits := _DATE_DIGITS.fullmatch(text)):
        return None
    year, _, month, day, hour, minute = digits.groups()
    with suppress(ValueError):
        return datetime(int(year), int(month), int(day or 1), int(hour or 0), int(minute or 0), tzinfo=UTC)
    return None


def _date_from(counts: Mapping[str, int]) -> datetime | None:
    """None where a column cannot be read, since the others alone would give a time that is too early."""
    year = counts.get("year", 0)
    if not 1900 <= year < 2100 or _UNREAD in counts.values():
        return None
    with suppress(ValueError):
        if "month" in counts:
            return datetime(year, counts["month"], counts.get("day", 1), tzinfo=UTC)
        if "week" in counts:  # Some calendars number the days before week 1 as week 0.
            first_week = datetime.fromisocalendar(year, 1, 1).replace(tzinfo=UTC)
            return first_week + timedelta(weeks=counts["week"] - 1, days=counts.get("day", 1) - 1)
        first_day = datetime(year, 3 * counts.get("quarter", 1) - 2, 1, tzinfo=UTC)
        return first_day + timedelta(days=counts.get("day", 1) - 1)
    return None


def _time_of_day(texts: Mapping[str, str], counts: Mapping[str, int]) -> timedelta:
    for clock in filter(None, map(_CLOCK.fullmatch, texts.values())):
        return timedelta(hours=int(clock[1]), minutes=int(clock[2]), seconds=int(clock[3] or 0))
    return timedelta(hours=max(counts.get("hour", 0), 0), minutes=max(counts.get("minute", 0), 0))
