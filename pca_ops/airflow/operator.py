"""The operator. Importing and constructing it loads no numeric library and touches no data."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from inspect import signature
from typing import TYPE_CHECKING, Any, Literal

from airflow.sdk import BaseOperator, XComArg
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from jinja2 import Environment, TemplateError

from pca_ops.airflow import REPORT_KEY
from pca_ops.airflow.assets import announce, missing_aliases
from pca_ops.airflow.templates import materialized, rendered, with_query_loaded
from pca_ops.control import Control
from pca_ops.errors import DriftError, OptionError, PCAError, suggestion

if TYPE_CHECKING:
    from os import PathLike

    from airflow.sdk import Context
    from airflow.sdk.definitions.mappedoperator import OperatorPartial

    from pca_ops.pipeline.outcome import Outcome
    from pca_ops.spec import mappings

    Late = str | XComArg | None  # a template, another task's output, or not given

# `make schema` writes this list, and the operator's parameters with their descriptions, from the spec.
OPTIONS = (
    "source",
    "target",
    "model",
    "mode",
    "features",
    "exclude",
    "keys",
    "n_components",
    "categorical",
    "pivot",
    "prepare",
    "group_by",
    "center",
    "center_output",
    "scale",
    "whiten",
    "ddof",
    "solver",
    "weight",
    "kernel",
    "missing",
    "monitor",
    "memory",
    "threads",
    "on_empty",
    "partition",
    "as_of",
    "model_version",
    "align",
    "window",
    "emit",
    "output",
    "engine",
)
_MAY_HOLD_SECRETS = ("source", "target", "model", "engine")
_BASE_ARGUMENTS = signature(BaseOperator.__init__).parameters.keys()
# Other operators and sensors have arguments of these names, so `default_args` may hold a value that is meant for them.
_COMMON_NAMES = ("mode", "source", "target", "keys", "partition", "engine", "memory", "threads", "window", "output")


def _attribute(option: str) -> str:
    """Where a task keeps an option. Airflow has taken some names, such as `output`."""
    if hasattr(BaseOperator, option):
        return f"{option}_option"
    return option


class PCAOperator(BaseOperator):
    """Read features, fit or reuse a stored PCA model, and write the scores with their variance metadata.

    Each option is templated, may be another task's output, and takes its default when left at None. The result goes
    to XCom key by key, so that `operator.output["target"]` feeds the next task.

    :param source: Parquet, a table or a query to read.
    :param target: A Parquet file, a folder or a table to write.
    :param model: The folder or database that holds the model's versions.
    :param mode: auto fits only if no model is stored, then transforms. Default: auto.
    :param features: Names or globs of columns of numbers or lists.
    :param exclude: Names or globs taken out of features.
    :param keys: Columns carried to the output unchanged. With pivot, they identify a row.
    :param n_components: A count, the share of variance to explain, auto or all.
    :param categorical: Names or globs of columns to read as categories.
    :param pivot: Read a long table as sparse rows: columns, values, max_columns.
    :param prepare: A rule for each name or glob: missing, clip, transform, from, max_levels.
    :param group_by: Fit a model for each group: columns, min_rows, otherwise.
    :param center: Subtract the mean before the fit. Default: true.
    :param center_output: Subtract the mean before projecting. Default: true.
    :param scale: Standardise the features; keep reuses the previous version's scale. Default: false.
    :param whiten: Give each score unit variance. Default: false.
    :param ddof: Variances divide by rows minus this. Default: 1.
    :param solver: How to decompose. Default: auto.
    :param weight: A column of row weights, counted as frequencies.
    :param kernel: Fit kernel PCA: type, gamma, degree, coef0, landmarks.
    :param missing: What a NULL or NaN feature leads to. Default: error.
    :param monitor: Flag outliers and drift: alpha, max_fraction, on_drift.
    :param memory: Working memory. Default: 512MB.
    :param threads: Threads; by default, the CPUs that the process may use.
    :param on_empty: What a source with no rows leads to. Default: skip.
    :param partition: Column values that mark the rows which this run replaces, or columns to split the rows by.
    :param as_of: The date for which a version is chosen or takes effect.
    :param model_version: A number, a tag or latest, in place of the version in force.
    :param align: How a refit follows the last fit. Default: match.
    :param window: Fit on the summaries of this many newest partitions.
    :param emit: What each row holds. Default: columns.
    :param output: The scores' prefix, dtype, first, normalize.
    :param engine: local, or Spark's settings.
    :param assets: Announce the target and the model as assets.
    """

    template_fields: Sequence[str] = tuple(map(_attribute, OPTIONS))
    ui_color = "#d7e8f7"
    assets = True
    _last_run: Outcome | None = None
    _succeeded = False

    def __init__(
        self,
        *,
        source: mappings.SourceLike | PathLike[str] | Late = None,
        target: mappings.TargetLike | PathLike[str] | Late = None,
        model: mappings.ModelLike | PathLike[str] | XComArg,
        mode: Literal["auto", "fit", "transform", "fit_transform", "summarize"] | Late = None,
        features: Sequence[Any] | Late = None,
        exclude: Sequence[Any] | Late = None,
        keys: Sequence[Any] | Late = None,
        n_components: float | Late = None,
        categorical: Sequence[Any] | Late = None,
        pivot: mappings.PivotMapping | Late = None,
        prepare: Mapping[str, Any] | Late = None,
        group_by: mappings.GroupByMapping | Sequence[Any] | Late = None,
        center: bool | Late = None,
        center_output: bool | Late = None,
        scale: bool | Literal["keep"] | Late = None,
        whiten: bool | Late = None,
        ddof: int | Late = None,
        solver: Literal["auto", "svd", "covariance", "randomized"] | Late = None,
        weight: Late = None,
        kernel: mappings.KernelMapping | Literal["rbf", "poly", "cosine"] | Late = None,
        missing: Literal["error", "drop", "mean"] | Late = None,
        monitor: mappings.MonitorMapping | Literal[True] | Late = None,
        memory: int | Late = None,
        threads: int | Late = None,
        on_empty: Literal["skip", "fail", "clear"] | Late = None,
        partition: Mapping[str, Any] | Sequence[Any] | Late = None,
        as_of: date | Late = None,
        model_version: int | Late = None,
        align: Literal["match", "procrustes", "none"] | Late = None,
        window: int | Late = None,
        emit: Literal["columns", "vector", "reconstruction"] | Late = None,
        output: Mapping[str, Any] | Late = None,
        engine: Mapping[str, Any] | Literal["local", "spark"] | Late = None,
        assets: bool = True,
        **kwargs: Any,
    ) -> None:
        options = locals()
        kwargs.pop(_attribute("output"), None)  # See `_wait_for_hidden_upstreams`.
        for name in kwargs.keys() - _BASE_ARGUMENTS:
            if hint := suggestion(name, OPTIONS):
                raise OptionError(f"Unknown option {name!r}.{hint}")
        defaults = kwargs.get("default_args") or {}
        super().__init__(**{**kwargs, "multiple_outputs": True})
        self.assets = assets
        self._inherited = [name for name in _COMMON_NAMES if name in defaults and options.get(name) is defaults[name]]
        for name in OPTIONS:
            setattr(self, _attribute(name), options[name])

    @classmethod
    def partial(cls, **kwargs: Any) -> OperatorPartial:
        """Mapping skips `__init__` until the task runs, but Airflow must know the aliases when it parses the DAG."""
        partial = super().partial(**kwargs)
        given = partial.kwargs
        if defaults := _options_among(kwargs.get("default_args") or {}):
            given["default_args"] = defaults  # Airflow keeps only those that are BaseOperator's arguments.
        _wait_for_hidden_upstreams(given)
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

    def render_template(
        self, content: Any, context: Context, jinja_env: Environment | None = None, seen_oids: set[int] | None = None
    ) -> Any:
        """Render as Airflow does, except that text stays text, and a mapped task's output becomes a list."""
        if isinstance(content, str) and id(content) not in (seen_oids or ()):
            native = self._should_render_native(self.get_dag())
            return rendered(content, context, jinja_env or self.get_template_env(), native)
        return materialized(super().render_template(content, context, jinja_env, seen_oids))

    def _do_render_template_fields(
        self, parent: Any, template_fields: Iterable[str], context: Context, jinja_env: Environment, seen_oids: set[int]
    ) -> None:
        """The one step that plain and mapped tasks share before Airflow stores their rendered fields."""
        from pca_ops.airflow.masking import mask_options

        mask_options(getattr(self, name) for name in _MAY_HOLD_SECRETS)  # A template that fails is logged.
        for name in template_fields:
            try:
                if name == "source" and id(parent.source) not in seen_oids:
                    parent.source = with_query_loaded(parent.source, jinja_env)
                super()._do_render_template_fields(parent, [name], context, jinja_env, seen_oids)
            except OptionError as error:
                raise AirflowFailException(str(error)) from None
            except TemplateError as error:
                raise AirflowFailException(f"Option {name!r} holds a template that fails: {error}") from None
        mask_options(getattr(self, name) for name in _MAY_HOLD_SECRETS)

    def _options(self) -> dict[str, Any]:
        """The task's options, without those of `default_args` that can only be meant for another operator."""
        from pca_ops.spec.kinds import check_alone

        options = {name: getattr(self, _attribute(name)) for name in OPTIONS}
        for name in options.keys() & self._inherited:
            try:
                check_alone(name, options[name])
            except OptionError as error:
                self.log.warning("Leaving %r of default_args to other operators. %s", name, error)
                del options[name]
        return options

    def _run(self, context: Context) -> Outcome:
        self._control = Control()

        from pca_ops.airflow.connections import AirflowConnections
        from pca_ops.pipeline.outcome import Outcome
        from pca_ops.pipeline.run import run_job
        from pca_ops.spec.job import Job

        job = Job.parse(self._options())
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


def _options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name in OPTIONS}


def _wait_for_hidden_upstreams(given: dict[str, Any]) -> None:
    """Make a mapped task wait for the tasks that feed its `output` or its `default_args`.

    Airflow looks for them only among `partial`'s arguments that are named as template fields, so they are listed
    under the one such name that is no argument.
    """
    defaults: dict[str, Any] = {}
    for parent in filter(None, [given["dag"], given["task_group"]]):
        defaults |= _options_among(parent.default_args)
    defaults |= given.get("default_args", {})
    hidden = [given.get("output"), *(value for name, value in defaults.items() if name not in given)]
    if upstreams := [task.output for task, _ in XComArg.iter_xcom_references(hidden)]:
        given[_attribute("output")] = upstreams


def _run_date(context: Context) -> date | None:
    """Asset-triggered, partitioned and dateless manual runs have no logical date."""
    run = context.get("dag_run")
    return getattr(run, "partition_date", None) or context.get("logical_date") or getattr(run, "run_after", None)
