"""`pca-ops demo`: an example DAG through real Airflow, in a home of its own."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from pca_ops.errors import PCAError
from pca_ops.result import Result

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the DAG in the package; a checkout has it in dags/.
_DAG_FILES = (_PACKAGE / "datasets" / "pca_digits.py", _PACKAGE.parent / "dags" / "pca_digits.py")


@click.command()
@click.option("--folder", type=click.Path(file_okay=False, path_type=Path), help="Default: a new temporary folder.")
def demo(folder: Path | None) -> None:
    """Run the example DAG through Airflow, on data that ships with the package."""
    from pca_ops.report import page
    from pca_ops.report.content import Report

    folder = (folder or Path(tempfile.mkdtemp(prefix="pca-demo-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    click.echo("Running the DAG pca_digits through Airflow. This takes about 20 seconds.", err=True)
    outputs = _run_dag(folder)
    result, accuracy = Result(**outputs["reduce"]["return_value"]), outputs["classify"]["return_value"]
    page.write(Report.read(outputs["reduce"]["pca_report"]), folder / "report.html")
    click.echo(f"\n{result.describe()}\n")
    click.echo(f"The next task read the scores, and recognised {accuracy:.1%} of unseen digits from them.\n")
    for name in ("target", "variance", "loadings", "model"):
        click.echo(f"{name + ':':<10}{getattr(result, name)}")
    click.echo(f"{'log:':<10}{folder / 'airflow.log'}")
    click.echo(f"{'report:':<10}{(folder / 'report.html').as_uri()}")


def _run_dag(folder: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as home, open(folder / "airflow.log", "w") as log:
        dags, outputs = Path(home, "dags"), Path(home, "outputs.json")
        dags.mkdir()
        shutil.copy(next(path for path in _DAG_FILES if path.exists()), dags)
        # The user's own Airflow settings could point at a real deployment.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        environment |= {"AIRFLOW_HOME": home, "AIRFLOW__CORE__LOAD_EXAMPLES": "False", "PCA_DATA_DIR": str(folder)}
        command = [sys.executable, "-m", "pca_ops.airflow.demo", str(dags / "pca_digits.py"), str(outputs)]
        if subprocess.run(command, env=environment, cwd=home, stdout=log, stderr=log, check=False).returncode:
            raise PCAError(f"The demo's DAG failed. Airflow's log is in {log.name}.")
        return dict(json.loads(outputs.read_text()))
