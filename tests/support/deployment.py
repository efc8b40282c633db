"""docker-compose.yaml's services as local processes: their own commands, settings and health checks, on loopback."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import sqlalchemy as sa
import yaml

from tests.support.servers import free_port, running, wait_until

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yaml").read_text())["services"]
_FOR_TESTS = {
    "AIRFLOW__API__HOST": "127.0.0.1",
    "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,roleless:",
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
}
_FAB = {"AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"}


class Deployment:
    def __init__(self, folder, postgres, settings=None):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._postgres, self._settings = postgres, {**_FOR_TESTS, **(settings or {})}
        self._places = {
            "/project/": f"{folder}/project/",
            "/secrets/": f"{folder}/secrets/",
            "/airflow": f"{folder}/airflow",
            "postgres:5432": f"127.0.0.1:{postgres.port}",
            "api-server:8080": f"127.0.0.1:{self.port}",
            "127.0.0.1:8080": f"127.0.0.1:{self.port}",
        }

    def local(self, text):
        if text == "8080":
            return str(self.port)
        place = next((place for place in self._places if place in text), None)
        return text.replace(place, self._places[place]) if place else text

    def options(self, service):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        own = {name: self.local(value) for name, value in SERVICES[service]["environment"].items()}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return {"env": {**inherited, **own, **self._settings, "PATH": path}, "cwd": self.folder / "project"}

    def run(self, service, command=None):
        command = [self.local(part) for part in command or SERVICES[service]["command"]]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **self.options(service))
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]

    def check_health(self, service):
        self.run(service, SERVICES[service]["healthcheck"]["test"][1:])

    @contextmanager
    def started(self, service):
        command = [self.local(part) for part in SERVICES[service]["command"]]
        log = self.folder / f"{service}-{self.port}.log"
        with running(command, lambda: True, log, start_new_session=True, **self.options(service)) as process:
            try:
                yield
            finally:
                with suppress(ProcessLookupError):  # Its workers too, as when a container stops.
                    os.killpg(process.pid, signal.SIGKILL)

    def wait_for_port(self):
        wait_until(lambda: socket.create_connection(("127.0.0.1", self.port)).close() is None, 180, "its port")

    @contextmanager
    def with_fab(self, readable_by_user):
        """A second API server on the same database, under the FAB auth manager. Yields a client for each user."""
        server, password = Deployment(self.folder, self._postgres, _FAB), secrets.token_hex()
        script = Path(__file__).with_name("fab_users.py").read_text()
        server.run("init", [sys.executable, "-c", script, json.dumps(readable_by_user), password])
        with server.started("api-server"), ExitStack() as clients:
            server.wait_for_port()
            yield {user: clients.enter_context(server.client(user, password)) for user in readable_by_user}

    def password(self, user):
        return json.loads((self.folder / "airflow" / "passwords.json").read_text())[user]

    def client(self, user, password=None):
        login = {"username": user, "password": password or self.password(user)}
        answer = httpx.post(f"{self.url}/auth/token", json=login, timeout=60)
        headers = {"Authorization": f"Bearer {answer.raise_for_status().json()['access_token']}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60)

    def api(self, method, path, **body):
        answer = self.admin.request(method, f"/api/v2/{path}", json=body or None)
        assert answer.is_success, answer.text
        return answer.json()

    def unpause(self, dag_id):
        def unpaused():
            time.sleep(0.3)
            return self.api("PATCH", f"dags/{dag_id}", is_paused=False)

        wait_until(unpaused, 120, f"the DAG {dag_id}")

    def trigger(self, dag_id, **body):
        self.unpause(dag_id)
        return self.api("POST", f"dags/{dag_id}/dagRuns", **{"logical_date": None, **body})["dag_run_id"]

    def finished_runs(self, dag_id, count=1, failures=0):
        def finished():
            time.sleep(0.5)  # Asking more often would slow the tasks down.
            runs = self.api("GET", f"dags/{dag_id}/dagRuns")["dag_runs"]
            return len(runs) >= count and all(run["state"] in ("success", "failed") for run in runs) and runs

        runs = wait_until(finished, 300, f"{count} runs of {dag_id}")
        assert [run["state"] for run in runs].count("failed") == failures, self.task_logs(dag_id)[-6000:]
        return runs

    def tasks(self, dag_id, run_id):
        return self.api("GET", f"dags/{dag_id}/dagRuns/{run_id}/taskInstances")["task_instances"]

    def task_logs(self, dag_id):
        logs = sorted((self.folder / "airflow" / "logs" / f"dag_id={dag_id}").rglob("*.log"))
        return "\n".join(path.read_text() for path in logs)


@contextmanager
def deployment(folder, postgres_url, extra_dags):
    """`extra_dags` maps file names to their text."""
    for name in ("dags", "plugins", "docker"):
        shutil.copytree(ROOT / name, folder / "project" / name)
    for name in ("airflow", "secrets"):
        (folder / name).mkdir()
    for name, text in extra_dags.items():
        (folder / "project" / "dags" / name).write_text(text)
    airflow = Deployment(folder, postgres_url)
    airflow.run("secrets")
    airflow.warehouse_url = _act_as_postgres_image(airflow, postgres_url).set(database="warehouse")
    airflow.run("init")
    with ExitStack() as services:
        services.enter_context(airflow.started("api-server"))
        services.enter_context(airflow.started("dag-processor"))
        airflow.wait_for_port()
        wait_until(lambda: airflow.check_health("api-server") is None, 180, "the API server")
        services.enter_context(airflow.started("scheduler"))
        airflow.admin = services.enter_context(airflow.client("admin"))
        yield airflow


def _act_as_postgres_image(airflow, superuser_url):
    """Create the user and the database that the image's entry point would."""
    settings = SERVICES["postgres"]["environment"]
    user, database = settings["POSTGRES_USER"], settings["POSTGRES_DB"]
    password = Path(airflow.local(settings["POSTGRES_PASSWORD_FILE"])).read_text()
    with sa.create_engine(superuser_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql(f"CREATE ROLE {user} SUPERUSER LOGIN PASSWORD '{password}'")
        connection.exec_driver_sql(f"CREATE DATABASE {database} OWNER {user}")
    return superuser_url.set(username=user, password=password)
