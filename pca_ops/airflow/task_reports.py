"""Reads a task's tries and their reports from Airflow's database, on the API server."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.state import State
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from pca_ops.airflow import REPORT_KEY
from pca_ops.report.content import Report
from pca_ops.report.history import MAX_RUNS, PastRun, TaskTry

# The date that the operator gives a run by default.
_DATE = func.coalesce(DagRun.partition_date, DagRun.logical_date, DagRun.run_after)
_MAP_LABEL: Any = TaskInstance.rendered_map_index  # Airflow types it as a method.


class UnreadableReportError(Exception):
    """The XCom holds something else than a report."""


@dataclass(frozen=True)
class TaskReports:
    """One task of one DAG, across its runs. No query leaves that DAG, since the right to read is checked for it."""

    session: Session
    dag_id: str
    task_id: str

    def current_try(self, run_id: str, map_index: int) -> TaskTry | None:
        """Find the task's latest try in a run."""
        tries = self._fetch(self._tries().where(TaskInstance.run_id == run_id, TaskInstance.map_index == map_index))
        return tries[0] if tries else None

    def report(self, task: TaskTry) -> Report | None:
        """Read the report that this very try left, if it has ended.

        The value is taken as plain JSON. Deserializing it as an XCom could import classes, or open a path it names.
        """
        if not task.finished:
            return None
        query = XComModel.get_many(
            dag_ids=self.dag_id, task_ids=self.task_id, run_id=task.run_id, map_indexes=task.map_index, key=REPORT_KEY
        )
        entry = self.session.scalars(query).first()
        if entry is None:
            return None
        if task.queued_at and entry.timestamp < task.queued_at:
            return None  # Airflow 3.3 keeps the last try's XComs until the next try starts, which it may never do.
        try:
            return Report.read(json.loads(entry.value) if isinstance(entry.value, str) else entry.value)
        except (ValueError, RecursionError) as error:
            raise UnreadableReportError from error

    def history(self, task: TaskTry) -> list[PastRun]:
        """List the task's last runs, oldest first. If this run is not among them, list those that end with it."""
        newest_first = self._same_work(task).order_by(_DATE.desc(), DagRun.id.desc()).limit(MAX_RUNS)
        tries = self._fetch(newest_first)
        if task.run_id not in [other.run_id for other in tries]:
            earlier = self._fetch(newest_first.where(task.date >= _DATE, TaskInstance.run_id != task.run_id))
            tries = [task, *earlier[: MAX_RUNS - 1]]
        return [self._past_run(other) for other in reversed(tries)]

    def _past_run(self, task: TaskTry) -> PastRun:
        try:
            return PastRun(task, self.report(task))
        except UnreadableReportError:
            return PastRun(task, None)

    def _same_work(self, task: TaskTry) -> Select[*tuple[Any, ...]]:
        """Follow a mapped task by its label where that is unique, since its index moves when the list changes."""
        if task.map_index >= 0:
            by_label = self._tries().where(task.map_label == _MAP_LABEL)
            if len(self._fetch(by_label.where(TaskInstance.run_id == task.run_id).limit(2))) == 1:
                return by_label
        return self._tries().where(TaskInstance.map_index == task.map_index)

    def _tries(self) -> Select[*tuple[Any, ...]]:
        columns = select(
            TaskInstance.run_id,
            TaskInstance.map_index.label("map_index"),
            _MAP_LABEL.label("map_label"),
            TaskInstance.try_number,
            TaskInstance.state,
            TaskInstance.queued_dttm,
            _DATE.label("date"),
        )
        return columns.join(TaskInstance.dag_run).where(
            TaskInstance.dag_id == self.dag_id, TaskInstance.task_id == self.task_id
        )

    def _fetch(self, query: Select[*tuple[Any, ...]]) -> list[TaskTry]:
        return [
            TaskTry(
                dag_id=self.dag_id,
                task_id=self.task_id,
                run_id=row.run_id,
                date=row.date,
                map_index=row.map_index,
                map_label=row.map_label,
                try_number=row.try_number,
                state=row.state or "waiting",
                finished=row.state in State.finished,
                queued_at=row.queued_dttm,
            )
            for row in self.session.execute(query)
        ]
