"""Database deployments beyond a lone server: MySQL 8, a pooler, a replica, and databases that we do not know."""

import os
import shutil
import signal
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from tests.support.backends import Database
from tests.support.servers import PASSWORD, free_port, postgres_programs, require, running, server_folder


def answers(url):
    def ready():
        sa.create_engine(url, poolclass=sa.NullPool).connect().close()
        return True

    return ready


def text_of(url):
    return url.render_as_string(hide_password=False)


@contextmanager
def mysql_server():
    """Yields the URL of a user who may do anything."""
    program = require(
        shutil.which("mysqld", path=os.environ.get("PCA_OPS_MYSQL_BIN", "")),
        "micromamba create -p DIR mysql-server=8.4, and set PCA_OPS_MYSQL_BIN=DIR/bin",
    )
    url = sa.URL.create("mysql+pymysql", "pca", PASSWORD, "127.0.0.1", free_port())
    with server_folder() as (folder, as_user):
        common = [program, "--no-defaults", f"--datadir={folder}/data", "--innodb-redo-log-capacity=32M"]
        common += ["--skip-log-bin", "--performance-schema=OFF", "--innodb-flush-method=nosync"]
        subprocess.run([*common, "--initialize-insecure"], check=True, capture_output=True, **as_user)
        quoted = PASSWORD.replace("'", "''")
        (folder / "init.sql").write_text(
            f"CREATE USER pca@'127.0.0.1' IDENTIFIED BY '{quoted}';\n"
            "GRANT ALL ON *.* TO pca@'127.0.0.1' WITH GRANT OPTION;\n"
        )
        command = [*common, "--bind-address=127.0.0.1", f"--port={url.port}", f"--socket={folder}/socket"]
        command += ["--mysqlx=OFF", f"--init-file={folder}/init.sql", "--skip-name-resolve"]
        with running(command, answers(url), folder / "log", signal.SIGKILL, **as_user):
            yield url


@pytest.fixture(scope="session")
def mysql_url():
    with mysql_server() as url:
        yield url


@pytest.fixture
def mysql(mysql_url):
    return Database.on(mysql_url)


@contextmanager
def pgbouncer(url, sessions):
    """Yields the URL of the same database through a pooler that lends its few sessions by the transaction."""
    program = require(shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), "apt-get install pgbouncer")
    pooled = url.set(port=free_port())
    with server_folder() as (folder, as_user):
        (folder / "users").write_text(f'"{url.username}" "{url.password}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={url.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {pooled.port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = {folder}/users\n"
            f"pool_mode = transaction\ndefault_pool_size = {sessions}\nserver_round_robin = 1\n"
        )
        with running([program, "pgbouncer.ini"], answers(pooled), folder / "log", **as_user):
            yield pooled


@contextmanager
def postgres_replica(url):
    """Yields the URL of the same database on a streaming replica."""
    programs, replica = postgres_programs(), url.set(port=free_port())
    with server_folder() as (folder, as_user):
        copy = [programs / "pg_basebackup", "-h", url.host, "-p", str(url.port), "-U", url.username, "-D", "data"]
        environment = {**os.environ, "PGPASSWORD": url.password}
        subprocess.run([*copy, "-RN", "-c", "fast"], check=True, capture_output=True, env=environment, **as_user)
        settings = ["listen_addresses=127.0.0.1", f"port={replica.port}", "unix_socket_directories=", "fsync=off"]
        command = [programs / "postgres", "-D", "data", *(part for setting in settings for part in ("-c", setting))]
        with running(command, answers(replica), Path(folder, "log"), signal.SIGINT, **as_user):
            yield replica


def restricted(database, tables, privileges="SELECT, INSERT, DELETE"):
    """The URL of a new role that may do only this, and only to these tables."""
    name = f"role_{uuid.uuid4().hex[:12]}"
    if database.engine.name == "postgresql":
        role = name
        database.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'plain'")
    else:
        role = f"{name}@'127.0.0.1'"
        database.sql(f"CREATE USER {role} IDENTIFIED BY 'plain'")
    database.sql(*(f"GRANT {privileges} ON {table} TO {role}" for table in tables))
    return text_of(database.engine.url.set(username=name, password="plain"))


class Warehouse(PGDialect_psycopg):
    """PostgreSQL under a name that the product does not know. Like most warehouses, it reflects no indexes."""

    supports_statement_cache = True

    def get_indexes(self, *arguments, **options):
        return []


class WarehouseWithoutRollback(Warehouse):
    """Its rollback keeps every write, as on a connection that cannot leave autocommit."""

    supports_statement_cache = True

    def do_rollback(self, connection):
        connection.commit()


registry.register("warehouse", __name__, "Warehouse")
registry.register("warehouse.norollback", __name__, "WarehouseWithoutRollback")


@pytest.fixture
def warehouse(postgres_url):
    database = Database.on(postgres_url)
    database.url = text_of(database.engine.url.set(drivername="warehouse"))
    return database
