"""One DAG for each job file in a folder."""

from __future__ import annotations

import re
import sys
import textwrap
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, Asset, BaseOperator
from airflow.sdk.exceptions import AirflowFailException
from croniter import croniter  # type: ignore[import-untyped]
from jinja2 import FileSystemLoader

from pca_ops.airflow.operator import PCAOperator
from pca_ops.airflow.salvage import intended_settings
from pca_ops.airflow.templates import check_syntax, with_query_loaded
from pca_ops.control import log
from pca_ops.errors import OptionError, listed
from pca_ops.spec.jobfile import check_unrendered, read_job_file
from pca_ops.spec.schema import DAG_KEY, DagSettings

if TYPE_CHECKING:
    from airflow.sdk import Context

TASK_ID = "reduce"
BROKEN_TAG = "broken"
_FALLBACK_SCHEDULE = "@daily"  # for a broken DAG whose own schedule cannot be read
_LONGEST_PROBLEM = 2000


def dags_from(folder: str | Path, prefix: str = "") -> dict[str, DAG]:
    """A DAG for each job file, by id. A bad file gives one that is tagged `broken`, and hides no other.

    :param folder: Holds the `.yaml` and `.yml` files.
    :param prefix: Starts every id, so that no job file can take the id of a DAG that is defined elsewhere.
    """
    if not Path(folder).is_dir():
        raise OptionError(f"There is no folder of job files at {folder}.")
    factory = _Factory(prefix, dags_folder=Path(sys._getframe(1).f_code.co_filename).parent)
    claims: dict[str, list[_Claim]] = defaultdict(list)
    for path in sorted(Path(folder).iterdir()):
        if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".") and path.is_file():
            claim = factory.claim(path)
            claims[claim.dag.dag_id].append(claim)
    return {dag_id: factory.settle(rivals) for dag_id, rivals in claims.items()}


class BrokenJob(BaseOperator):
    """Fails with what is wrong in a job file."""

    def __init__(self, *, problem: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.problem = problem

    def execute(self, context: Context) -> None:
        raise AirflowFailException(self.problem)


@dataclass(frozen=True)
class _Claim:
    """The DAG that one file asks for."""

    path: Path
    settings: DagSettings
    dag: DAG
    problem: str = ""


@dataclass(frozen=True)
class _Factory:
    prefix: str
    dags_folder: Path

    def claim(self, path: Path) -> _Claim:
        try:
            return self._sound_claim(path)
        except Exception as error:  # Airflow's own checks raise many kinds.
            problem = f"The job file {path.name} is broken. {error}"
        settings = self._salvaged_settings(path)
        return _Claim(path, settings, self._broken_dag(settings, path, problem), problem)

    def settle(self, rivals: list[_Claim]) -> DAG:
        """The DAG of one id. Nothing tells an original from its copy, so a contested id runs neither."""
        if len(rivals) == 1:
            return rivals[0].dag
        problem = (
            f"The job files {listed([claim.path.name for claim in rivals])} make the same DAG, "
            f"{rivals[0].dag.dag_id!r}, so none of them runs. Give each its own 'id' under {DAG_KEY!r}."
        )
        scheduled_first = sorted(rivals, key=lambda claim: (not claim.dag.schedule, bool(claim.problem)))
        chosen = scheduled_first[0]
        problems = [problem, *(claim.problem for claim in rivals if claim.problem)]
        # The schedule may be the copy's, so it must not fill the original's past with runs.
        return self._broken_dag(chosen.settings.model_copy(update={"catchup": False}), chosen.path, " ".join(problems))

    def _sound_claim(self, path: Path) -> _Claim:
        options = read_job_file(path)
        given = options.pop(DAG_KEY, None) or {}
        if not isinstance(given, dict):
            raise OptionError(f"Option {DAG_KEY!r} should be a mapping, such as {{schedule: '@daily'}}.")
        settings = DagSettings.parse(given)
        dag = self._empty_dag(settings, path)
        env = dag.get_template_env().overlay(loader=FileSystemLoader([path.parent, self.dags_folder]))
        if "source" in options:
            options["source"] = with_query_loaded(options["source"], env)
        for name, value in options.items():
            check_syntax(name, value, env)
        check_unrendered(options)
        PCAOperator(task_id=TASK_ID, dag=dag, **options)
        return _Claim(path, settings, dag)

    def _salvaged_settings(self, path: Path) -> DagSettings:
        """Each of a broken file's settings that Airflow accepts, so that runs fail in plain sight and do not stop."""
        intended = intended_settings(path)
        candidates = [(name, intended[name]) for name in DagSettings.model_fields if name in intended]
        kept: dict[str, Any] = {}
        for name, value in candidates:
            with suppress(Exception):
                self._empty_dag(DagSettings.parse({**kept, name: value}), path)
                kept[name] = value
        was_scheduled = intended.get("schedule") or intended.get("assets")
        if was_scheduled and not (kept.get("schedule") or kept.get("assets")):
            kept["schedule"] = _FALLBACK_SCHEDULE
        return DagSettings.parse(kept)

    def _broken_dag(self, settings: DagSettings, path: Path, problem: str) -> DAG:
        problem = "".join(map(_printable, problem[:_LONGEST_PROBLEM]))
        log.error("%s", problem)
        tags = [tag for tag in settings.tags if tag.lower() != BROKEN_TAG]
        dag = self._empty_dag(settings.model_copy(update={"description": problem, "tags": [*tags, BROKEN_TAG]}), path)
        dag.doc_md = textwrap.indent(problem, "    ")
        BrokenJob(task_id=TASK_ID, dag=dag, problem=problem)
        return dag

    def _empty_dag(self, settings: DagSettings, path: Path) -> DAG:
        task = settings.model_dump(include={"owner", "retries", "pool", "queue"}, exclude_none=True)
        durations = settings.model_dump(include={"retry_delay", "execution_timeout"}, exclude_none=True)
        task |= {name: timedelta(seconds=seconds) for name, seconds in durations.items()}
        dag = DAG(
            self.prefix + (settings.id or re.sub(r"[^\w-]", "_", path.stem)[:200]),
            schedule=[Asset(uri) for uri in settings.assets] or settings.schedule,
            default_args=task,
            template_searchpath=[str(path.parent)],
            **settings.model_dump(
                include={"description", "start_date", "catchup", "max_active_runs", "tags"}, exclude_none=True
            ),
        )
        try:
            _check_schedule(dag)
        except Exception as error:
            raise OptionError(f"Cannot use the schedule {settings.schedule!r}: {error}") from None
        return dag


def _check_schedule(dag: DAG) -> None:
    """Airflow would do so later, and blame the factory's whole file."""
    dag.validate()
    if expression := getattr(dag.timetable, "expression", None):
        croniter(expression, datetime.now(UTC)).get_next()  # It may name a day that never comes, such as 30 February.


def _printable(character: str) -> str:
    """A problem can quote what no database stores, such as a NUL or half of a surrogate pair."""
    if character.isprintable() or character == "\n":
        return character
    return ascii(character).strip("'")
