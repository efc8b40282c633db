"""Any source's long table, as a source with one sparse row for each combination of its keys."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pca_ops.connectors.source import Chunk, Source
from pca_ops.control import Control
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.sparse import block_bounds
from pca_ops.data.spool import Spool
from pca_ops.engines.pivot.packing import Packing
from pca_ops.engines.pivot.reading import LongTable
from pca_ops.engines.pivot.runs import Runs, run_starts
from pca_ops.engines.threads import in_order
from pca_ops.errors import DataError, PCAError
from pca_ops.linalg.labels import Labels, in_natural_order


class PivotSource:
    """Opening it reads the long table once, sorts it unless it came in order, and sets the rows aside.

    The rows are in the order of their keys, whatever that of the long table.
    """

    def __init__(self, source: Source, selection: Selection, budget: Budget, control: Control) -> None:
        self.schema, self._name, self._selection = source.schema, str(source), selection
        self._budget, self._control = budget, control
        self._spool = Spool(budget.memory // 16)  # The sort needs the rest.
        try:
            with closing(Spool(budget.memory // 16)) as spool:
                table = LongTable(source, selection.long, spool)
                self._keys = table.read(budget, control)
                pa.default_memory_pool().release_unused()  # Nothing more is decoded, and a sort needs the room.
                self._chunks = self._pivoted(table)
        except BaseException as error:
            self.close()
            if isinstance(error, PCAError):  # A file that was replaced midway reads as a damaged one.
                source.verify()
            raise
        self.row_count: int | None = sum(chunk.rows for chunk in self._chunks)

    def __str__(self) -> str:
        return f"the pivoted rows of {self._name}"

    def close(self) -> None:
        """Drop the rows."""
        self._spool.close()

    def key_schema(self, selection: Selection) -> pa.Schema:
        return pa.schema(map(self._keys.field, selection.keys))

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        return True

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        yield from self._chunks

    def verify(self) -> None:
        """The long table was read once, and was unchanged then."""

    def _pivoted(self, table: LongTable) -> list[Chunk]:
        runs = self._in_order(table)
        # The labels were numbered as the threads met them. In their own order, every run's sums round alike.
        labels = Labels(in_natural_order(table.labels.names))
        codes = table.labels.codes_in(labels)

        def keep(block: Runs) -> Chunk:
            self._control.check()
            block = Runs(block.keys, block.rows.renumbered(codes, len(labels), labels)).summed()
            return Chunk(len(block), self._spool.keep_batch(block.keys), sparse=self._spool.keep_sparse(block.rows))

        with closing(runs):
            tasks: Iterator[Callable[[], Chunk]] = (partial(keep, block) for block in self._blocks(runs))
            return list(in_order(tasks, self._budget.threads, self._budget.threads))

    def _in_order(self, table: LongTable) -> Generator[Runs]:
        runs, width = table.take_runs(self._keys), len(table.labels)
        if table.is_in_order(self._keys):
            return runs
        key_range = table.key_range(self._keys)
        if key_range and (packing := Packing(key_range, table.pairs)).fits(self._budget):
            return packing.sorted_runs(runs, width, self._budget)
        from pca_ops.engines.pivot.sorting import sorted_runs

        return sorted_runs(runs, width, self._budget, self._control)

    def _blocks(self, pieces: Iterator[Runs]) -> Iterator[Runs]:
        """Whole rows. The last run of each piece waits for the next, in which it may go on."""
        last: Runs | None = None
        for piece in pieces:
            runs = last.followed_by(piece) if last else piece
            self._check_weights(runs.keys)
            for start, stop in pairwise(block_bounds(runs.rows.starts[:-1], self._budget)):
                yield runs.part(start, stop)
            last = runs.part(len(runs) - 1, len(runs)).summed()
        if last:
            yield last

    def _check_weights(self, keys: pa.RecordBatch) -> None:
        names, weight = self._selection.keys, self._selection.weight
        if not weight or len(firsts := run_starts(keys.select(names))) == len(keys):
            return
        row = int(np.setdiff1d(np.arange(len(keys)), firsts)[0])
        raise several_weights(self._selection, self._name, keys.select(names)[row : row + 1])


def several_weights(selection: Selection, where: str, keys: pa.RecordBatch) -> DataError:
    """The error for a row, given by its keys, whose pairs differ in their weight."""
    return DataError(
        f"The weight column {selection.weight!r} of {where} has several values for the keys {keys.to_pylist()[0]}. "
        "With 'pivot', all pairs of a row need the same weight."
    )
