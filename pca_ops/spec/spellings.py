"""Partition values that are written differently, but mean the same."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, time

from pca_ops.errors import TargetError
from pca_ops.spec.values import PartitionValue, moment, partition_text


def other_spellings(value: PartitionValue) -> list[str]:
    """The texts that people most often also write for this date, time or boolean."""
    text = partition_text(value)
    meant, spellings = _meaning(text), []
    if isinstance(meant, bool):
        spellings = [str(meant), str(meant).lower(), str(int(meant))]
    elif meant:
        spellings = [meant.isoformat(separator) + zone for separator in "T " for zone in ("", "Z", "+00:00")]
        spellings += [f"{meant:%Y-%m-%d}", f"{meant:%Y%m%d}"] * (meant.time() == time())
    return [spelling for spelling in spellings if spelling != text]


def _meaning(text: str) -> datetime | bool | None:
    if re.match(r"(19|20)\d\d-?\d\d-?\d\d", text):
        with suppress(ValueError):
            return moment(text).replace(tzinfo=None)
    return {"true": True, "false": False}.get(text.lower())


def refuse_other_spellings(name: str, value: PartitionValue, held: Iterable[object], holder: object) -> None:
    """Or one day would be two partitions, each with all of its rows."""
    text = partition_text(value)
    if (meant := _meaning(text)) is None:
        return
    common = other_spellings(value)
    if found := [other for other in set(map(str, held)) - {text} if other in common or _meaning(other) == meant]:
        raise TargetError(
            f"The partition {name}={text!r} is already in {holder} as {min(found)!r}, so its rows "
            "would be there twice. Write it that way in 'partition'."
        )
