"""One connection to Snowflake: Arrow batches out, and Parquet files in."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import URL

from pca_ops.connectors.sql.dbapi.driver import DbApiDriver
from pca_ops.errors import PCAError, StorageError, missing_extra

try:
    import snowflake.connector
except ImportError:
    raise missing_extra("Snowflake", "snowflake") from None

_FILE_BYTES = 100_000_000  # Snowflake loads files side by side, and advises about this size.
_GROUP_BYTES = 8_000_000
_LOCK_NOT_GRANTED = 625
_BOOLEANS = {"true": True, "false": False}


class LockedError(StorageError):
    """Snowflake gave up on a lock, as it does at once when too many statements wait for it."""


def connect_by_url(url: URL) -> Any:
    """The URL is `snowflake://user:password@account/database/schema`, with the connector's options as its query."""
    database, _, schema = (url.database or "").partition("/")
    settings: dict[str, Any] = {"account": url.host, "user": url.username, "password": url.password}
    settings |= {"database": database or None, "schema": schema or None}
    settings["enable_server_session_keep_alive_auto_detection"] = False  # Closing must end the session, and its lock.
    for name, value in url.query.items():
        settings[name] = int(str(value)) if name.endswith("timeout") else _BOOLEANS.get(str(value).lower(), value)
    return snowflake.connector.connect(**settings)


class SnowflakeDriver(DbApiDriver):
    """The connector's cursor has no `cancel`, and its Arrow batches come by a method of its own."""

    def cancel(self) -> None:
        connection = vars(self)["native"]
        connection.cursor().execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({int(connection.session_id)})")

    def error_type(self, error: Exception) -> type[PCAError]:
        return LockedError if getattr(error, "errno", None) == _LOCK_NOT_GRANTED else super().error_type(error)

    def _run(self, statement: Any) -> Any:
        try:
            self.native.arrow_number_to_decimal = True  # Otherwise a key with decimals arrives as a float.
        except AttributeError:  # Version 4 of the connector sets it by this name.
            self.native.arrow_number_to_decimal_setter = True
        return super()._run(statement)

    def _arrow(self, cursor: Any) -> Iterator[pa.RecordBatch] | None:
        with suppress(snowflake.connector.NotSupportedError):  # A session may be set to answer in JSON.
            tables = cursor.fetch_arrow_batches()
            return (batch for table in tables for batch in table.to_batches())
        return None

    def upload(self, stage: str, batches: Iterable[pa.RecordBatch]) -> str | None:
        """Put the rows into a new folder of a stage as Parquet files. Returns the folder, or None for no rows."""
        folder, groups, files = f"@{stage}/{uuid.uuid4().hex}/", _row_groups(batches), 0
        with tempfile.TemporaryDirectory() as local:
            for first in groups:
                files += 1
                path = Path(local, f"{files}.parquet")
                with pq.ParquetWriter(path, first.schema, store_schema=False) as writer:
                    writer.write_table(first)
                    while path.stat().st_size < _FILE_BYTES and (group := next(groups, None)):
                        self.control.check()
                        writer.write_table(group)
                quoted = path.as_posix().replace("'", "\\'")
                self.execute(f"PUT 'file://{quoted}' {folder} AUTO_COMPRESS = FALSE")
                path.unlink()
        return folder if files else None


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        size += batch.nbytes
        if size >= _GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
