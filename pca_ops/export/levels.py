"""Which code each value of a column of categories gets, in a tool that writes values as text in its own way."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from pca_ops.model.encode import Encode

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?|-?inf")
_TIME = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{6})?(\+00:00)?)?")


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
        """The codes by value, if all levels are numbers that a float64 tells from their neighbours."""
        if not all(map(_NUMBER.fullmatch, self.levels)):
            return {}
        numbers = {float(level): self.by_text[level] for level in self.levels}
        return numbers if all(abs(number) < 2**53 for number in numbers) else {}

    @property
    def times(self) -> dict[datetime, int]:
        """The codes by value, if all levels are dates or times."""
        if all(map(_TIME.fullmatch, self.levels)):
            with suppress(ValueError):
                return {datetime.fromisoformat(level): self.by_text[level] for level in self.levels}
        return {}

    def with_spellings(self, others: dict[str, int]) -> dict[str, int]:
        """The levels and these other texts, less those whose code is that of an unseen level anyway."""
        return {text: code for text, code in (others | self.by_text).items() if code != self.unseen}
