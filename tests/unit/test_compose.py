"""What can be checked without a Docker engine. tests/e2e/test_live.py runs the services' commands."""

import configparser
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import require

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def services():
    program = os.environ.get("PCA_OPS_COMPOSE") or shutil.which("docker-compose")
    require(program, "micromamba install -c conda-forge docker-compose")
    return json.loads(subprocess.check_output([program, "config", "--format", "json"], cwd=ROOT))["services"]


def test_ports_are_published_on_loopback_only(services):
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", [])] == ["127.0.0.1"]


def test_images_are_pinned(services):
    images = [service["image"] for service in services.values() if "image" in service]
    images += re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert [bool(re.fullmatch(r"\w+:\d+\.\d+[\w.-]*", image)) for image in images] == [True, True]


def test_every_lasting_service_has_a_health_check(services):
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"secrets", "init"}


def test_no_secret_is_set_in_the_file(services):
    names = {name for service in services.values() for name in service["environment"]}
    assert [name for name in names if re.search("PASSWORD|SECRET|KEY|CONN", name) and not name.endswith("_FILE")] == []


def test_two_deployments_share_no_secret(tmp_path):
    found = []
    for home in (tmp_path / "first", tmp_path / "second"):
        home.mkdir()
        settings = {"AIRFLOW_HOME": home, "POSTGRES_PASSWORD_FILE": home / "password", "POSTGRES_ADDRESS": "postgres"}
        subprocess.run([sys.executable, ROOT / "docker" / "make_secrets.py"], env=settings, check=True)
        assert {path.stat().st_mode & 0o777 for path in home.iterdir()} == {0o600}
        (config := configparser.ConfigParser()).read(home / "airflow.cfg")
        found += [value for section in config.values() for value in section.values()]
    assert len(set(found)) == 8


def test_the_build_context_holds_what_the_dockerfile_copies():
    allowed = re.findall(r"^!(\S+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    lines = re.findall(r"^COPY (.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    copied = " ".join(lines).split()
    assert {path.partition("/")[0] for path in copied} == set(allowed)
    assert [path for path in copied if not (ROOT / path).exists()] == []
