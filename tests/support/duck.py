"""A DuckDB file behind the face of `backends.Database`, since SQLAlchemy has no dialect for it."""

import time
from contextlib import closing
from types import SimpleNamespace

import pyarrow as pa
import sqlalchemy as sa

from tests.support.backends import Database


class DuckFile(Database):
    def __init__(self, path):
        self.path, self.url = str(path), f"duckdb:///{path}"
        self.engine = SimpleNamespace(name="duckdb", url=sa.make_url(self.url))

    def connect(self, **options):
        import duckdb

        for _ in range(200):  # A run that has just been killed may still hold the lock.
            try:
                return duckdb.connect(self.path, config={"autoinstall_known_extensions": False}, **options)
            except duckdb.IOException:
                time.sleep(0.05)
        raise TimeoutError(self.path)

    def sql(self, *statements):
        with closing(self.connect()) as connection:
            return [connection.execute(statement).fetchall() for statement in statements][-1]

    def write(self, name, frame):
        with closing(self.connect()) as connection:
            connection.register("given", pa.Table.from_pandas(frame, preserve_index=False))
            connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM given")
        return self.location(name)

    def tables(self):
        return [name for (name,) in self.sql("SHOW TABLES")]

    def exists(self, name):
        return name in self.tables()

    def indexes(self, table):
        return [name for (name,) in self.sql(f"SELECT index_name FROM duckdb_indexes() WHERE table_name = '{table}'")]

    def dates(self, table):
        return [name for name, kind, *_ in self.sql(f"DESCRIBE {table}") if kind == "DATE"]

    def read_location(self, location):
        sql = location.get("sql") or f'SELECT * FROM "{location["table"]}"'
        with closing(self.connect()) as connection:
            return (
                connection.sql(sql.replace(" :", " $"), params=location.get("parameters")).to_arrow_table().to_pandas()
            )
