"""The bounds and the oldest pins, against the constraints that managed Airflow services force."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = [
    Requirement(line)
    for lines in [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    for line in lines
]


def pins(path):
    pairs = (line.split("==") for line in path.read_text().splitlines() if "==" in line)
    return {canonicalize_name(name): version for name, version in pairs}


@pytest.fixture
def official(public_data):
    return pins(public_data / "airflow-constraints" / "3.3.1-python3.12.txt")


def test_every_bound_admits_the_official_version(official):
    pinned = [needed for needed in REQUIREMENTS if canonicalize_name(needed.name) in official]
    assert {"numpy", "pyarrow", "adbc-driver-postgresql"} < {needed.name for needed in pinned}
    assert [needed for needed in pinned if official[canonicalize_name(needed.name)] not in needed.specifier] == []


def test_the_oldest_pins_are_the_official_ones(official):
    oldest = pins(ROOT / ".ci" / "constraints-oldest.txt")
    names = {canonicalize_name(needed.name) for needed in REQUIREMENTS} & official.keys() | {"pyspark-client"}
    assert {name: oldest.get(name) for name in names} == {name: official[name] for name in names}, "make pins-oldest"
    assert oldest["pyspark"] == official["pyspark-client"]
