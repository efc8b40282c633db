"""The options that decide a model, and are stored with it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pca_ops.spec.base import Options
from pca_ops.spec.prepare import Rule, Rules
from pca_ops.spec.values import Components, Names, Scale

MAX_SPARSE_FEATURES = 1_000_000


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


class GroupBy(Options):
    """A model for each group of rows, beside a pooled model of all rows."""

    columns: Names = Field(min_length=1, description="The columns whose values make a group.")
    min_rows: int = Field(30, ge=1, description="A group with fewer training rows gets no model of its own.")
    otherwise: Literal["pooled", "drop", "error"] = Field(
        "pooled", description="What happens to a row whose group has no model."
    )


class Pivot(Options):
    """A long table: the keys identify a row, and each value of one column is a feature."""

    columns: str = Field(min_length=1, description="The column whose values are the features.")
    values: str | None = Field(None, min_length=1, description="The column of numbers; without it, pairs are counted.")
    max_columns: int | None = Field(
        None, ge=1, le=MAX_SPARSE_FEATURES, description="Keep only so many features: those that the most rows have."
    )

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        if self.columns == self.values:
            raise ValueError(f"'columns' and 'values' both name {self.columns!r}")
        return self

    @property
    def feature_column(self) -> str:
        """The column that stands for all the features, as in `prepare`."""
        return self.values or self.columns


def _names_are_columns(value: Any) -> Any:
    return value if isinstance(value, Mapping | GroupBy) else {"columns": value}


GroupByOption = Annotated[
    GroupBy, BeforeValidator(_names_are_columns, json_schema_input_type=GroupBy | list[str | int] | str)
]


class ModelOptions(Options):
    """What a stored model remembers of the job that fitted it."""

    features: Names | None = Field(None, description="Names or globs of columns of numbers or lists.")
    exclude: Names = Field([], description="Names or globs taken out of features.")
    categorical: Names = Field([], description="Names or globs of columns to read as categories.")
    pivot: Pivot | None = Field(None, description="Read a long table as sparse rows: columns, values, max_columns.")
    prepare: Rules = Field({}, description="A rule for each name or glob: missing, clip, transform, from, max_levels.")
    group_by: GroupByOption | None = Field(
        None, description="Fit a model for each group: columns, min_rows, otherwise."
    )
    n_components: Components | None = Field(None, description="A count, the share of variance to explain, auto or all.")
    center: bool = Field(True, description="Subtract the mean before the fit.")
    center_output: bool = Field(True, description="Subtract the mean before projecting.")
    scale: Scale = Field(False, description="Standardise the features; keep reuses the previous version's scale.")
    whiten: bool = Field(False, description="Give each score unit variance.")
    ddof: int = Field(1, ge=0, description="Variances divide by rows minus this.")
    solver: Literal["auto", "svd", "covariance", "randomized"] = Field("auto", description="How to decompose.")
    weight: str | None = Field(None, description="A column of row weights, counted as frequencies.")
    kernel: Kernel | None = Field(None, description="Fit kernel PCA: type, gamma, degree, coef0, landmarks.")
    missing: Literal["error", "drop", "mean"] = Field("error", description="What a NULL or NaN feature leads to.")

    @property
    def fills_with_mean(self) -> bool:
        """Whether the gaps of any column take its mean."""
        return self.missing == "mean" or any(rule.missing == "mean" for rule in self.prepare.values())

    def obstacle_to_sparse(self) -> str | None:
        """The first option that sparse rows cannot have, with the reason; None if they can have all."""
        for name in ("categorical", "group_by", "kernel"):
            if getattr(self, name):
                return f"option {name!r} needs dense features"
        if self.missing == "mean":
            return "option missing='mean' needs dense features. Set missing='drop', or {'missing': 0} in 'prepare'"
        for name, rule in self.prepare.items():
            if key := rule.key_that_moves_zero:
                return f"option 'prepare' gives {name!r} the {key} {rule.given()[key]!r}, which does not keep 0 as 0"
        return None

    def of_model(self) -> ModelOptions:
        """Only these options, of a job's."""
        return ModelOptions.model_construct(**{name: getattr(self, name) for name in ModelOptions.model_fields})

    def stored(self) -> dict[str, Any]:
        """The options that are stored with a model, as plain JSON."""
        values = {name: getattr(self, name) for name in ModelOptions.model_fields}
        values["kernel"] = dict(self.kernel) if self.kernel else None
        values["group_by"] = dict(self.group_by) if self.group_by else None
        values["pivot"] = dict(self.pivot) if self.pivot else None
        values["prepare"] = {name: rule.given() for name, rule in self.prepare.items()}
        return values

    @staticmethod
    def restored(stored: Mapping[str, Any]) -> ModelOptions:
        """From what `stored` gave, in this release or an earlier one. An option that it lacks takes its default."""
        values = dict(stored)
        if values.get("kernel"):
            values["kernel"] = Kernel.model_construct(**values["kernel"])
        if values.get("group_by"):
            values["group_by"] = GroupBy.model_construct(**values["group_by"])
        if values.get("pivot"):
            values["pivot"] = Pivot.model_construct(**values["pivot"])
        values["prepare"] = {name: Rule.parse(rule) for name, rule in values.get("prepare", {}).items()}
        return ModelOptions.model_construct(**values)
