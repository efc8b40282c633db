"""fakesnow's server on loopback, reached by Snowflake's real connector. Run as a module, this is that server."""

import os
import signal
import socket
import sys
import uuid
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from tests.support.backends import Database
from tests.support.servers import free_port, require, running

LOGIN = {"account": "fake", "user": "fake", "password": "s3cr3t"}
END_OTHER_SESSIONS = "SELECT 'end other sessions'"


def connect(port, **settings):
    import snowflake.connector

    settings["enable_server_session_keep_alive_auto_detection"] = False
    return snowflake.connector.connect(**LOGIN, host="127.0.0.1", port=port, protocol="http", **settings)


@contextmanager
def snowflake_server(folder):
    """Yields its port."""
    python = os.environ.get("PCA_OPS_FAKESNOW_PYTHON")  # Older libraries come with a fakesnow that is too old.
    require(python or find_spec("fakesnow.engine"), "make test, and set PCA_OPS_FAKESNOW_PYTHON=.venv/bin/python")
    port = free_port()
    command = [python or sys.executable, "-m", __name__, str(port)]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": str(folder)}

    def answers():
        socket.create_connection(("127.0.0.1", port)).close()
        return True

    with running(command, answers, folder / "log", signal.SIGKILL, env=environment):
        yield port


class FakeSnowflake(Database):
    """A schema of its own. Plain names are in lower case here, and in upper case on the server."""

    def __init__(self, port, folder):
        self.port, self.folder, self.schema = port, folder, f"test_{uuid.uuid4().hex[:12]}"
        self.url = f"snowflake://fake:s3cr3t@fake/db/{self.schema}?host=127.0.0.1&port={port}&protocol=http"
        self.engine = SimpleNamespace(name="snowflake", url=sa.make_url(self.url))
        self.sql("SELECT 1")

    def connect(self):
        return connect(self.port, database="db", schema=self.schema)

    def sql(self, *statements):
        with closing(self.connect()) as connection:
            return [connection.cursor().execute(statement).fetchall() for statement in statements][-1]

    def drop(self):
        """Each table that stays makes every look at fakesnow's catalog slower."""
        self.sql(END_OTHER_SESSIONS, f"DROP SCHEMA {self.schema} CASCADE")

    def write(self, name, frame):
        """Through the DuckDB behind fakesnow, which reads the types from the file."""
        rows = pa.Table.from_pandas(frame, preserve_index=False)
        path = self.folder / f"{uuid.uuid4().hex}.parquet"
        pq.write_table(rows.rename_columns([name.upper() for name in rows.column_names]), path)
        self.sql(f"CREATE OR REPLACE TABLE \"{name.upper()}\" AS SELECT * FROM read_parquet('{path}')")
        path.unlink()
        return self.location(name)

    def tables(self):
        found = self.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = CURRENT_SCHEMA()")
        return [name.lower() for (name,) in found]

    def exists(self, name):
        return name in self.tables()

    def read_location(self, location):
        """Then it ends the sessions of killed runs, as Snowflake does after some minutes."""
        sql = location.get("sql") or f"SELECT * FROM {location['table']}"
        for name in location.get("parameters", {}):
            sql = sql.replace(f":{name}", f"%({name})s")
        with closing(self.connect()) as connection:
            cursor = connection.cursor().execute(sql, location.get("parameters"))
            frame = pd.DataFrame(cursor.fetchall(), columns=[column.name.lower() for column in cursor.description])
            cursor.execute(END_OTHER_SESSIONS)
        return frame


def serve(port):
    """Where fakesnow differs from Snowflake on transactions, this makes it as strict."""
    import duckdb
    import uvicorn
    from fakesnow.engine import Session
    from fakesnow.server import create_app
    from snowflake.connector import ProgrammingError

    execute, connect_duckdb, open_transactions = Session.execute, duckdb.connect, set()

    def without_downloads(*arguments, config=None, **options):
        config = {**(config or {}), "autoinstall_known_extensions": False, "threads": 1}
        return connect_duckdb(*arguments, config=config, **options)

    def strictly(session, command, values=None):
        verb = command.split()[0].upper()
        if command == END_OTHER_SESSIONS:
            while open_transactions:
                with suppress(Exception):
                    execute(open_transactions.pop(), "ROLLBACK")
        if verb in ("CREATE", "ALTER", "DROP") and session in open_transactions:
            raise ProgrammingError("Snowflake would commit here.", errno=1, sqlstate="25000")
        if verb == "BEGIN":
            open_transactions.add(session)
        if verb in ("COMMIT", "ROLLBACK"):
            open_transactions.discard(session)
        try:
            return execute(session, command, values)
        except duckdb.TransactionException as error:  # DuckDB does not wait for a lock.
            raise ProgrammingError(str(error), errno=625, sqlstate="57014") from None
        except duckdb.Error as error:
            raise ProgrammingError(str(error), errno=100000, sqlstate="22000") from None

    Session.execute, duckdb.connect = strictly, without_downloads
    uvicorn.run(create_app(), host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    serve(int(sys.argv[1]))
