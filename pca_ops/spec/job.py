"""The options of a fit and of a job. Every default lives here, and nowhere else."""

from __future__ import annotations

from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pca_ops.spec.base import Options
from pca_ops.spec.engine import Engine
from pca_ops.spec.locations import Location
from pca_ops.spec.values import Components, Memory, Moment, Names, Partition, Scale, Version, moment

# The options that a stored model remembers, and that a later run must not contradict.
MODEL_OPTIONS = (
    *("features", "exclude", "n_components", "center", "center_output", "scale"),
    *("whiten", "ddof", "solver", "weight", "kernel", "window"),
)


class Kernel(Options):
    """A kernel, approximated on rows sampled as landmarks."""

    type: Literal["rbf", "poly", "cosine"] = Field(description="The kernel function.")
    gamma: float | None = Field(None, gt=0, description="For rbf and poly; 1 / features by default.")
    degree: int = Field(3, ge=1, description="For poly.")
    coef0: float = Field(1.0, ge=0, description="For poly.")
    landmarks: int = Field(2000, ge=2, description="How many rows to sample.")

    @model_validator(mode="before")
    @classmethod
    def _text_is_a_type(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _settings_fit_the_type(self) -> Self:
        unused = {"rbf": {"degree", "coef0"}, "cosine": {"gamma", "degree", "coef0"}, "poly": set()}[self.type]
        if given := sorted(unused & self.model_fields_set):
            raise ValueError(f"{given[0]!r} has no meaning for the {self.type} kernel")
        return self


class Monitor(Options):
    """When a row is an outlier, and when a run has drifted."""

    alpha: float = Field(0.01, gt=0, lt=1, description="Each statistic's false alarm rate.")
    max_fraction: float = Field(0.2, ge=0, le=1, description="The share of outliers above which a run has drifted.")
    on_drift: Literal["warn", "fail"] = Field("warn", description="fail publishes no rows.")

    @model_validator(mode="before")
    @classmethod
    def _true_takes_the_defaults(cls, value: Any) -> Any:
        return {} if str(value).lower() == "true" else value


class FitOptions(Options):
    """What decides a model."""

    features: Names | None = Field(None, description="Column names or globs, or one list column.")
    exclude: Names = Field([], description="Names or globs taken out of features.")
    n_components: Components | None = Field(None, description="A count, or the share of variance to explain.")
    center: bool = Field(True, description="Subtract the mean before the fit.")
    center_output: bool = Field(True, description="Subtract the mean before projecting.")
    scale: Scale = Field(False, description="Standardise the features; keep reuses the previous version's scale.")
    whiten: bool = Field(False, description="Give each score unit variance.")
    ddof: int = Field(1, ge=0, description="Variances divide by rows minus this.")
    solver: Literal["auto", "svd", "covariance", "randomized"] = Field("auto", description="How to decompose.")
    weight: str | None = Field(None, description="A column of row weights, counted as frequencies.")
    kernel: Kernel | None = Field(None, description="Fit kernel PCA: type, gamma, degree, coef0, landmarks.")
    missing: Literal["error", "drop", "mean"] = Field("error", description="What a NULL or NaN feature leads to.")
    monitor: Monitor | None = Field(None, description="Flag outliers and drift: alpha, max_fraction, on_drift.")
    memory: Memory = Field("512MB", validate_default=True, description="Working memory.")
    threads: int | None = Field(None, ge=1, description="Threads; by default, the CPUs that the process may use.")

    @model_validator(mode="after")
    def _kernel_allows_the_rest(self) -> Self:
        if self.kernel:
            self._refuse("has no meaning with a kernel", center=False, center_output=False, solver="randomized")
            if self.monitor:
                raise ValueError("option 'monitor' has no meaning with a kernel: remove one of the two")
        return self

    def _refuse(self, reason: str, **settings: object) -> None:
        for name, value in settings.items():
            if getattr(self, name) == value:
                raise ValueError(f"option {name}={value!r} {reason}: remove one of the two")

    def remembered(self) -> dict[str, Any]:
        """The options that are stored with a model, as plain JSON."""
        values = {name: getattr(self, name, None) for name in (*MODEL_OPTIONS, "missing")}
        return {**values, "kernel": self.kernel and self.kernel.model_dump()}


class Job(FitOptions):
    """One run of the PCA stage."""

    source: Location | None = Field(None, description="Parquet, a table or a query to read.")
    target: Location | None = Field(None, description="A Parquet file, a folder or a table to write.")
    model: Location = Field(description="The folder or database that holds the model's versions.")
    mode: Literal["auto", "fit", "transform", "fit_transform", "summarize"] = Field(
        "auto", description="auto fits only if no model is stored, then transforms."
    )
    keys: Names = Field([], description="Columns carried to the output unchanged.")
    on_empty: Literal["skip", "fail", "clear"] = Field("skip", description="What a source with no rows leads to.")
    partition: Partition = Field({}, description="Column values that mark the rows which this run replaces.")
    as_of: Moment | None = Field(None, description="The date for which a version is chosen or takes effect.")
    model_version: Version | None = Field(None, description="A number or latest, in place of the version in force.")
    align: Literal["match", "procrustes", "none"] = Field("match", description="How a refit follows the last fit.")
    window: int | None = Field(None, ge=1, description="Fit on the summaries of this many newest partitions.")
    emit: Literal["columns", "vector", "reconstruction"] = Field("columns", description="What each row holds.")
    engine: Engine = Field(Engine.model_construct(), description="local, or Spark's settings.")

    def dated(self, when: date | None) -> Self:
        return self.model_copy(update={"as_of": when and moment(when)})

    @property
    def transforms(self) -> bool:
        return self.mode in ("auto", "transform", "fit_transform")

    @property
    def refits(self) -> bool:
        return self.mode in ("fit", "fit_transform")

    @property
    def summarizes(self) -> bool:
        return self.source is not None and (self.mode == "summarize" or self.window is not None)

    @property
    def locations(self) -> list[Location]:
        return [location for location in (self.source, self.target, self.model) if location]

    @property
    def conn_ids(self) -> list[str]:
        return list(filter(None, [*(location.conn_id for location in self.locations), self.engine.conn_id]))

    @model_validator(mode="after")
    def _locations_suit_their_roles(self) -> Self:
        if not self.source and not (self.mode == "fit" and self.window):
            raise ValueError("option 'source' is required, except to fit on a window of stored summaries")
        if not self.target and self.transforms:
            raise ValueError("option 'target' is required; to fit without writing rows, set mode='fit'")
        if self.source and self.source.name:
            raise ValueError("option 'source' takes a 'path', a 'table' or 'sql'")
        if self.target and not (self.target.path or self.target.table):
            raise ValueError("option 'target' takes a 'path' or a 'table'")
        _check_model_location(self.model)
        for location in self.locations:
            if location.table and not location.in_database and self.engine.type == "local":
                raise ValueError(f"give the database of table {location.table!r}, as 'conn_id' or 'url'")
        return self

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.refits and self.model_version:
            raise ValueError(f"option 'model_version' picks a stored model, but mode={self.mode!r} fits a new one")
        if self.summarizes and not self.partition:
            raise ValueError("option 'partition' is required to store a summary: it names the summary")
        if self.window or self.mode == "summarize":
            self._refuse("cannot be exact on stored summaries (option 'window')", missing="mean", solver="randomized")
            if self.kernel:
                raise ValueError("option 'kernel' cannot be exact with 'window': each fit samples its own landmarks")
        if self.kernel:
            self._refuse("has no meaning with a kernel", emit="reconstruction", align="procrustes")
        return self


class ModelChoice(Options):
    """One version of a stored model."""

    model: Location
    version: Version | None = None
    as_of: Moment | None = None

    @model_validator(mode="after")
    def _is_a_store(self) -> Self:
        _check_model_location(self.model)
        return self


def _check_model_location(location: Location) -> None:
    if not (location.path or location.name):
        raise ValueError("option 'model' takes a 'path', or a database and a 'name'")
