"""Spark's side of a run: actions that can be cancelled, readable errors, and a merge in a tree."""

from __future__ import annotations

import re
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql.types import StructType

from pca_ops.connectors.connections import Connections
from pca_ops.engines.spark.session import open_session
from pca_ops.engines.spark.shipping import code_archive
from pca_ops.engines.spark.tasks import (
    FAN_IN,
    INDEX,
    REPORT,
    REPORT_COLUMNS,
    Batches,
    Merge,
    Merger,
    Report,
    as_function,
    merged,
)
from pca_ops.errors import DataError, OptionError, PCAError, StorageError
from pca_ops.spec.engine import EngineOptions

_shipping = threading.Lock()  # Spark fails if two runs on one session add the same file at once.
_CLIENTS = ("pyspark", "py4j", "grpc")
_DRIVER_BYTES = 32_000_000
_PERMANENT = ("0A", "22", "42")  # SQLSTATE classes that a retry cannot mend: unsupported, data, names or rights.


class Cluster:
    """Opens its session on first use, so that a job which is refused never starts Spark."""

    def __init__(self, engine: EngineOptions, connections: Connections, exits: ExitStack) -> None:
        self.control = connections.control
        self._open = partial(open_session, engine, connections)
        self._shipped = False
        exits.enter_context(_translating_the_rest())
        # Entered now, so that the session closes after everything that a run opens later.
        self._exits = exits.enter_context(ExitStack())

    @cached_property
    def session(self) -> SparkSession:
        return self._exits.enter_context(self._open())

    @property
    def cores(self) -> int | None:
        """Spark Connect does not tell."""
        return self.session.sparkContext.defaultParallelism if isinstance(self.session, SparkSession) else None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Actions in this block end when the run is stopped. Others in the same session go on."""
        tag = f"pca-ops-{uuid.uuid4().hex}"
        add, remove, cancel = _tagging(self.session)
        add(tag)
        try:
            with self.control.interruptible(partial(cancel, tag)):
                yield
        except PCAError:
            raise
        except Exception as error:
            self.control.check()
            raise readable(error) from None
        finally:
            remove(tag)

    def sql(self, statement: str) -> list[Row]:
        with self.running():
            return self.session.sql(statement).collect()

    def map(self, frame: DataFrame, step: Callable[[Batches], Batches], schema: StructType | str) -> DataFrame:
        """Run this package's code on each partition."""
        # No sooner: without artifact isolation, code that a closed session left unfetched fails the server's next jobs.
        if not self._shipped:
            with _shipping:
                self.session.addArtifacts(code_archive(), pyfile=True)
            self._shipped = True
        return frame.mapInArrow(as_function(step), schema)

    def gather(self, reports: DataFrame, count: int, merge: Merge, footprint: int = 0) -> Report:
        """Merge `count` tasks' reports in order. Executors do, until few enough are left for the driver."""
        most = min(FAN_IN, max(1, _DRIVER_BYTES // max(footprint, 1)))
        with self.running():
            while count > most:
                count = -(-count // FAN_IN)
                parent = (reports[INDEX] / FAN_IN).cast("long")
                siblings = reports.repartition(count, parent).sortWithinPartitions(INDEX)
                reports = self.map(siblings, Merger(merge), REPORT_COLUMNS)
            rows = sorted(reports.collect(), key=lambda row: row[INDEX])
        return merged((row[REPORT] for row in rows), merge)


@contextmanager
def _translating_the_rest() -> Iterator[None]:
    """Almost any use of a DataFrame or a setting may call the server, and so may fail outside an action."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in _CLIENTS:
            raise
        raise readable(error) from None


def _tagging(session: SparkSession) -> tuple[Callable[[str], object], ...]:
    """How to add a tag to this thread's jobs, remove it, and cancel by it from another thread."""
    if not isinstance(session, SparkSession):  # Spark Connect's session is a class apart.
        return session.addTag, session.removeTag, session.interruptTag
    # A classic session's interruptTag knows only the tags of the thread that calls it.
    context = session.sparkContext
    return context.addJobTag, context.removeJobTag, context.cancelJobsWithTag


def readable(error: Exception) -> PCAError:
    """What went wrong, without the stack traces of two languages around it."""
    text = str(error)
    if module := re.search(r"ModuleNotFoundError: No module named '(\w+)", text):
        return OptionError(
            f"Spark's executors lack the Python module {module[1]!r}. They need numpy, scipy, pandas, pyarrow, fsspec, "
            "pydantic and threadpoolctl, and s3fs, adlfs or gcsfs for an object store."
        )
    if ours := re.search(r"^pca_ops\.errors\.StorageError: (.*)", text, re.MULTILINE):
        return StorageError(ours[1])
    if versions := re.search(r"\[PYTHON_VERSION_MISMATCH].*", text):
        return OptionError(f"Spark's executors must run this process's version of Python. {versions[0]}")
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("\t")]
    state = (error.getSqlState() or "") if isinstance(error, PySparkException) else ""
    kind = DataError if state.startswith(_PERMANENT) else StorageError
    return kind(f"Spark failed: {' '.join(lines[:3])[:1000]}")
