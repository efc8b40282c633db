"""The public functions."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Never

import numpy as np

from pca_ops.api.connections import connections_for
from pca_ops.api.frames import Frame, FrameRows
from pca_ops.api.groups import model_of
from pca_ops.api.model import Model
from pca_ops.api.sparse import HeldRows
from pca_ops.control import Control
from pca_ops.data.budget import Budget
from pca_ops.data.columns import check_sparse
from pca_ops.data.groups import grouping_of
from pca_ops.data.selection import check_width
from pca_ops.engines.threads import limited_to
from pca_ops.errors import DataError, OptionError
from pca_ops.fitting.findings import log_findings
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.groups.rows import RowGroups
from pca_ops.linalg.iteration import needed_memory
from pca_ops.linalg.lowrank import truncated_svd, with_both_sides
from pca_ops.linalg.rows import Array
from pca_ops.model.projection import Projection
from pca_ops.model.version import Fit
from pca_ops.pipeline.groups import fit_groups
from pca_ops.pipeline.run import run_job
from pca_ops.result import Result
from pca_ops.spec.job import FitOptions, Job, ModelChoice
from pca_ops.spec.values import count_or_fraction
from pca_ops.store.versions import read_store

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from datetime import date
    from os import PathLike

    from pca_ops.spec import mappings

_RANKS_OF_A_FRACTION = 200  # that `svd` makes room for


# `make schema` writes the options of `run` and `fit`, with their descriptions, from the spec.
def run(
    *,
    source: mappings.SourceLike | PathLike[str] | None = None,
    target: mappings.TargetLike | PathLike[str] | None = None,
    model: mappings.ModelLike | PathLike[str] | None = None,
    mode: Literal["auto", "fit", "transform", "fit_transform", "summarize"] | None = None,
    features: Sequence[Any] | str | None = None,
    exclude: Sequence[Any] | str | None = None,
    keys: Sequence[Any] | str | None = None,
    n_components: float | str | None = None,
    categorical: Sequence[Any] | str | None = None,
    pivot: mappings.PivotMapping | None = None,
    prepare: Mapping[str, Any] | None = None,
    group_by: mappings.GroupByMapping | Sequence[Any] | str | None = None,
    center: bool | None = None,
    center_output: bool | None = None,
    scale: bool | Literal["keep"] | None = None,
    whiten: bool | None = None,
    ddof: int | None = None,
    solver: Literal["auto", "svd", "covariance", "randomized"] | None = None,
    weight: str | None = None,
    kernel: mappings.KernelMapping | Literal["rbf", "poly", "cosine"] | None = None,
    missing: Literal["error", "drop", "mean"] | None = None,
    monitor: mappings.MonitorMapping | Literal[True] | None = None,
    memory: str | int | None = None,
    threads: int | None = None,
    on_empty: Literal["skip", "fail", "clear"] | None = None,
    partition: Mapping[str, Any] | Sequence[Any] | None = None,
    as_of: date | str | None = None,
    model_version: int | str | None = None,
    align: Literal["match", "procrustes", "none"] | None = None,
    window: int | None = None,
    emit: Literal["columns", "vector", "reconstruction"] | None = None,
    output: Mapping[str, Any] | None = None,
    engine: Mapping[str, Any] | Literal["local", "spark"] | None = None,
    **unknown: Never,
) -> Result:
    """Run a job: read `source`, fit or reuse `model`, and write `target`.

    The options are the operator's, and one left at None takes its default.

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
    :param unknown: Any other name is refused, with the nearest known one.
    :return: The run's figures, and the locations of what it wrote.
    """
    job = Job.parse(_given(locals()))
    return run_job(job, connections_for(Control(), *job.locations, job.engine)).result


def load_model(
    model: mappings.ModelLike | PathLike[str],
    version: int | str | None = None,
    as_of: date | str | None = None,
) -> Model:
    """A stored model: the given version, or the one in force at `as_of` (now, by default). A `conn_id` works.

    :param model: The folder or database that holds the model's versions, such as the `model` of a run's result.
    :param version: A number, a tag, or latest.
    :param as_of: The date for which a version is chosen.
    """
    choice = ModelChoice.parse({"model": model, "version": version, "as_of": as_of})
    connections = connections_for(Control(), choice.model)
    return model_of(read_store(choice.model, connections, lambda store: store.require(choice.version, choice.as_of)))


def fit(
    data: Any,
    *,
    features: Sequence[Any] | str | None = None,
    exclude: Sequence[Any] | str | None = None,
    keys: Sequence[Any] | str | None = None,
    n_components: float | str | None = None,
    categorical: Sequence[Any] | str | None = None,
    pivot: mappings.PivotMapping | None = None,
    prepare: Mapping[str, Any] | None = None,
    group_by: mappings.GroupByMapping | Sequence[Any] | str | None = None,
    center: bool | None = None,
    center_output: bool | None = None,
    scale: bool | Literal["keep"] | None = None,
    whiten: bool | None = None,
    ddof: int | None = None,
    solver: Literal["auto", "svd", "covariance", "randomized"] | None = None,
    weight: str | None = None,
    kernel: mappings.KernelMapping | Literal["rbf", "poly", "cosine"] | None = None,
    missing: Literal["error", "drop", "mean"] | None = None,
    memory: str | int | None = None,
    threads: int | None = None,
    **unknown: Never,
) -> Model:
    """Fit a model in memory.

    Every column is a feature unless `features` says less, and an option left at None takes its default.

    :param data: A pandas, Polars or Arrow table, or a NumPy or SciPy matrix.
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
    :param memory: Working memory. Default: 512MB.
    :param threads: Threads; by default, the CPUs that the process may use.
    :param unknown: Any other name is refused, with the nearest known one.
    :return: The model, which is not stored.
    """
    options = _given(locals())
    options.pop("data", None)
    parsed = FitOptions.parse(options)
    if parsed.features is None and not parsed.pivot:
        parsed = FitOptions.parse({**options, "features": ["*"]})
    if parsed.monitor:
        raise OptionError("Option 'monitor' flags the rows that a job writes. Use it with pca_ops.run.")
    frame, budget = Frame(data), Budget.of(parsed)
    rows = _rows_to_fit(frame, parsed, budget)
    selection = rows.selection
    with limited_to(budget.threads):
        fitter = Fitter(parsed, selection.schema, selection.float32, is_sparse=isinstance(rows, HeldRows)).learn_levels(
            rows
        )
        model: Projection
        if groups := selection.schema.groups:
            model = fit_groups(fitter, grouping_of(groups, frame.schema()), RowGroups(fitter, fitter.prepared(rows)))
        else:
            model = fitter.fit(fitter.prepared(rows))
    log_findings(model)
    return model_of(Fit(model), frame.labels)


def _rows_to_fit(frame: Frame, options: FitOptions, budget: Budget) -> FrameRows | HeldRows:
    selection = frame.columns().select(options, None, options.keys)
    if not options.pivot:  # There, the keys only keep their columns from being features.
        selection = replace(selection, keys=list(selection.features.groups))
    if not frame.is_sparse(selection.feature_columns):
        check_width(selection.width)
        return frame.rows(selection, budget)
    check_sparse(options)
    if lists := selection.list_columns:
        raise DataError(f"Some features are sparse, and the list column {lists[0]!r} needs dense features beside it.")
    return frame.sparse_rows(selection, budget)


def svd(matrix: Any, rank: int | float) -> tuple[Array, Array, Array]:
    """`U, s, Vt` of the matrix as it is, uncentred, cut to a count or to a fraction of the energy (the sum of s²)."""
    try:
        wanted = count_or_fraction(rank)
    except ValueError as error:
        raise OptionError(f"Option 'rank' {error}.") from None
    frame = Frame(matrix)
    if frame.is_sparse(frame.names):
        return _sparse_svd(frame, matrix, wanted)
    values = frame.numbers(frame.names)
    if values is None or not np.isfinite(values).all() or not values.size:
        raise DataError("The matrix must hold finite numbers only, and at least one.")
    _check_rank(wanted, values.shape)
    return truncated_svd(values, wanted)


def _sparse_svd(frame: Frame, matrix: Any, wanted: int | float) -> tuple[Array, Array, Array]:
    """The axes of an uncentred fit, and the SVD of the rows' scores along them. The budget follows from the rank."""
    _check_rank(wanted, (frame.length, len(frame.names)))
    matrix = matrix.astype(float) if frame.is_matrix else matrix
    memory = max(FitOptions.parse({}).memory, needed_memory(len(frame.names), max(int(wanted), _RANKS_OF_A_FRACTION)))
    model = fit(matrix, n_components=wanted, center=False, ddof=0, memory=memory)
    return with_both_sides(np.asarray(model.transform(matrix), float), model.components)


def _check_rank(wanted: int | float, shape: tuple[int, ...]) -> None:
    if wanted > min(shape):
        raise OptionError(f"Option 'rank' asks for {wanted}, but a matrix of shape {shape} has fewer.")


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    """The options that a caller gave, from the `locals()` at the start of `run` or `fit`."""
    options = {**arguments, **arguments["unknown"]}
    return {name: value for name, value in options.items() if name != "unknown" and value is not None}
