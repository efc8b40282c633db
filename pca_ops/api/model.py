"""A model, for use on tables in memory."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from datetime import date, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa

from pca_ops.api.connections import connections_for
from pca_ops.api.frames import Frame, FrameRows
from pca_ops.api.sparse import HeldRows
from pca_ops.control import Control
from pca_ops.data.arrays import from_vector
from pca_ops.data.budget import Budget
from pca_ops.data.output import restored_columns
from pca_ops.data.scores import finished, score_names
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, listed, missing_extra
from pca_ops.linalg.rows import Array, Block
from pca_ops.model.features import FeatureSchema
from pca_ops.model.kernel import KernelMap
from pca_ops.model.steps import Scale
from pca_ops.model.version import Fit, Version
from pca_ops.spec.job import FitOptions, Output, Saving, SqlExport
from pca_ops.spec.prepare import missing_by_column
from pca_ops.store.saving import save
from pca_ops.store.versions import read_store

if TYPE_CHECKING:
    from os import PathLike

    from onnx import ModelProto

    from pca_ops.spec import mappings

_PLAIN_OUTPUT = Output.model_construct()


class Model:
    """A fitted projection, from `pca_ops.fit` or `pca_ops.load_model`.

    Tables bind to it by column name, and matrices by position.
    """

    def __init__(self, fit: Fit, labels: Mapping[str, Hashable] | None = None) -> None:
        """`labels` are the fitted frame's own column labels, by feature, where they are not text."""
        self._fit, self._projection, self._labels = fit, fit.projection, labels or {}

    def transform(self, data: Any, output: Mapping[str, Any] | None = None) -> Any:
        """Score some rows.

        Args:
            data: A pandas, Polars or Arrow table that has the features, or a NumPy or SciPy matrix with one column for
                each.
            output: As the job's option of that name: `prefix`, `dtype`, `first` and `normalize`.

        Returns:
            The scores `pc_1…pc_k`, in the same kind of table. Under `missing="drop"`, a row with a gap scores NaN.
            A long table, for a model with `pivot`, gives one row for each combination of its keys, with those keys.
        """
        schema, form = self._projection.schema, Output.parse(output) if output else _PLAIN_OUTPUT
        frame = Frame(data, self._projection.numbers if not schema.categories else schema.all_columns)
        read = self._rows(frame)
        scores = np.full((read.length, self.n_components), np.nan, "f4" if read.selection.float32 else "f8", order="F")

        def score(block: Block) -> None:
            first, last = block.positions[0], block.positions[-1]
            rows = slice(first, last + 1) if last - first + 1 == len(block.values) else block.positions
            scores[rows] = self._scores(block)

        for _ in read.each(score, self._budget.threads):
            pass
        names = score_names(form, self.n_components)
        written = finished(scores[:, : len(names)], form)
        if isinstance(read, HeldRows) and read.keys is not None:
            columns = [*read.keys.columns, *map(from_vector, written.T)]
            return frame.of_same_kind(pa.Table.from_arrays(columns, [*read.keys.column_names, *names]))
        return frame.like(written, names)

    def inverse_transform(self, scores: Any) -> Any:
        """Turn scores back into rows.

        Args:
            scores: A table with the columns `pc_1…pc_k` or the list column `pc`, or a matrix.

        Returns:
            The rows that the scores stand for, in the same kind of table, with the features' names and units. A column
            of categories holds the likeliest level, as text.
        """
        model, names = self._projection, score_names(_PLAIN_OUTPUT, self.n_components)
        frame = Frame(scores, names)
        restored = self._restore(frame, self._score_matrix(frame, ["pc"] if "pc" in frame.names else names))
        if not model.encode and (frame.is_matrix or not model.schema.lists):
            return frame.like(restored, model.features, self._labels)
        table = pa.Table.from_arrays(restored_columns(model, restored), model.schema.all_columns)
        return frame.like_table(table, self._labels)

    def save(
        self,
        model: mappings.ModelLike | PathLike[str],
        *,
        as_of: date | str | None = None,
        tag: str | None = None,
        align: Literal["match", "procrustes", "none"] = "none",
    ) -> Self:
        """Add the model to a store, unless an earlier try did.

        A model that was fitted in memory becomes the next version. One that came from a store is copied, with its
        identity, its date and, if that is free, its number.

        Args:
            model: The folder or database that holds the versions. It need not exist yet, and a `conn_id` works.
            as_of: The date on which it takes effect. By default that is now, or a copy's own date.
            tag: A tag to move to it.
            align: As the job's option of that name. By default, the stored model gives the same scores as this one.

        Returns:
            The model as it is stored, with its `version`.
        """
        saving = Saving.parse({"model": model, "as_of": as_of, "tag": tag, "align": align})
        connections = connections_for(Control(), saving.model)
        version, _ = read_store(saving.model, connections, lambda to: save(to, self._fit, saving), must_exist=False)
        return type(self)(version, self._labels)

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn estimator that gives the same scores: a PCA, or a Pipeline that ends in one."""
        try:
            from pca_ops.export.sklearn import to_estimator
        except ImportError:
            raise missing_extra("to_sklearn()", "sklearn") from None
        return to_estimator(self._projection)

    def to_onnx(self, *, output: Mapping[str, Any] | None = None, input_dtype: str = "float64") -> ModelProto:
        """The model as an ONNX graph, which computes in float64. Needs the `onnx` extra.

        Args:
            output: As in `transform`.
            input_dtype: The type of the numbers that it takes, and by default of its scores.

        Returns:
            A model whose output is the matrix `scores`. It takes the matrix `features`, or with categories one input
            for each column. A row that `transform` would refuse or drop scores NaN.
        """
        try:
            from pca_ops.export.onnx import to_onnx
        except ImportError:
            raise missing_extra("to_onnx()", "onnx") from None
        return to_onnx(self._fit, Output.parse(output or {}), input_dtype)

    def to_sql(
        self,
        table: str,
        dialect: str = "postgres",
        keys: Sequence[str] | str = (),
        *,
        output: Mapping[str, Any] | None = None,
    ) -> str:
        """The model as one SELECT.

        Args:
            table: The table or view that holds the features, as `name`, `schema.name` or `database.schema.name`.
            dialect: postgres, mysql, mariadb, sqlite, duckdb, snowflake, bigquery or spark.
            keys: Columns to select before the scores.
            output: As in `transform`, less `dtype`.

        Returns:
            The statement, with no semicolon. A row that `transform` would refuse or drop scores NULL.
        """
        from pca_ops.export.sql import to_sql

        export = SqlExport.parse({"table": table, "dialect": dialect, "keys": keys, "output": output})
        return to_sql(self._projection, export)

    @property
    def groups(self) -> Mapping[Any, Model]:
        """With `group_by`, each group's model by its value, or with several columns by a tuple. NULL is `None`."""
        return {}

    @property
    def pooled(self) -> Model:
        """The model of all rows. Without `group_by`, that is this one."""
        return self

    @property
    def features(self) -> list[str]:
        """The features' names. A list column has `name[0]` and so on, categories and labels `name=level`."""
        return self._projection.features

    @property
    def mean(self) -> Array:
        """What is subtracted from each feature; with a kernel, from each similarity."""
        return self._projection.step(Scale).mean

    @property
    def scale(self) -> Array:
        """What each is then divided by."""
        return self._projection.step(Scale).scale

    @property
    def components(self) -> Array:
        """The axes, one row for each component."""
        return self._projection.components

    @property
    def n_components(self) -> int:
        """The number of scores for each row."""
        return self._projection.n_components

    @property
    def explained_variance(self) -> Array:
        """Each score's variance, before whitening."""
        return self._projection.explained_variance

    @property
    def explained_variance_ratio(self) -> Array:
        """Each score's share of `total_variance`."""
        return self._projection.explained_variance_ratio

    @property
    def singular_values(self) -> Array:
        """Those of the centred and scaled training rows."""
        return self._projection.singular_values

    @property
    def total_variance(self) -> float:
        """The sum of the features' variances, after scaling."""
        return self._projection.training.total_variance

    @property
    def reconstruction_error(self) -> float:
        """The part of `total_variance` that the components leave out."""
        return self._projection.reconstruction_error

    @property
    def kernel(self) -> KernelMap | None:
        """With a kernel, its settings and its `landmarks`, which are rows of the training data."""
        return self._projection.kernel

    @property
    def n_rows(self) -> int:
        """How many rows it was fitted on."""
        return self._projection.training.n_rows

    @property
    def solver(self) -> str:
        """How it was solved: covariance, svd or randomized."""
        return self._projection.training.solver

    @property
    def options(self) -> dict[str, Any]:
        """The options of its fit."""
        return self._fit.options

    @property
    def alignment(self) -> dict[str, Any] | None:
        """After a refit, how it relates to the version before it."""
        return self._fit.alignment

    @property
    def window(self) -> dict[str, Any] | None:
        """With a window, the partitions that it was fitted on."""
        return self._fit.window

    @property
    def version(self) -> int | None:
        """Its number in its store, if it is from one."""
        return self._fit.number if isinstance(self._fit, Version) else None

    @property
    def as_of(self) -> datetime | None:
        """The date on which it takes effect, if it is from a store."""
        return self._fit.as_of if isinstance(self._fit, Version) else None

    def __repr__(self) -> str:
        kernel = self._projection.kernel
        name = f"PCA model version {self.version}" if self.version else "PCA model"
        sampled = f", holds {len(kernel.landmarks)} sampled rows" if kernel else ""
        return (
            f"<{name}: {len(self.features)} features to {self.n_components} components, "
            f"{self.explained_variance_ratio.sum():.1%} of the variance{sampled}>"
        )

    def _rows(self, frame: Frame) -> FrameRows | HeldRows:
        selection, values = self._select(frame)
        is_sparse = frame.is_sparse(selection.feature_columns) and (frame.is_matrix or not selection.list_columns)
        if is_sparse and not self._projection.options.obstacle_to_sparse():
            return frame.sparse_rows(selection, self._budget)
        return frame.rows(selection, self._budget, values)

    def _select(self, frame: Frame) -> tuple[Selection, Array | None]:
        """The frame's columns to read, and their numbers where those need no reading through Arrow."""
        schema, options = self._projection.schema, self._reading
        if frame.is_matrix and not schema.categories:
            return self._select_by_position(frame), frame.numbers(frame.names)
        if options.prepare or schema.categories or schema.sparse or (values := frame.numbers(schema.names)) is None:
            return self._select_by_name(frame), None
        return Selection(schema, values.dtype == np.float32, options.missing), values

    def _select_by_position(self, frame: Frame) -> Selection:
        schema, options = self._projection.schema, self._reading
        by_column = missing_by_column(options.prepare, schema.columns)
        if not schema.sparse:
            return Selection(schema, frame.is_float32, options.missing, missing_by_column=by_column)
        missing = by_column.get(schema.sparse.column, options.missing)
        return Selection(self._as_numbers, frame.is_float32, missing)

    @cached_property
    def _as_numbers(self) -> FeatureSchema:
        return FeatureSchema.of_numbers(self.features)

    def _select_by_name(self, frame: Frame) -> Selection:
        columns, options = frame.columns(), self._reading
        prepare = columns.less_old_renames(options.prepare, options.prepare)
        return columns.select(options.model_copy(update={"prepare": prepare}), self._projection.schema)

    def _scores(self, block: Block) -> Array:
        return self._projection.scores(block)

    def _restore(self, frame: Frame, scores: Array) -> Array:
        return self._projection.restore(scores)

    def _score_matrix(self, frame: Frame, names: list[str]) -> Array:
        if absent := [name for name in names if name not in frame.names]:
            raise DataError(f"The scores lack {listed(absent)}.")
        selection = frame.columns().select(FitOptions.parse({"features": names, "missing": "mean"}), None)
        selection = selection.with_length("pc", self.n_components)
        if selection.width != self.n_components:
            raise DataError(f"Column 'pc' holds one number a row, where the model has {self.n_components} components.")
        blocks = frame.rows(selection, self._budget).each(lambda block: block.values, 1)
        parts = [values for values in blocks if values is not None]
        return np.concatenate([np.empty((0, self.n_components), "f4"), *parts])

    @cached_property
    def _reading(self) -> FitOptions:
        stored = self._projection.options
        return FitOptions.parse({"missing": stored.missing}).model_copy(
            update={"prepare": stored.prepare, "pivot": stored.pivot}
        )

    @cached_property
    def _budget(self) -> Budget:
        return Budget.of(self._reading)
