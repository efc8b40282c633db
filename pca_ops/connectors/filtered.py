"""Any source, less the rows that its filters rule out.

Every filter is applied here, to decoded rows, so a connector gives the right rows without knowing of filters. To save
time it may skip files in `open_source`, by its location's `filters`, and may be `Narrowable` and `Settling`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Protocol, Self, runtime_checkable

import numpy as np
import pyarrow as pa

from pca_ops.connectors.source import Chunk, Handover, Source, Stream, as_chunks
from pca_ops.data.arrays import to_vector
from pca_ops.data.budget import Budget
from pca_ops.data.columns import Columns
from pca_ops.data.filtering import all_hold
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.errors import OptionError
from pca_ops.model.features import FeatureSchema, ListColumn
from pca_ops.spec.filters import Filter


class Described(Protocol):
    """What a source tells before it is read."""

    schema: pa.Schema

    def key_schema(self, selection: Selection) -> pa.Schema | None: ...


@runtime_checkable
class Interpreting(Protocol):
    """A source whose columns may arrive in another type than they stand for, such as times as text."""

    def interpreted(self, condition: Filter) -> Filter:
        """A filter that keeps the rows which this one would keep in the column's proper type."""


@runtime_checkable
class SizedByLists(Protocol):
    """A source that needs the length of a list to choose how many rows it decodes at once."""

    def list_length(self, column: str) -> int:
        """About how long the column's longer lists are."""


@runtime_checkable
class Narrowable(Protocol):
    """A source that can skip rows without reading them."""

    def narrowed(self, filters: Sequence[Filter]) -> Self:
        """A source with every row that the filters keep. It may hold others too."""


@runtime_checkable
class Settling(Protocol):
    """A source that can tell, without reading them, that a filter holds for all its rows."""

    def unsettled(self, filters: Sequence[Filter]) -> list[Filter]:
        """Those of the filters that some row may fail."""


def with_filters(source: Source, filters: Sequence[Filter]) -> Source:
    """The rows of a source for which every filter holds."""
    source, unsettled = narrowed(source, filters)
    return FilteredSource(source, unsettled) if unsettled else source


def narrowed[S: Described](source: S, filters: Sequence[Filter]) -> tuple[S, list[Filter]]:
    """A source without the rows that it can skip, and the filters that its rows must still pass."""
    if not filters or not source.schema.names:
        return source, []
    _check_columns(filters, source.schema, str(source))
    if isinstance(source, Interpreting):
        filters = list(map(source.interpreted, filters))
    if isinstance(source, Narrowable):
        source = source.narrowed(filters)
    if schema := source.key_schema(only_keys(_columns_of(filters))):
        _check_values(filters, schema)
    return source, source.unsettled(filters) if isinstance(source, Settling) else list(filters)


def _check_columns(filters: Sequence[Filter], schema: pa.Schema, where: str) -> None:
    """Refuse a filter that does not name one of a source's columns."""
    tested = _columns_of(filters)
    if Columns(schema, where).named(tested, "filters") != tested:
        raise OptionError("Option 'filters': each condition names one column, and takes no glob.")


def _check_values(filters: Sequence[Filter], schema: pa.Schema) -> None:
    """Refuse a value that its column cannot hold, whether or not there are rows."""
    all_hold(filters, pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema))


def only_keys(columns: list[str]) -> Selection:
    """A selection that reads these columns in their own types, and no features."""
    return Selection(FeatureSchema(()), float32=False, missing="error", keys=columns)


def with_tested(selection: Selection, filters: Sequence[Filter]) -> Selection:
    """The selection, with the columns that the filters test among its keys. A list of features arrives whole anyway."""
    tested = [name for name in _columns_of(filters) if name not in selection.list_columns]
    return replace(selection, keys=list(dict.fromkeys([*selection.keys, *tested])))


class FilteredSource:
    """Decodes the rows of another source on threads of its own, since a chunk must know how many of them are left."""

    row_count: int | None = None

    def __init__(self, source: Source, filters: Sequence[Filter]) -> None:
        self._source, self._filters, self.schema = source, filters, source.schema

    def __str__(self) -> str:
        return f"the filtered rows of {self._source}"

    def key_schema(self, selection: Selection) -> pa.Schema | None:
        schema = self._source.key_schema(with_tested(selection, self._filters))
        return None if schema is None else pa.schema(map(schema.field, selection.keys))

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        return False

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        wider = self._sized(with_tested(selection, self._filters))
        is_typed = self._source.key_schema(wider) is not None
        with closing(self._source.chunks(wider, budget, None)) as pieces:
            for chunk in self._in_order(pieces, is_typed, budget.threads):
                if not chunk.rows:
                    continue
                if chunk.values and spool:
                    chunk = replace(chunk, values=spool.keep_array(chunk.values()))
                yield chunk

    def verify(self) -> None:
        self._source.verify()

    def _sized(self, selection: Selection) -> Selection:
        """With the lengths of the lists that are decoded, which may differ in the rows that are left out."""
        if not isinstance(self._source, SizedByLists):
            return selection
        parts = list(selection.features.parts)
        for place, part in enumerate(parts):
            if isinstance(part, ListColumn):
                parts[place] = ListColumn(part.column, max(part.length or 0, self._source.list_length(part.column)))
        return replace(selection, features=replace(selection.features, parts=tuple(parts)))

    def _in_order(self, pieces: Iterator[Chunk | Stream], is_typed: bool, threads: int) -> Iterator[Chunk]:
        pending: deque[Future[Chunk]] = deque()
        with ThreadPoolExecutor(threads, "pca-worker") as pool:
            for chunk in as_chunks(pieces):
                if chunk.values:  # Its source may drop them as soon as it goes on.
                    chunk = replace(chunk, values=Handover(chunk.values()).take)
                pending.append(pool.submit(self._kept, chunk, is_typed))
                if len(pending) >= threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _kept(self, chunk: Chunk, is_typed: bool) -> Chunk:
        batch = chunk.load()
        mask = all_hold(self._filters, batch, is_typed)
        kept = batch if mask.true_count == len(batch) else batch.filter(mask)
        if not chunk.values:
            return Chunk.of(kept)
        values = np.asfortranarray(chunk.values()[to_vector(mask, pa.float32()) == 1])
        return Chunk(len(kept), Handover(kept).take, Handover(values).take)


def _columns_of(filters: Sequence[Filter]) -> list[str]:
    return list(dict.fromkeys(condition.column for condition in filters))
