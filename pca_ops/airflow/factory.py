"""One DAG for each job file in a folder."""

from __future__ import annotations

import re
import textwrap
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, Asset, BaseOperator
from airflow.sdk.exceptions import AirflowFailException

from pca_ops.airflow.operator import OPTIONS, PCAOperator
from pca_ops.control import log
from pca_ops.errors import OptionError, suggestion
from pca_ops.spec.job import Job
from pca_ops.spec.jobfile import read_job_file
from pca_ops.spec.schema import DAG_KEY, TEMPLATE_PATTERN, DagSettings

if TYPE_CHECKING:
    from airflow.sdk import Context

TASK_ID = "reduce"
_RENDERED = "rendered"
_TAKE_ANY_TEXT = ("source", "target", "model", "partition", "features", "exclude", "keys", "weight")


def dags_from(folder: str | Path) -> dict[str, DAG]:
    """DAGs by id. A bad file gives one that is tagged `broken`, since an exception would hide them all."""
    if not Path(folder).is_dir():
        raise OptionError(f"There is no folder of job files at {folder}.")
    dags: dict[str, DAG] = {}
    for path in sorted(Path(folder).iterdir()):
        if path.suffix in (".yaml", ".yml") and not path.name.startswith("."):
            dag = _dag_or_stand_in(path, dags)
            dags[dag.dag_id] = dag
    return dags


class BrokenJob(BaseOperator):
    """Fails with what is wrong in a job file."""

    def __init__(self, *, problem: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.problem = problem

    def execute(self, context: Context) -> None:
        raise AirflowFailException(self.problem)


def _dag_or_stand_in(path: Path, taken: dict[str, DAG]) -> DAG:
    sound = DagSettings.parse({"id": re.sub(r"[^\w-]", "_", path.stem)[:200]})
    try:
        options, mistake = _read(path)
        given = options.pop(DAG_KEY, None) or {}
        if not isinstance(given, dict):
            raise OptionError(f"Option {DAG_KEY!r} should be a mapping, such as {{schedule: '@daily'}}.")
        settings = DagSettings.parse({"id": sound.id, **given})
        if settings.id in taken:
            raise OptionError(f"Another file already makes the DAG {settings.id!r}. Set 'id' under {DAG_KEY!r}.")
        dag = _empty_dag(settings, path)
        sound = settings
        if mistake:
            raise mistake
        _check(options)
        _load_query(options.get("source"), path.parent)
        PCAOperator(task_id=TASK_ID, dag=dag, **options)
        return dag
    except Exception as error:  # Airflow's own checks raise many kinds.
        return _stand_in(sound, path, f"The job file {path.name} is broken. {error}", taken)


def _read(path: Path) -> tuple[dict[str, Any], OptionError | None]:
    """All the file's options; or only its DAG's settings, with the mistake that keeps the rest from being read."""
    try:
        return read_job_file(path), None
    except OptionError as mistake:
        return read_job_file(path, only=DAG_KEY), mistake


def _load_query(source: Any, folder: Path) -> None:
    """Airflow would prefer a file of the same name in the DAGs folder."""
    if isinstance(source, dict) and str(source.get("sql")).endswith(".sql") and (folder / source["sql"]).is_file():
        source["sql"] = (folder / source["sql"]).read_text("utf-8-sig")


def _stand_in(settings: DagSettings, path: Path, problem: str, taken: dict[str, DAG]) -> DAG:
    """It keeps the schedule where that is sound, so that runs fail in plain sight and do not just stop."""
    log.error("%s", problem)
    dag_id = str(settings.id)
    while dag_id in taken:
        dag_id += "_broken"
    changes = {"id": dag_id, "description": problem[:1000], "tags": [*settings.tags, "broken"]}
    dag = _empty_dag(settings.model_copy(update=changes), path)
    dag.doc_md = textwrap.indent(problem, "    ")
    BrokenJob(task_id=TASK_ID, dag=dag, problem=problem)
    return dag


def _empty_dag(settings: DagSettings, path: Path) -> DAG:
    if settings.schedule and settings.assets:
        raise OptionError("Give 'schedule' or 'assets', not both.")
    task = settings.model_dump(include={"owner", "retries", "pool", "queue"}, exclude_none=True)
    for name, seconds in settings.model_dump(include={"retry_delay", "execution_timeout"}, exclude_none=True).items():
        task[name] = timedelta(seconds=seconds)
    dag = DAG(
        str(settings.id),
        schedule=[Asset(uri) for uri in settings.assets] or settings.schedule,
        default_args=task,
        template_searchpath=[str(path.parent)],
        **settings.model_dump(
            include={"description", "start_date", "catchup", "max_active_runs", "tags"}, exclude_none=True
        ),
    )
    try:
        dag.validate()  # Airflow would do so later, and blame the factory's whole file.
    except Exception as error:
        raise OptionError(f"Cannot use the schedule {settings.schedule!r}: {error}") from None
    return dag


def _check(options: dict[str, Any]) -> None:
    """As much as can be checked before templates are rendered."""
    for name in options:
        if name not in OPTIONS:
            raise OptionError(f"Unknown option {name!r}.{suggestion(name, [*OPTIONS, DAG_KEY])}")
    plain = {name: _untemplated(value) for name, value in options.items()}
    if plain.get("partition") == _RENDERED:
        plain["partition"] = {_RENDERED: _RENDERED}
    if all(name in _TAKE_ANY_TEXT or plain[name] == value for name, value in options.items()):
        Job.parse(plain)


def _untemplated(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _untemplated(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_untemplated(entry) for entry in value]
    return _RENDERED if isinstance(value, str) and re.search(TEMPLATE_PATTERN, value) else value
