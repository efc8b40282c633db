"""One face on every source, target and model store. It reads and writes with other code than the product's."""

import uuid

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa


class Files:
    is_database = False

    def __init__(self, root, storage_options=None):
        self.root, self.options = str(root), storage_options or {}
        self.fs, self.base = fsspec.url_to_fs(self.root, use_listings_cache=False, **self.options)

    def location(self, name):
        path = f"{self.root}/{name}"
        return {"path": path, "storage_options": self.options} if self.options else path

    store = location

    def write(self, name, frame):
        self.fs.makedirs(f"{self.base}/{name}", exist_ok=True)
        pq.write_table(
            pa.Table.from_pandas(frame, preserve_index=False), f"{self.base}/{name}/data.parquet", filesystem=self.fs
        )
        return self.location(name)

    def exists(self, name):
        return bool(self.fs.find(f"{self.base}/{name}"))

    def read(self, name):
        return self.read_location(self.location(name))

    def read_location(self, location):
        path = self.fs._strip_protocol(location if isinstance(location, str) else location["path"])
        frame = pq.read_table(path, filesystem=self.fs if self.options else None).to_pandas()
        return frame.astype(dict.fromkeys(frame.select_dtypes("category"), str))

    def leftovers(self):
        """What a run staged and did not remove."""
        if not self.options:
            return [path for path in self.fs.find(self.base) if path.endswith(".staged")]
        return self.fs.call_s3("list_multipart_uploads", Bucket=self.base).get("Uploads", [])


class Database:
    is_database = True

    def __init__(self, url):
        self.engine = sa.create_engine(
            url, poolclass=sa.NullPool, connect_args={"timeout": 60} if "sqlite" in str(url) else {}
        )
        self.url = self.engine.url.render_as_string(hide_password=False)

    @classmethod
    def on(cls, server_url):
        name = f"test_{uuid.uuid4().hex[:12]}"
        with sa.create_engine(server_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return cls(server_url.set(database=name))

    def location(self, name):
        return {"url": self.url, "table": name}

    def query(self, sql, **parameters):
        return {"url": self.url, "sql": sql, "parameters": parameters}

    def store(self, name):
        return {"url": self.url, "name": name}

    def sql(self, *statements):
        """Run statements as they are written. Returns the last one's rows."""
        connection = self.engine.raw_connection()
        try:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else None
            connection.commit()
            return rows
        finally:
            connection.close()

    def write(self, name, frame):
        doubles = dict.fromkeys(frame.select_dtypes("float"), sa.Double)
        frame.to_sql(name, self.engine, index=False, if_exists="replace", dtype=doubles)
        return self.location(name)

    def exists(self, name):
        return sa.inspect(self.engine).has_table(name)

    def read(self, name):
        return self.read_location(self.location(name))

    def read_location(self, location):
        quote = self.engine.dialect.identifier_preparer.quote_identifier
        sql = location.get("sql") or f"SELECT * FROM {quote(location['table'])}"
        return pd.read_sql(sa.text(sql), self.engine, params=location.get("parameters"))

    def tables(self):
        return sa.inspect(self.engine).get_table_names()

    def indexes(self, table):
        return [index["name"] for index in sa.inspect(self.engine).get_indexes(table)]

    def dates(self, table):
        """The names of its date columns."""
        columns = sa.inspect(self.engine).get_columns(table)
        return [column["name"] for column in columns if isinstance(column["type"], sa.Date)]

    def leftovers(self):
        return [name for name in self.tables() if "stage" in name]
