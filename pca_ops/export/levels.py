"""Which code each value of a column of categories gets, in a tool that writes values as text in its own way."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time
from typing import Self

from pca_ops.model.encode import Encode

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?|-?inf")
_TIME = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{6})?(\+00:00)?)?")
_TIME_OF_DAY = re.compile(r"\d?\d:\d\d:\d\d(\.\d{6})?([+-]\d\d:\d\d)?")


@dataclass(frozen=True)
class LevelCodes:
    """A code is a column's indicator, or the number after the last for the column's mean."""

    by_text: dict[str, int]
    null: int
    unseen: int
    levels: list[str]  # as the fit saw them

    @classmethod
    def of(cls, encode: Encode, index: int) -> Self:
        """Those of one column."""
        texts = [level for level in encode.lookups[index] if level is not None]
        longer_than_any = "?" * (max(map(len, texts), default=0) + 1)
        null, unseen, *codes = encode.codes_of(index, [None, longer_than_any, *texts]).tolist()
        levels = [level for level in (*encode.levels[index], *encode.pooled[index]) if level is not None]
        return cls(dict(zip(texts, codes, strict=True)), null, unseen, levels)

    @property
    def numbers(self) -> dict[float, int]:
        """The codes by value, if all levels are booleans, or numbers that a float64 tells from their neighbours."""
        texts = [text for text in self.by_text if text not in ("true", "false")]  # Those are also there as 1 and 0.
        if not all(map(_NUMBER.fullmatch, texts)):
            return {}
        numbers = {float(text): self.by_text[text] for text in texts}
        return numbers if all(abs(number) < 2**53 for number in numbers) else {}

    @property
    def times(self) -> dict[datetime, int]:
        """The codes by value, if all levels are dates or times."""
        if all(map(_TIME.fullmatch, self.levels)):
            with suppress(ValueError):
                return {datetime.fromisoformat(level): self.by_text[level] for level in self.levels}
        return {}

    @property
    def times_of_day(self) -> dict[time, int]:
        """The codes by value, if all levels are times of day. MySQL's have no leading zero."""
        if all(map(_TIME_OF_DAY.fullmatch, self.levels)):
            with suppress(ValueError):
                return {
                    time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", level)): self.by_text[level] for level in self.levels
                }
        return {}

    def with_spellings(self, others: dict[str, int]) -> dict[str, int]:
        """The levels and these other texts, less those whose code is that of an unseen level anyway."""
        return {text: code for text, code in (others | self.by_text).items() if code != self.unseen}
