"""Reaching Spark: through Spark Connect, by a master, or as the session that the process already has."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import cast

from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import SparkSession

from pca_ops.connectors.connections import Connections
from pca_ops.errors import OptionError, StorageError, listed, missing_extra
from pca_ops.spec.engine import EngineOptions

_CONNECT_RETRIES = 4  # about 5 seconds; the client's default is ten minutes
_LOCAL_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}


def open_session(engine: EngineOptions, connections: Connections) -> AbstractContextManager[SparkSession]:
    """Leaving the context stops the session only if this call started it."""
    if remote := connections.spark_remote(engine.conn_id) if engine.conn_id else engine.remote:
        return _connected(remote, engine.config)
    with suppress(PySparkRuntimeError):
        return nullcontext(_agreeing(SparkSession.active(), engine))
    if not engine.master:
        raise OptionError("Option 'engine': this process has no Spark session. Give 'conn_id', 'remote' or 'master'.")
    return _started(engine.master, engine.config)


@contextmanager
def _connected(remote: str, config: dict[str, str]) -> Iterator[SparkSession]:
    try:
        from pyspark.sql.connect.client.retries import DefaultPolicy
        from pyspark.sql.connect.session import SparkSession as ConnectSession
    except ImportError:
        raise missing_extra("Spark Connect", "spark") from None

    address = remote.partition(";")[0].rstrip("/")
    try:
        # The builder would make this the default session of the whole process.
        session = ConnectSession(remote)
    except (PySparkException, ValueError):
        raise OptionError("Cannot read the Spark Connect URL. Write sc://host:port/;name=value;name=value.") from None
    patient = session.client.get_retry_policies()
    session.client.set_retry_policies([DefaultPolicy(max_retries=_CONNECT_RETRIES)])
    try:
        session.conf.get("spark.sql.session.timeZone")
    except PySparkException as error:
        session.client.close()
        raise StorageError(f"Cannot reach Spark Connect at {address}: {' '.join(str(error).split())}") from None
    session.client.set_retry_policies(patient)
    # The client gives a checkpoint to this thread's active session, whichever session made it.
    thread = ConnectSession._active_session
    before, thread.session = getattr(thread, "session", None), session
    try:
        for name, value in config.items():
            try:
                session.conf.set(name, value)
            except PySparkException as error:
                raise OptionError(
                    f"Option 'engine': {address} refuses the setting {name!r} ({error.getCondition()}). Check its "
                    "value, or set it where the server is started."
                ) from None
        yield cast(SparkSession, session)
    finally:
        thread.session = before
        session.stop()


@contextmanager
def _started(master: str, config: dict[str, str]) -> Iterator[SparkSession]:
    on_this_machine = master.startswith("local")
    settings = {"spark.app.name": "pca_ops", "spark.ui.showConsoleProgress": "false"}
    settings |= _LOCAL_SETTINGS if on_this_machine else {}
    try:
        session = SparkSession.builder.master(master).config(map={**settings, **config}).getOrCreate()
    except PySparkRuntimeError as error:
        if error.getCondition() != "JAVA_GATEWAY_EXITED":
            raise
        raise OptionError(
            f"Spark did not start with master={master!r}. Check it, and install Java 17 or later, or set JAVA_HOME. "
            "Spark Connect ('conn_id' or 'remote') needs no Java here."
        ) from None
    if on_this_machine and "PYSPARK_PYTHON" not in os.environ:
        session.sparkContext.pythonExec = sys.executable  # The python3 on the PATH may lack NumPy.
    try:
        yield session
    finally:
        session.stop()


def _agreeing(session: SparkSession, engine: EngineOptions) -> SparkSession:
    wanted = {**engine.config, **({"spark.master": engine.master} if engine.master else {})}
    if differing := [name for name, value in wanted.items() if session.conf.get(name, None) != value]:
        raise OptionError(
            f"This process already has a Spark session, which differs from option 'engine' in {listed(differing)}. "
            "Stop it first, or use it as it is with engine='spark'."
        )
    return session
