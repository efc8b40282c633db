"""Which model wrote a catalog table's rows: they carry a version's number, and a table property says whose it is."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields

from pca_ops.engines.spark.catalog import Table, literal
from pca_ops.model.version import ModelStamp

_PREFIX = "pca_ops.model."


def recorded_models(table: Table) -> dict[int, ModelStamp]:
    """The versions that have written to the table, by number. Some may no longer have rows there."""
    found = {}
    for name, text in table.properties().items():
        if name.startswith(_PREFIX):
            entry = json.loads(text)
            found[entry["number"]] = ModelStamp(**{field.name: entry[field.name] for field in fields(ModelStamp)})
    return found


@contextmanager
def recording(table: Table, model: ModelStamp) -> Iterator[None]:
    """Record the version whose rows the block writes. A run that dies in it leaves no old row under a new name."""
    before = recorded_models(table)
    if model.number not in before:
        _record(table, model)
    yield
    if model.number in before and before[model.number] != model:
        _record(table, model)
    # The check has shown that these had no rows but the ones that were just replaced.
    gone = [number for number, other in before.items() if number != model.number and not model.is_related_to(other)]
    if gone:
        names = ", ".join(literal(f"{_PREFIX}{number}") for number in gone)
        table.cluster.sql(f"ALTER TABLE {table.sql} UNSET TBLPROPERTIES IF EXISTS ({names})")


def _record(table: Table, model: ModelStamp) -> None:
    name, text = literal(f"{_PREFIX}{model.number}"), literal(json.dumps(asdict(model)))
    table.cluster.sql(f"ALTER TABLE {table.sql} SET TBLPROPERTIES ({name} = {text})")
