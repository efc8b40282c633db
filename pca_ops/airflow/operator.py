"""The operator. Importing and constructing it loads no numeric library and touches no data."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from inspect import signature
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from pca_ops.control import Control
from pca_ops.errors import DriftError, OptionError, PCAError, suggestion

if TYPE_CHECKING:
    from airflow.sdk import Context, XComArg

    from pca_ops.result import Result
    from pca_ops.spec.mappings import KernelMapping, ModelLike, MonitorMapping, SourceLike, TargetLike

    Late = str | XComArg | None  # a template, another task's output, or not given

OPTIONS = (
    *("source", "target", "model", "mode", "features", "exclude", "keys", "n_components", "center", "center_output"),
    *("scale", "whiten", "ddof", "solver", "weight", "kernel", "missing", "on_empty", "partition", "as_of"),
    *("model_version", "align", "window", "monitor", "emit", "engine", "memory", "threads"),
)


class PCAOperator(BaseOperator):
    """Read features, fit or reuse a stored PCA model, and write the scores with their variance metadata.

    The options are those of `pca_ops.run`. Each is templated, and one left at None takes its default. The result goes
    to XCom key by key, so that `operator.output["target"]` feeds the next task.
    """

    template_fields: Sequence[str] = OPTIONS
    template_ext: Sequence[str] = (".sql",)
    ui_color = "#d7e8f7"

    def __init__(
        self,
        *,
        model: ModelLike | XComArg,
        source: SourceLike | Late = None,
        target: TargetLike | Late = None,
        mode: Literal["auto", "fit", "transform", "fit_transform", "summarize"] | Late = None,
        features: Sequence[str] | Late = None,
        exclude: Sequence[str] | Late = None,
        keys: Sequence[str] | Late = None,
        n_components: float | Late = None,
        center: bool | Late = None,
        center_output: bool | Late = None,
        scale: bool | Late = None,
        whiten: bool | Late = None,
        ddof: int | Late = None,
        solver: Literal["auto", "svd", "covariance", "randomized"] | Late = None,
        weight: Late = None,
        kernel: KernelMapping | Late = None,
        missing: Literal["error", "drop", "mean"] | Late = None,
        on_empty: Literal["skip", "fail", "clear"] | Late = None,
        partition: dict[str, Any] | Late = None,
        as_of: date | Late = None,
        model_version: int | Late = None,
        align: Literal["match", "procrustes", "none"] | Late = None,
        window: int | Late = None,
        monitor: MonitorMapping | Late = None,
        emit: Literal["columns", "vector", "reconstruction"] | Late = None,
        engine: dict[str, Any] | Late = None,
        memory: int | Late = None,
        threads: int | Late = None,
        **kwargs: Any,
    ) -> None:
        options = locals()
        for name in kwargs.keys() - _BASE_ARGUMENTS:
            if hint := suggestion(name, OPTIONS):
                raise OptionError(f"Unknown option {name!r}.{hint}")
        super().__init__(**{**kwargs, "multiple_outputs": True})
        for name in OPTIONS:
            setattr(self, name, options[name])

    def execute(self, context: Context) -> dict[str, Any]:
        try:
            result = self._run(context)
        except PCAError as error:
            if isinstance(error, DriftError) and error.result:
                self._report_failed(context, error.result)
            if error.retryable:
                raise
            raise AirflowFailException(str(error)) from None
        if result.skipped:
            raise AirflowSkipException("The source has no rows, so the target is untouched.")
        self._log_result(result)
        return result.to_dict()

    def on_kill(self) -> None:
        # SIGTERM does nothing but call this, so without it the task would run on and be marked a success.
        if control := getattr(self, "_control", None):
            control.stop()

    def _run(self, context: Context) -> Result:
        self._control = Control()

        from pca_ops.airflow.connections import AirflowConnections
        from pca_ops.pipeline.run import Run
        from pca_ops.spec.job import Job

        job = Job.parse({name: getattr(self, name) for name in OPTIONS})
        job = job if job.as_of else job.dated(_run_date(context))
        return Run(job, AirflowConnections(self._control, job.conn_ids)).execute()

    def _report_failed(self, context: Context, result: Result) -> None:
        self._log_result(result)
        if self.do_xcom_push:
            for key, value in {**result.to_dict(), "return_value": result.to_dict()}.items():
                context["ti"].xcom_push(key, value)

    def _log_result(self, result: Result) -> None:
        for line in result.describe().splitlines():
            self.log.info("%s", line)


_BASE_ARGUMENTS = signature(BaseOperator.__init__).parameters.keys()


def _run_date(context: Context) -> date | None:
    """Asset-triggered, partitioned and dateless manual runs have no logical date."""
    run = context.get("dag_run")
    return getattr(run, "partition_date", None) or context.get("logical_date") or getattr(run, "run_after", None)
