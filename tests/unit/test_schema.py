import ast
import inspect
import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

import pca_ops
from pca_ops.cli import commands
from pca_ops.spec.job import FitOptions, Job
from scripts.write_signatures import sources

ROOT = Path(__file__).parents[2]
PUBLISHED = json.loads((ROOT / "docs" / "job.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(PUBLISHED)
JOB = {"source": "in.parquet", "target": "out.parquet", "model": "model"}


def test_the_published_schema_is_the_specs():
    VALIDATOR.check_schema(PUBLISHED)
    assert json.loads(CliRunner().invoke(commands, ["schema"]).stdout) == PUBLISHED, "Run: make schema"


def test_the_written_out_signatures_are_the_specs():
    for path, text in sources().items():
        assert ast.dump(ast.parse(path.read_text())) == ast.dump(ast.parse(text)), "Run: make schema"


@pytest.mark.parametrize(("name", "options"), [("run", Job), ("fit", FitOptions), ("PCAOperator", Job)])
def test_an_editor_sees_every_option_with_its_description(name, options):
    function = getattr(pca_ops, name)
    parameters = inspect.signature(function.__init__ if name == "PCAOperator" else function).parameters
    for option in options.model_fields.keys() - {"monitor"}:
        assert parameters[option].kind == inspect.Parameter.KEYWORD_ONLY
        assert f":param {option}: {options.model_fields[option].description}" in " ".join(function.__doc__.split())


@pytest.mark.parametrize("path", sorted((ROOT / "dags" / "jobs").iterdir()), ids=lambda path: path.name)
def test_the_example_jobs_are_valid(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "rbf", "engine": "local", "features": "f_*", "n_components": "95%"},
        {"monitor": True, "scale": "keep", "memory": "2GB", "model_version": "latest"},
        {"window": "{{ params.days }}", "monitor": {"alpha": "{{ params.alpha }}"}},
        {"source": {"conn_id": "db", "sql": "select :n", "parameters": {"n": 1}}, "dag": {"retries": 0}},
    ],
)
def test_short_forms_and_templates_are_valid(options):
    VALIDATOR.validate({**JOB, **options})


@pytest.mark.parametrize(
    "options",
    [
        {"n_component": 2},
        {"mode": "refit"},
        {"kernel": "linear"},
        {"window": 0},
        {"source": {"tabel": "t"}},
        {"dag": {"shedule": "@daily"}},
        {"model": None},
    ],
)
def test_mistakes_are_invalid(options):
    assert not VALIDATOR.is_valid({**JOB, **options})
