"""The features of Delta that a run can honour. A table that uses any other is refused, by that feature's name."""

from __future__ import annotations

import json

from deltalake import DeltaTable

from pca_ops.errors import DataError, TargetError, listed

_READER_VERSION, _WRITER_VERSION = 3, 7
_READ = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
# These bind a writer only while a column's metadata, or the table's properties, have a key that starts so.
_BY_COLUMN = {
    "generatedColumns": "delta.generationExpression",
    "identityColumns": "delta.identity.",
    "invariants": "delta.invariants",
}
_BY_PROPERTY = {"checkConstraints": "delta.constraints."}
_WRITTEN = {*_READ, *_BY_COLUMN, *_BY_PROPERTY, "allowColumnDefaults", "appendOnly", "changeDataFeed", "domainMetadata"}


def refuse_unread(table: DeltaTable, name: object) -> None:
    """Raise if the table's files mean something that we would not see."""
    protocol = table.protocol()
    unknown = sorted(set(protocol.reader_features or []) - _READ)
    if protocol.min_reader_version > _READER_VERSION:
        unknown.append(f"reader version {protocol.min_reader_version}")
    if unknown:
        raise DataError(f"Cannot read {name}: it uses {listed(unknown)}. Read it through Spark's catalog.")


def refuse_unwritten(table: DeltaTable, name: object) -> None:
    """Raise if a commit that only adds and removes files would break a rule of the table's."""
    protocol, properties = table.protocol(), table.metadata().configuration
    schema_keys: set[str] = set()
    json.loads(table.schema().to_json(), object_hook=schema_keys.update)
    used = set(protocol.writer_features or []) - _WRITTEN
    used |= {feature for feature, start in _BY_COLUMN.items() if any(key.startswith(start) for key in schema_keys)}
    used |= {feature for feature, start in _BY_PROPERTY.items() if any(key.startswith(start) for key in properties)}
    if properties.get("delta.appendOnly", "").lower() == "true":
        used.add("appendOnly")
    if protocol.min_writer_version > _WRITER_VERSION:
        used.add(f"writer version {protocol.min_writer_version}")
    if used:
        raise TargetError(
            f"The target is left alone: {name} uses {listed(sorted(used))}, which a run cannot honour. "
            "Let a run create the table, or write it through Spark's catalog."
        )
