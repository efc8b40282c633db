"""The columns of many files as those of one table. Every file's own schema counts, not only the first's."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.parquet.file import opened
from pca_ops.connectors.parquet.footers import Footer
from pca_ops.connectors.parquet.listing import hive_values
from pca_ops.data.arrays import element_type, from_vector, is_list, is_numeric, repeated
from pca_ops.data.keys import cast_exactly, common_field
from pca_ops.data.selection import BY_NAME
from pca_ops.errors import DataError, listed

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class FileColumns:
    """The columns that files store, and those that their folders' names and pandas' metadata imply."""

    def __init__(self, root: StoragePath, footers: dict[str, Footer], where: str, skipped: Iterable[str] = ()) -> None:
        """The `skipped` files are not read, but count for the types of folders' names, which no filter may change."""
        self._root, self._where = root, f"the files of {where}"
        self._schemas = list({id(footer.schema): footer.schema for footer in footers.values()}.values())
        self._texts = _implied_texts(footers, skipped)
        self._implied = {name: folder_type(texts) for name, texts in self._texts.items()}
        fields = _as_features(self._schemas)
        for name, kind in self._implied.items():
            fields.setdefault(name, [pa.field(name, kind)])

        # A folder above the source may have nothing to do with it. It gives way to any other column of its name.
        above = hive_values(f"{posixpath.normpath(root.path)}/")
        self._above = {name: text for name, text in above.items() if name not in fields}
        for name, text in self._above.items():
            self._texts[name], self._implied[name] = {text}, folder_type([text])
            fields[name] = [pa.field(name, self._implied[name], metadata={BY_NAME: b"1"})]
        self.schema = pa.schema(field for named in fields.values() for field in named)

    @property
    def is_uniform(self) -> bool:
        """Whether all files store the same columns, under the same types."""
        return len(self._schemas) == 1

    def require(self, names: list[str], footers: dict[str, Footer]) -> None:
        """Refuse files of which one lacks any of these columns."""
        wanted = [name for name in names if name not in self._above]
        unstored = {id(schema): _absent(wanted, schema.names) for schema in self._schemas}
        for file, footer in footers.items():
            if not unstored[id(footer.schema)]:
                continue
            if absent := _absent(unstored[id(footer.schema)], [*hive_values(file), *footer.ranges]):
                raise DataError(
                    f"{self._root / file} lacks {listed(absent)}, which other files of the source have. "
                    "Add the columns to it, or leave them out."
                )

    def key_field(self, name: str, footers: dict[str, Footer]) -> pa.Field:
        """The field under which a key of every file fits."""
        stored = [schema.field(name) for schema in self._schemas if schema.get_field_index(name) >= 0]
        if not stored:
            return pa.field(name, self._implied[name])
        if any(field.type == pa.binary(12) for field in stored):
            self._refuse_intervals(name, footers)
        return common_field(stored, self._where)

    def stored(self, footer: Footer, names: list[str]) -> list[str]:
        """Those of these columns that a file stores."""
        schema = footer.schema
        return [name for name in names if name not in self._implied or schema.get_field_index(name) >= 0]

    def completed(self, batch: pa.RecordBatch, names: list[str], footer: Footer, first_row: int) -> pa.RecordBatch:
        """A file's rows from `first_row` on, with those of these columns that it implies."""
        for name, kind in self._implied.items():
            if name not in names or batch.schema.get_field_index(name) >= 0:
                continue
            if name in footer.ranges:
                index = footer.ranges[name]
                column = from_vector(index.start + index.step * np.arange(first_row, first_row + batch.num_rows))
            else:
                text = (self._above | hive_values(footer.groups[0].file))[name]
                column = _folder_column(text, kind, batch.num_rows)
            batch = batch.append_column(name, column)
        return batch

    def folder_values(self, names: list[str], footer: Footer) -> pa.RecordBatch:
        """One row, with those of these columns that only the names of a file's folders give."""
        texts = self._above | hive_values(footer.groups[0].file)
        given = [name for name in names if name in texts and name not in footer.ranges]
        unstored = [name for name in given if all(schema.get_field_index(name) < 0 for schema in self._schemas)]
        return pa.record_batch({name: _folder_column(texts[name], self._implied[name], 1) for name in unstored})

    def folder_texts(self, name: str) -> set[str]:
        """The values of a column of text that only folders' names give. Any other column has none."""
        if self._implied.get(name) != pa.string() or any(name in schema.names for schema in self._schemas):
            return set()
        return {text for text in self._texts[name] if text is not None}

    def _refuse_intervals(self, name: str, footers: dict[str, Footer]) -> None:
        """Arrow reads an INTERVAL as twelve bytes, and would write it as such."""
        for file in {id(footer.schema): file for file, footer in footers.items()}.values():
            with opened(self._root / file) as parquet:
                intervals = [leaf.path for leaf in parquet.schema if leaf.converted_type == "INTERVAL"]
            if name in intervals:
                raise DataError(
                    f"Column {name!r} of {self._root / file} is an INTERVAL, which cannot be written unchanged. "
                    "Give it as a number or as text."
                )


def with_keys_as(batch: pa.RecordBatch, keys: pa.Schema) -> pa.RecordBatch:
    """The batch with each key under its field's type, and with no more categories than it has rows."""
    for field in keys:
        position = batch.schema.get_field_index(field.name)
        stored = column = batch.column(position)
        if isinstance(column, pa.DictionaryArray) and len(column.dictionary) > len(column):
            column = column.dictionary_decode()  # Every batch comes with a copy of all its row group's categories.
        column = cast_exactly(column, field)
        if column is not stored:
            batch = batch.set_column(position, field, column)
    return batch


def _absent(names: list[str], present: Iterable[str]) -> list[str]:
    known = set(present)
    return [name for name in names if name not in known]


def _implied_texts(footers: dict[str, Footer], skipped: Iterable[str]) -> dict[str, set[str | None]]:
    texts: dict[str, set[str | None]] = {}
    for file, footer in footers.items():
        for name in footer.ranges:
            texts.setdefault(name, set())
        for name, text in hive_values(file).items():
            texts.setdefault(name, set()).add(text)
    for file in skipped:
        for name, text in hive_values(file).items():
            texts.get(name, set()).add(text)
    return texts


def folder_type(texts: Iterable[str | None]) -> pa.DataType:
    """Only a number that reads back as it was written is one, so that 007 and 7 stay apart."""
    if all(text is None or _PLAIN_INTEGER.fullmatch(text) for text in texts):
        return pa.int64()
    return pa.string()


def _folder_column(text: str | None, kind: pa.DataType, rows: int) -> pa.Array:
    if text is None:
        return pa.nulls(rows, kind)
    return repeated(int(text) if kind == pa.int64() else text, rows)


def _as_features(schemas: list[pa.Schema]) -> dict[str, list[pa.Field]]:
    """Each name's field, under the type that decides how it reads as a feature. A file may use a name twice."""
    fields: dict[str, list[pa.Field]] = {}
    for schema in schemas:
        seen = set()
        for field in schema:
            known = fields.setdefault(field.name, [])
            if not known or field.name in seen:
                known.append(field)
            elif field.type != known[0].type:
                known[0] = field.with_type(_as_feature(known[0].type, field.type))
            seen.add(field.name)
    return fields


def _as_feature(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if second == pa.null() or not is_numeric(first):
        return first
    if first == pa.null() or not is_numeric(second):
        return second
    if is_list(first) != is_list(second):
        return pa.struct([("in some files", first), ("in others", second)])
    element = pa.float64()
    if element_type(first) == element_type(second) == pa.float32():
        element = pa.float32()
    return pa.list_(element) if is_list(first) else element
