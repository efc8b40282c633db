"""The claims on a catalog table's lock. Each is an empty table beside it, since every catalog can list those."""

from __future__ import annotations

import hashlib
import uuid

from pca_ops.engines.spark.catalog import Table, literal
from pca_ops.errors import PCAError

_HEARTBEAT = "pca_ops.heartbeat"


class TableClaims:
    """See `Claims`."""

    def __init__(self, target: Table) -> None:
        self._target = target
        self._prefix = f"pca_lock_{hashlib.sha256(target.parts[-1].lower().encode()).hexdigest()[:12]}_"
        self.name = f"{self._prefix}{uuid.uuid4().hex}"
        self._own = target.sibling(self.name)

    def add(self) -> bool:
        self._target.cluster.sql(f"CREATE TABLE {self._own.sql} (unused int)")
        return True

    def renew(self) -> None:
        heartbeat = f"{literal(_HEARTBEAT)} = {literal(uuid.uuid4().hex)}"
        self._target.cluster.sql(f"ALTER TABLE {self._own.sql} SET TBLPROPERTIES ({heartbeat})")

    def heartbeats(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for claim in self._target.siblings(self._prefix):
            try:
                found[claim.parts[-1]] = claim.properties().get(_HEARTBEAT)
            except PCAError:
                if claim.exists():
                    raise
        return found

    def remove(self, name: str) -> None:
        self._target.sibling(name).drop()
