"""The rows that a table has deleted without rewriting their file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from pca_ops.connectors.parquet.footers import Group
from pca_ops.linalg.rows import Array


class DeletedRows:
    """One bit for each row of a file, up to its last deleted one."""

    def __init__(self) -> None:
        self._bits = np.zeros(0, np.uint8)

    def add(self, positions: Array) -> None:
        """Mark rows, which are numbered from 0 within the file."""
        if not len(positions):
            return
        lacking = int(positions.max()) // 8 + 1 - len(self._bits)
        self._bits = np.pad(self._bits, (0, max(0, lacking)))
        np.bitwise_or.at(self._bits, positions // 8, (1 << positions % 8).astype(np.uint8))

    def live(self, first: int, rows: int) -> Array:
        """Whether each of so many rows, from `first` on, is still in the table."""
        deleted = np.zeros(rows, bool)
        known = np.unpackbits(self._bits[first // 8 : (first + rows) // 8 + 1], bitorder="little")[first % 8 :][:rows]
        deleted[: len(known)] = known
        return ~deleted


class LiveRows:
    """Follows a reader through some row groups, and tells which of the rows that it gets are live."""

    def __init__(self, groups: Iterable[Group], deleted: Mapping[str, DeletedRows]) -> None:
        self._groups, self._deleted = iter(groups), deleted
        self._ahead = np.ones(0, bool)

    def take(self, rows: int) -> Array:
        """The mask of the next so many rows."""
        masks, known = [self._ahead], len(self._ahead)
        while known < rows:
            group = next(self._groups)
            masks.append(self._deleted.get(group.file, DeletedRows()).live(group.first_row, group.rows))
            known += group.rows
        if len(masks) > 1:
            self._ahead = np.concatenate(masks)
        taken, self._ahead = self._ahead[:rows], self._ahead[rows:]
        return taken
