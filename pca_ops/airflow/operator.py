"""The operator. Importing and constructing it loads no numeric library and touches no data."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import date
from inspect import signature
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from pca_ops.airflow import REPORT_KEY
from pca_ops.airflow.assets import announce, missing_aliases
from pca_ops.control import Control
from pca_ops.errors import DriftError, OptionError, PCAError, suggestion

if TYPE_CHECKING:
    from airflow.sdk import Context, XComArg
    from airflow.sdk.definitions.mappedoperator import OperatorPartial

    from pca_ops.pipeline.outcome import Outcome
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
    to XCom key by key, so that `operator.output["target"]` feeds the next task. `assets=False` keeps the task from
    announcing its target and its model as assets.
    """

    template_fields: Sequence[str] = OPTIONS
    template_ext: Sequence[str] = (".sql",)
    ui_color = "#d7e8f7"
    assets = True
    _last_run: Outcome | None = None
    _succeeded = False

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
        assets: bool = True,
        **kwargs: Any,
    ) -> None:
        options = locals()
        for name in kwargs.keys() - _BASE_ARGUMENTS:
            if hint := suggestion(name, OPTIONS):
                raise OptionError(f"Unknown option {name!r}.{hint}")
        super().__init__(**{**kwargs, "multiple_outputs": True})
        self.assets = assets
        for name in OPTIONS:
            setattr(self, name, options[name])

    @classmethod
    def partial(cls, **kwargs: Any) -> OperatorPartial:
        """Mapping skips `__init__` until the task runs, but Airflow must know the aliases when it parses the DAG."""
        partial = super().partial(**kwargs)
        given = partial.kwargs
        if given.get("assets", True) and given["dag"]:
            outlets = given.get("outlets") or []
            outlets = list(outlets) if isinstance(outlets, Collection) else [outlets]
            given["outlets"] = outlets + missing_aliases(outlets, given["dag"].dag_id, given["task_id"])
        return partial

    @property
    def outlets(self) -> list[Any]:
        # The aliases hold the DAG's id, and a task may join its DAG after it is made.
        if self.assets and self.get_dag():
            self._outlets.extend(missing_aliases(self._outlets, self.dag_id, self.task_id))
        return self._outlets

    @outlets.setter
    def outlets(self, value: list[Any]) -> None:
        self._outlets = list(value)

    def execute(self, context: Context) -> dict[str, Any]:
        try:
            run = self._last_run = self._run(context)
        except PCAError as error:
            if isinstance(error, DriftError) and error.outcome:
                self._last_run = error.outcome
                self._report(context, error.outcome, failed=True)
            if error.retryable:
                raise
            raise AirflowFailException(str(error)) from None
        if run.result.skipped:
            raise AirflowSkipException("The source has no rows, so the target is untouched.")
        self._report(context, run, failed=False)
        announce(self, run, context)
        self._succeeded = True
        return run.result.to_dict()

    def on_kill(self) -> None:
        # SIGTERM does nothing but call this, so without it the task would run on and be marked a success.
        if control := getattr(self, "_control", None):
            control.stop()

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        from pca_ops.airflow.lineage import lineage_of

        return self._last_run and lineage_of(self._last_run, self._succeeded)

    def _do_render_template_fields(self, *args: Any, **kwargs: Any) -> None:
        """The one step that plain and mapped tasks share before Airflow stores their rendered fields."""
        from pca_ops.airflow.masking import mask_options

        mask_options(getattr(self, name) for name in _MAY_HOLD_SECRETS)  # A template that fails is logged.
        super()._do_render_template_fields(*args, **kwargs)
        mask_options(getattr(self, name) for name in _MAY_HOLD_SECRETS)

    def _run(self, context: Context) -> Outcome:
        self._control = Control()

        from pca_ops.airflow.connections import AirflowConnections
        from pca_ops.pipeline.outcome import Outcome
        from pca_ops.pipeline.run import run_job
        from pca_ops.spec.job import Job

        job = Job.parse({name: getattr(self, name) for name in OPTIONS})
        job = job if job.as_of else job.dated(_run_date(context))
        self._last_run = Outcome.of(job)  # for the lineage of a run that fails
        return run_job(job, AirflowConnections(self._control, job.conn_ids))

    def _report(self, context: Context, run: Outcome, failed: bool) -> None:
        from pca_ops.report.build import of_run

        for line in run.result.describe().splitlines():
            self.log.info("%s", line)
        if not self.do_xcom_push or "ti" not in context:
            return
        values = {**run.result.to_dict(), "return_value": run.result.to_dict()} if failed else {}
        if run.version:
            values[REPORT_KEY] = of_run(run.job, run.result, run.version, run.sample_scores).model_dump(mode="json")
        for key, value in values.items():
            context["ti"].xcom_push(key, value)


_MAY_HOLD_SECRETS = ("source", "target", "model", "engine")
_BASE_ARGUMENTS = signature(BaseOperator.__init__).parameters.keys()


def _run_date(context: Context) -> date | None:
    """Asset-triggered, partitioned and dateless manual runs have no logical date."""
    run = context.get("dag_run")
    return getattr(run, "partition_date", None) or context.get("logical_date") or getattr(run, "run_after", None)
