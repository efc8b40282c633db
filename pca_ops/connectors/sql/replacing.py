"""One look at a target's tables, and the changes that a run makes to them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from pca_ops.connectors.sql.dialect import Column, WritableDialect
from pca_ops.connectors.sql.partition import PartitionRows
from pca_ops.connectors.sql.records import RECORDS_SCHEMA, RECORDS_SUFFIX, Records
from pca_ops.connectors.sql.side_tables import SIDE_COLUMNS, SideRows, SideTables
from pca_ops.connectors.sql.statement import Sql
from pca_ops.connectors.sql.table import Table
from pca_ops.connectors.sql.text import TableName
from pca_ops.connectors.target import HeldColumn, Part, Replacement, TargetState, check_replacement, wrong_shape
from pca_ops.control import log
from pca_ops.data.arrays import is_list, plain_type
from pca_ops.data.groups import SCOPE_COLUMN
from pca_ops.data.output import VERSION_COLUMN, differences
from pca_ops.errors import DataError, OptionError, StorageError, TargetError, listed
from pca_ops.model.version import ModelStamp
from pca_ops.spec.partition import Partition

# Another run's output, even where such a column has a default.
_OUTPUT_COLUMN = re.compile(r"pc(_\d+)?|t2|spe|is_outlier|top_feature|model_scope")
_NEVER_TEXT = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_temporal)


class TableReplacement:
    """How a table is partitioned is kept in its records, and in the name of its index.

    Where the role can have neither, the loadings table is marked, so no partition is ever written without a record.
    """

    def __init__(self, dialect: WritableDialect, name: TableName, replacement: Replacement) -> None:
        self._dialect, self._replacement, self._partition = dialect, replacement, replacement.partition
        self._check_limits(name)
        dialect.expect_columns(replacement.layout.schema.names if replacement.layout else self._partition)
        self._table = Table(dialect, name)
        self._sides = SideTables({kind: self._side_table(kind) for kind in SIDE_COLUMNS})
        self._records = Records(_with_columns(self._beside(RECORDS_SUFFIX), RECORDS_SCHEMA.names), self._table)
        self._indexed = dialect.indexed_columns(name) if self._table.columns else []
        self._marked = self._sides.marked_columns()

    def check(self) -> None:
        """Refuse unless the run can replace its partition safely."""
        for table in (self._table, *self._sides.tables.values()):
            self._dialect.check_rollback(table.name)
        if not self._table.columns:
            return
        state = self._state()
        check_replacement(state, self._replacement)
        self._check_untyped_keys()
        if state.has_other_partitions:
            self._check_side_tables(state)

    def create_what_is_absent(self) -> None:
        """Create the tables and the index. This may commit, so it comes before any change to rows."""
        assert self._replacement.layout, "rows are written with their layout"
        needs_records = self._partition and not self._records.table.columns
        indexed = self._indexed if self._dialect.reflects_indexes else self._partitioned_by()
        needs_index = self._table.columns and not set(self._partition) <= set(indexed)
        if not (needs_records or needs_index) and all(t.columns for t in (self._table, *self._sides.tables.values())):
            return
        self.check()
        self._table.create(self._replacement.layout.schema, self._partition)
        for kind, table in self._sides.tables.items():
            table.create(self._side_rows[kind].schema)
        if needs_records:
            self._records.create()
        if needs_index:
            self._add_index()

    def write(self, parts: Sequence[Part]) -> None:
        """Replace these partitions' rows, this one's first, and bring the side tables and the records up to date."""
        layout, model = self._replacement.layout, self._replacement.model
        assert layout, "rows are written with their layout"
        assert model, "rows are written by a model"
        assert model.number, "a model is stored before its rows are written"
        self.check()
        if not self._sides.hold(model.number, self._side_rows):
            self._sides.write(model.number, self._side_rows)
        partitions = [part.replacement.partition for part in parts]
        for partition in partitions[1:]:
            self._empty(partition)
        for index, part in enumerate(parts):
            self._dialect.driver.control.check()
            rows = PartitionRows(self._table, part.replacement.partition)
            if index and self._table.has_rows(rows.where):
                raise TargetError(
                    f"Table {self._table} cannot tell the partition {part.replacement.partition.name} from another of "
                    "this run, so it keeps its old rows. Check the types of the columns in 'partition'."
                )
            rows.replace(layout.schema, part.batches())

        is_recorded = self._records.write(partitions, model) or set(self._partition) <= set(self._indexed)
        if (self._marked or not is_recorded) and set(self._marked) != set(self._partition):
            self._sides.mark_columns(list(self._partition))

    def clear(self) -> None:
        """Remove the partition's rows."""
        self.check()
        if self._table.columns:
            self._table.delete(PartitionRows(self._table, self._partition).where)

    def _empty(self, partition: Partition) -> None:
        """Remove the rows of a further partition, before any are written."""
        for column, held in self._other_spellings(partition).items():
            partition.refuse_other_spellings(column, held, f"table {self._table}")
        rows = PartitionRows(self._table, partition)
        rows.refuse_neighbours()
        self._table.delete(rows.where)

    def _other_spellings(self, partition: Partition) -> dict[str, list[str]]:
        rows = PartitionRows(self._table, partition)
        return {name: rows.other_spellings(name, self._records.spellings(name).alike(partition)) for name in partition}

    @cached_property
    def _side_rows(self) -> SideRows:
        return {kind: rows() for kind, rows in self._replacement.side_tables.items()}

    def _partitioned_by(self) -> list[str]:
        # Marks that outlived the table's rows, or their columns, describe a table that is gone.
        marked = [name for name in self._marked if name in self._table.columns and self._table.has_rows()]
        if self._records.is_hidden and not (self._indexed or marked):
            raise TargetError(
                f"This role may not read table {self._records.table}, which says how table {self._table} is "
                "partitioned, so the run could erase other partitions. Grant it SELECT, INSERT and DELETE on that."
            )
        return list(dict.fromkeys([*self._records.partition_columns(), *self._indexed, *marked]))

    def _state(self) -> TargetState:
        columns = self._table.columns
        state = TargetState(
            name=f"table {self._table}",
            columns={name: self._held(name, column) for name, column in columns.items()},
            has_fixed_columns=True,
            partitioned_by=self._partitioned_by() or None,
            needs_same_partitioning=False,
            has_other_partitions=False,
        )
        if not self._partition or not {VERSION_COLUMN, *self._partition} <= columns.keys():
            return state
        rows = PartitionRows(self._table, self._partition)
        rows.refuse_neighbours()
        state = replace(state, spellings=self._other_spellings(self._partition))
        if not self._table.has_rows(rows.elsewhere):
            return state
        state = replace(state, has_other_partitions=True, vector_width=self._vector_width(rows.elsewhere))
        if not (model := self._replacement.model):
            return state
        others = self._records.models(rows.elsewhere, model.number)
        return replace(
            state,
            other_models=others or self._unrecorded_models(model),
            own_model=self._records.model_of(self._partition),
            has_format_1_rows=not others and model.family is None,  # An empty store wrote none of them.
        )

    def _held(self, name: str, column: Column) -> HeldColumn:
        layout = self._replacement.layout
        is_score = bool(layout and any(field.name == name and field.type != pa.string() for field in layout.values))
        is_filled = column.is_filled and not _OUTPUT_COLUMN.fullmatch(name)
        return HeldColumn(column.type, lambda _: column.holds_scores or not is_score, is_filled)

    def _vector_width(self, elsewhere: Sql) -> int | None:
        layout = self._replacement.layout
        for field in layout.values[:1] if layout else []:
            if is_list(field.type) and field.name in self._table.columns:
                for (text,) in self._table.select(self._dialect.as_text(field.name), elsewhere, limit=1):
                    return str(text).count(",") + 1
        return None

    def _unrecorded_models(self, model: ModelStamp) -> list[ModelStamp]:
        last = self._sides.last_model(model, self._side_rows) if self._side_rows else None
        return [last] if last else []

    def _check_side_tables(self, state: TargetState) -> None:
        """Rows that have no record are known by what the side tables say of their version number."""
        model = self._replacement.model
        if not (model and model.number and self._side_rows and self._sides.hold_another(model.number, self._side_rows)):
            return
        elsewhere = PartitionRows(self._table, self._partition).elsewhere
        is_in_use = self._table.has_rows(Sql(self._table.matching({VERSION_COLUMN: model.number}), " AND ", elsewhere))
        is_vouched_for = any(other.identity for other in state.other_models)
        # Two stores that differ in their first version have no version in common.
        if (is_in_use and model not in state.other_models) or (model.number == 1 and not is_vouched_for):
            raise TargetError(
                f"Table {self._table} has other partitions, and its side tables describe version {model.number} of "
                "another model, so their scores would not mean the same as this run's. Restore the model's store, or "
                "give each model its own table."
            )

    def _check_untyped_keys(self) -> None:
        """A key with no type and no value became a text column, which must not turn later numbers into text."""
        for key in self._replacement.layout.keys if self._replacement.layout else []:
            kind, column = plain_type(key.type), self._table.columns.get(key.name)
            is_decimal = pa.types.is_decimal(kind) and self._dialect.has_decimals
            if not (column and column.is_text and (is_decimal or any(test(kind) for test in _NEVER_TEXT))):
                continue
            if self._table.has_rows() and not self._table.has_rows(Sql(f"{self._dialect.quote(key.name)} IS NOT NULL")):
                raise TargetError(
                    f"Column {key.name!r} of table {self._table} is {column.type} and holds only NULL, as when the "
                    f"first run could not tell its type. This run's values are {kind}, and would become text. Change "
                    "the column's type, or make the key text in the source."
                )

    def _add_index(self) -> None:
        """For a table that was made beforehand. Only its owner may be able to."""
        try:
            with self._dialect.savepoint():
                self._dialect.index(self._table.name, list(self._partition))
        except (DataError, StorageError) as error:
            log.warning(
                "Could not index %s in table %s, so a run may have to read all of it to find its partition. %s",
                *(listed(list(self._partition)), self._table, self._dialect.driver.control.scrub(str(error))),
            )

    def _beside(self, suffix: str) -> Table:
        return Table(self._dialect, self._table.name.with_suffix(suffix))

    def _side_table(self, kind: str) -> Table:
        table, layout = self._beside(kind), self._replacement.layout
        if not layout and SCOPE_COLUMN in table.columns:  # A run with no rows does not know its groups' columns.
            return table
        of_groups = [*layout.groups, SCOPE_COLUMN] if layout and layout.groups else []
        return _with_columns(table, [*SIDE_COLUMNS[kind], *of_groups])

    def _check_limits(self, name: TableName) -> None:
        layout, dialect = self._replacement.layout, self._dialect
        columns = layout.schema.names if layout else list(self._partition)
        if len(columns) > dialect.max_columns:
            raise OptionError(
                f"The output has {len(columns):,} columns, and this database takes {dialect.max_columns:,}. "
                "Set emit='vector' to write the scores as one column."
            )
        for text in [name.with_suffix("variance").name, *columns]:
            if len(text.encode()) > dialect.max_name_bytes:
                raise OptionError(
                    f"The name {text!r} is over this database's {dialect.max_name_bytes} bytes. Shorten it."
                )


def _with_columns(table: Table, expected: list[str]) -> Table:
    """The table, unless it exists with other columns."""
    found = [name for name, column in table.columns.items() if name in expected or not column.is_filled]
    if table.columns and (how := differences(found, expected)):
        raise wrong_shape(f"table {table}", how)
    return table
