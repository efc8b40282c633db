"""The Spark engine: executors run the local engine's passes, each over a part of the source."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from pca_ops.errors import missing_extra

if TYPE_CHECKING:
    from contextlib import ExitStack

    from pca_ops.connectors.connections import Connections
    from pca_ops.engines.base import Engine
    from pca_ops.spec.job import Job
    from pca_ops.spec.locations import SourceLocation


def open_engine(job: Job, source: SourceLocation, connections: Connections, exits: ExitStack) -> Engine:
    if not find_spec("pyspark"):
        raise missing_extra("The Spark engine", "spark")
    from pca_ops.engines.spark.engine import SparkEngine

    return SparkEngine(job, source, connections, exits)
