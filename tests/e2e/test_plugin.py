"""How the tab is registered, and what that and the operator cost the processes that load them."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LOAD_PLUGINS = """
import json, sys
from airflow import plugins_manager
plugins, errors = plugins_manager._get_plugins()
sources = [type(plugin.source).__name__ for plugin in plugins if plugin.name == "pca_ops"]
print(json.dumps([sources, errors, sorted({"pca_ops.airflow.tab", "numpy"} & set(sys.modules))]))
"""
PARSE_DAG = """
import json, sys
from airflow.sdk import DAG
with DAG("parsed"):
    from pca_ops import PCAOperator
    task = PCAOperator(task_id="plain", source="s3://in/x", target="s3://out/x", model="s3://models/x")
    PCAOperator.partial(task_id="mapped", source="s3://in/x").expand(model=["a", "b"])
    assert task.outlets
print(json.dumps(sorted({"numpy", "pandas", "pyarrow"} & set(sys.modules))))
"""


def output_of(script, *flags, **environment):
    command, environment = [sys.executable, *flags, "-c", script], {**os.environ, **environment}
    return json.loads(subprocess.check_output(command, env=environment, cwd=ROOT, text=True).splitlines()[-1])


@pytest.mark.parametrize("folder", ["plugins", "docs"])
def test_an_installed_package_registers_the_tab_once_and_builds_no_app(folder):
    found = output_of(LOAD_PLUGINS, AIRFLOW__CORE__PLUGINS_FOLDER=str(ROOT / folder))
    assert found == [["EntryPointSource"], {}, []]


def test_the_plugins_folder_registers_it_for_a_package_that_is_not_installed(tmp_path):
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "airflow_provider_pca" not in entry.name:
            (tmp_path / entry.name).symlink_to(entry)
    found = output_of(LOAD_PLUGINS, "-S", PYTHONPATH=str(tmp_path), AIRFLOW__CORE__PLUGINS_FOLDER=str(ROOT / "plugins"))
    assert found == [["PluginsDirectorySource"], {}, []]


def test_parsing_a_dag_loads_no_numeric_library():
    assert output_of(PARSE_DAG) == []
