"""Real servers from installed programs, each on a free loopback port and in a folder of its own."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

# Every character here has broken some driver's URL.
PASSWORD = "s3cr3t p@ss/w+rd%41'"


def require(found, install):
    """Skip where something is not installed; in CI, fail."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"install it with: {install}")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60, what="the condition"):
    """Poll until `condition` returns something true. An exception counts as not yet."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except Exception as error:
            last = error
        time.sleep(0.05)
    raise TimeoutError(f"Waited {seconds} s for {what}: {last!r}")


@contextmanager
def running(command, ready, log, stop=signal.SIGTERM, **options):
    with open(log, "ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, stdin=subprocess.DEVNULL, **options)
    try:
        wait_until(lambda: process.poll() is not None or ready(), 180, command[0])
        assert process.poll() is None, Path(log).read_text()[-3000:]
        yield process
    finally:
        process.send_signal(stop)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def server_folder():
    """Database servers refuse to run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="pca-server-") as folder:
        if user:
            shutil.chown(folder, user)
        yield Path(folder), {"user": user, "cwd": folder}


def postgres_programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return Path(require(found[-1], "apt-get install postgresql")).parent


@contextmanager
def postgres_server(programs=None, tls=True):
    """Yields the URL of its superuser. It offers TLS, and asks for a password."""
    import psycopg
    import sqlalchemy as sa

    programs, port = programs or postgres_programs(), free_port()
    with server_folder() as (folder, as_user):
        (folder / "password").write_text(PASSWORD)
        certificate = "openssl req -new -x509 -days 2 -nodes -subj /CN=localhost -out data/server.crt"
        for command in (
            [programs / "initdb", "-D", "data", "-U", "pca", "--pwfile=password", "-A", "md5", "-E", "UTF8", "-N"],
            [*certificate.split(), "-keyout", "data/server.key"],
        ):
            subprocess.run(command, check=True, capture_output=True, **as_user)
        settings = ["listen_addresses=127.0.0.1", f"port={port}", "unix_socket_directories=", "fsync=off", f"ssl={tls}"]
        command = [programs / "postgres", "-D", "data", *(part for setting in settings for part in ("-c", setting))]

        def ready():
            psycopg.connect(host="127.0.0.1", port=port, user="pca", password=PASSWORD, dbname="postgres").close()
            return True

        with running(command, ready, folder / "log", signal.SIGINT, **as_user):
            yield sa.URL.create("postgresql+psycopg", "pca", PASSWORD, "127.0.0.1", port, "postgres")


@contextmanager
def mariadb_server(*settings):
    import pymysql
    import sqlalchemy as sa

    program = require(
        shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin"), "apt-get install mariadb-server"
    )
    port = free_port()
    with server_folder() as (folder, as_user):
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=16M", *settings]
        subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, capture_output=True, **as_user)
        quoted = PASSWORD.replace("'", "''")
        grant = f"GRANT ALL ON *.* TO pca@'127.0.0.1' IDENTIFIED BY '{quoted}' WITH GRANT OPTION;\n"
        (folder / "init.sql").write_text(grant)
        command = [program, *common, "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        command += [f"--init-file={folder}/init.sql", "--character-set-server=utf8mb4", "--skip-name-resolve"]

        def ready():
            pymysql.connect(host="127.0.0.1", port=port, user="pca", password=PASSWORD).close()
            return True

        command.append("--innodb-flush-log-at-trx-commit=0")
        with running(command, ready, folder / "log", signal.SIGKILL, **as_user):
            yield sa.URL.create("mysql+pymysql", "pca", PASSWORD, "127.0.0.1", port)


@contextmanager
def s3_server():
    """Yields storage options for moto's server."""
    port = free_port()

    def ready():
        socket.create_connection(("127.0.0.1", port)).close()
        return True

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tests.support.moto_server", str(port)]
        with running(command, ready, Path(folder, "log"), cwd=Path(__file__).parents[2]):
            yield {"endpoint_url": f"http://127.0.0.1:{port}", "key": "dummy-key", "secret": "dummy-secret"}
