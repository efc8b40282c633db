"""The options of a fit and of a job. Each is declared once, here or in `model_options`."""

from __future__ import annotations

from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pca_ops.spec.base import Options
from pca_ops.spec.engine import EngineOptions
from pca_ops.spec.locations import Location, ModelOption, SourceOption, SparkTableLocation, TargetOption, paths_of
from pca_ops.spec.model_options import ModelOptions
from pca_ops.spec.partition import PartitionColumns, PartitionOption
from pca_ops.spec.values import Memory, Moment, Names, Tag, VersionChoice, moment


class Monitor(Options):
    """When a row is an outlier, and when a run has drifted."""

    alpha: float = Field(0.01, gt=0, lt=1, description="Each statistic's false alarm rate.")
    max_fraction: float = Field(0.2, ge=0, le=1, description="The share of outliers above which a run has drifted.")
    on_drift: Literal["warn", "fail"] = Field("warn", description="fail publishes no rows.")

    @model_validator(mode="before")
    @classmethod
    def _true_takes_the_defaults(cls, value: Any) -> Any:
        return {} if str(value).lower() == "true" else value


class Output(Options):
    """How the scores are written."""

    prefix: str = Field("pc_", min_length=1, description="What the scores' columns start with.")
    dtype: Literal["float64", "float32", "float16"] | None = Field(None, description="By default, the features'.")
    first: int | None = Field(None, ge=1, description="Write only the first so many of the stored components.")
    normalize: bool = Field(False, description="Scale each row's scores to length 1.")

    @property
    def vector_column(self) -> str:
        """The one column of emit="vector"."""
        return self.prefix.rstrip("_") or self.prefix


class FitOptions(ModelOptions):
    """What a fit takes: the model's options, and how to go about it."""

    keys: Names = Field([], description="Columns carried to the output unchanged. With pivot, they identify a row.")
    monitor: Monitor | None = Field(None, description="Flag outliers and drift: alpha, max_fraction, on_drift.")
    memory: Memory = Field("512MB", validate_default=True, description="Working memory.")
    threads: int | None = Field(None, ge=1, description="Threads; by default, the CPUs that the process may use.")

    @model_validator(mode="after")
    def _kernel_allows_the_rest(self) -> Self:
        if self.kernel:
            self._refuse("has no meaning with a kernel", center=False, center_output=False, solver="randomized")
            if isinstance(self.n_components, str):
                self._refuse("has no meaning with a kernel", n_components=self.n_components)
            if self.monitor:
                raise ValueError("option 'monitor' has no meaning with a kernel: remove one of the two")
        return self

    @model_validator(mode="after")
    def _groups_allow_the_rest(self) -> Self:
        if self.group_by:
            self._refuse("cannot be exact for each group (option 'group_by')", solver="randomized")
            if self.kernel:
                raise ValueError("option 'kernel' cannot be exact with 'group_by': each group needs its own landmarks")
        return self

    @model_validator(mode="after")
    def _pivot_allows_the_rest(self) -> Self:
        if self.pivot:
            if self.features or self.exclude:
                raise ValueError("option 'pivot' takes the place of 'features' and 'exclude': remove one of the two")
            if obstacle := self.obstacle_to_sparse():
                raise ValueError(f"option 'pivot' gives sparse features, and {obstacle}")
        return self

    def _refuse(self, reason: str, **settings: object) -> None:
        for name, value in settings.items():
            if getattr(self, name) == value:
                raise ValueError(f"option {name}={value!r} {reason}: remove one of the two")


class Job(FitOptions):
    """One run of the PCA stage."""

    source: SourceOption | None = Field(None, description="Parquet, a table or a query to read.")
    target: TargetOption | None = Field(None, description="A Parquet file, a folder or a table to write.")
    model: ModelOption = Field(description="The folder or database that holds the model's versions.")
    mode: Literal["auto", "fit", "transform", "fit_transform", "summarize"] = Field(
        "auto", description="auto fits only if no model is stored, then transforms."
    )
    on_empty: Literal["skip", "fail", "clear"] = Field("skip", description="What a source with no rows leads to.")
    partition: PartitionOption = Field(
        {},
        validate_default=True,
        description="Column values that mark the rows which this run replaces, or columns to split the rows by.",
    )
    as_of: Moment | None = Field(None, description="The date for which a version is chosen or takes effect.")
    model_version: VersionChoice | None = Field(
        None, description="A number, a tag or latest, in place of the version in force."
    )
    align: Literal["match", "procrustes", "none"] = Field("match", description="How a refit follows the last fit.")
    window: int | None = Field(None, ge=1, description="Fit on the summaries of this many newest partitions.")
    emit: Literal["columns", "vector", "reconstruction"] = Field("columns", description="What each row holds.")
    output: Output = Field(Output.model_construct(), description="The scores' prefix, dtype, first, normalize.")
    engine: EngineOptions = Field(EngineOptions.model_construct(), description="local, or Spark's settings.")

    def dated(self, when: date | None) -> Self:
        """The same job, with this as its `as_of`."""
        return self.model_copy(update={"as_of": when and moment(when)})

    def obstacle_to_sparse(self) -> str | None:
        if self.window or self.mode == "summarize":
            return "stored summaries (option 'window') need dense features"
        if self.emit == "reconstruction":
            return "option emit='reconstruction' would make every row dense"
        return super().obstacle_to_sparse()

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
    def split_by(self) -> tuple[str, ...]:
        """The columns whose values put each row in a partition, where `partition` gives no values."""
        return self.partition.columns if isinstance(self.partition, PartitionColumns) else ()

    @property
    def partition_columns(self) -> list[str]:
        return list(self.split_by or self.partition)

    @property
    def locations(self) -> list[Location]:
        return [location for location in (self.source, self.target, self.model) if location]

    @property
    def conn_ids(self) -> list[str]:
        named = [getattr(place, "conn_id", None) for place in (*self.locations, self.engine)]
        return [conn_id for conn_id in named if conn_id]

    @model_validator(mode="after")
    def _locations_suit_their_roles(self) -> Self:
        if not self.source and not (self.mode == "fit" and self.window):
            raise ValueError("option 'source' is required, except to fit on a window of stored summaries")
        if not self.target and self.transforms:
            raise ValueError("option 'target' is required; to fit without writing rows, set mode='fit'")
        for location in self.locations:
            if isinstance(location, SparkTableLocation) and self.engine.type == "local":
                raise ValueError(f"give the database of table {location.table!r}, as 'conn_id' or 'url'")
        return self

    @model_validator(mode="after")
    def _many_partitions_allow_the_rest(self) -> Self:
        if not self.split_by:
            return self
        self._refuse("has no partition to clear when 'partition' only lists columns", on_empty="clear")
        if self.engine.type == "spark":
            raise ValueError(
                "option 'partition' lists columns with no values, which needs engine='local'. On Spark, write one "
                "partition in a run, and select its rows with the source's 'filters'"
            )
        is_file = any(place.path.lower().rstrip("/").endswith(".parquet") for place in paths_of(self.target))
        if is_file and self.transforms:
            raise ValueError("option 'partition' lists columns, and a .parquet file holds one partition. Use a folder")
        return self

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.refits and self.model_version:
            raise ValueError(f"option 'model_version' picks a stored model, but mode={self.mode!r} fits a new one")
        if self.summarizes and not self.partition_columns:
            raise ValueError("option 'partition' is required to store a summary: it names the summary")
        if self.window or self.mode == "summarize":
            self._refuse("cannot be exact on stored summaries (option 'window')", missing="mean", solver="randomized")
            if self.fills_with_mean:
                raise ValueError("option 'prepare' cannot fill with the mean on stored summaries: fill with a number")
            if self.kernel:
                raise ValueError("option 'kernel' cannot be exact with 'window': each fit samples its own landmarks")
        if self.emit == "reconstruction" and (given := sorted(self.output.model_fields_set - {"dtype"})):
            raise ValueError(f"option 'output' has {given[0]!r}, which has no meaning with emit='reconstruction'")
        if self.kernel:
            self._refuse("has no meaning with a kernel", emit="reconstruction", align="procrustes")
        return self


class ModelChoice(Options):
    """One version of a stored model."""

    model: ModelOption
    version: VersionChoice | None = None
    as_of: Moment | None = None


class Saving(Options):
    """Where a model is saved or copied to, and how."""

    model: ModelOption
    as_of: Moment | None = None
    tag: Tag | None = None
    align: Literal["match", "procrustes", "none"] = "none"


class SqlExport(Options):
    """What a model's SELECT reads, and what it gives."""

    table: str
    dialect: str = "postgres"
    keys: Names = []  # noqa: RUF012
    output: Output = Output.model_construct()


class Upkeep(Options):
    """What the commands that tag and prune are given."""

    tag: Tag | None = None
    before: Moment | None = None
