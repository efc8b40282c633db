"""The labels of sparse features, such as a map's keys, numbered as they are met."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from itertools import filterfalse, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_ops.errors import DataError
from pca_ops.linalg.categories import Level

MOST_LABELS = 5_000_000
ABSENT = -1


class Labels:
    """All blocks of a source share one, so that a pass need not look up any text again. Safe across threads."""

    def __init__(self, names: Iterable[Level] = ()) -> None:
        self.names = list(names)
        self._codes = dict(zip(self.names, range(len(self.names)), strict=True))
        self._codes_in: dict[Labels, NDArray[Any]] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.names,)

    def add(self, names: Sequence[Level]) -> NDArray[Any]:
        """The code of each name. A new one gets the next code."""
        with self._lock:
            codes = self._look_up(names)
            if (codes == ABSENT).any():
                new = list(dict.fromkeys(filterfalse(self._codes.__contains__, names)))
                self._codes.update(zip(new, range(len(self.names), len(self.names) + len(new)), strict=True))
                self.names += new
                codes = self._look_up(names)
        if len(self) > MOST_LABELS:
            raise DataError(
                f"The sparse features have over {MOST_LABELS:,} different labels, so they look like ids. Filter them "
                "in the source, or hash them."
            )
        return codes

    def codes_in(self, other: Labels) -> NDArray[Any]:
        """Each label's code among others, which must not grow; ABSENT for one that they lack."""
        with self._lock:
            known = self._codes_in.get(other, np.empty(0, np.int32))
            if len(known) < len(self.names):
                known = self._codes_in[other] = np.concatenate([known, other._look_up(self.names[len(known) :])])
            return known

    def _look_up(self, names: Sequence[Level]) -> NDArray[Any]:
        return np.fromiter(map(self._codes.get, names, repeat(ABSENT)), np.int32, len(names))


def in_natural_order(names: Iterable[Level]) -> list[Level]:
    """Whole numbers by their value, any other text by its characters, and NULL last."""
    names = list(names)
    texts = sorted(name for name in names if name is not None)
    if all(map(str.isdecimal, texts)):
        texts.sort(key=len)
    return [*texts, None] if len(texts) < len(names) else [*texts]
