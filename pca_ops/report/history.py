"""Where a report stands in Airflow: the try that it belongs to, and the task's other runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from pca_ops.report.content import Report

MAX_RUNS = 30


@dataclass(frozen=True)
class TaskTry:
    """The current try of one task in one DAG run."""

    dag_id: str
    task_id: str
    run_id: str
    date: datetime
    map_index: int  # -1 unless the task is mapped
    map_label: str | None
    try_number: int
    state: str
    finished: bool
    queued_at: datetime | None = None

    @property
    def stamp(self) -> str:
        """Text that changes whenever an open page must be drawn again."""
        return f"{self.try_number} {self.state}"


@dataclass(frozen=True)
class PastRun:
    """One run in the history. It has no report if it was skipped, failed early or has not ended."""

    task: TaskTry
    report: Report | None

    @property
    def rows(self) -> int | None:
        """The number of rows that the run read."""
        if self.report and self.report.run:
            return self.report.run.rows_read
        return None

    @property
    def outlier_share(self) -> float | None:
        """The share of outliers, which only a monitored run measures."""
        if self.report and self.report.drift:
            return self.report.drift.fraction
        return None

    @property
    def explained(self) -> float | None:
        """The share of the run's own variance that the model explains, which only a monitored run measures."""
        if self.report and self.report.drift:
            return self.report.drift.explained
        return None

    @property
    def variance_kept(self) -> float | None:
        """The same share on the model's training rows."""
        return self.report.variance_kept if self.report else None

    @property
    def drifted(self) -> bool:
        """Whether the run found drift."""
        return bool(self.report and self.report.drift and self.report.drift.drifted)


def refits(runs: Sequence[PastRun]) -> list[int]:
    """The positions of the runs that fitted a version, or used another one than the run before them.

    The second kind is how a task sees the refits that another task makes.
    """
    positions = []
    previous = None
    for position, run in enumerate(runs):
        if run.report is None:
            continue
        used = (run.report.model, run.report.version)
        fitted = run.report.run is not None and run.report.run.fitted
        if fitted or previous not in (None, used):
            positions.append(position)
        previous = used
    return positions
