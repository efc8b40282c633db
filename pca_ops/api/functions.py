"""The public functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pca_ops.api.frames import Frame
from pca_ops.api.model import Model
from pca_ops.connectors.connections import Connections
from pca_ops.control import Control
from pca_ops.data.budget import Budget
from pca_ops.engines.threads import limited_to
from pca_ops.errors import DataError, OptionError
from pca_ops.fitting.findings import log_findings
from pca_ops.fitting.fitter import Fitter
from pca_ops.linalg.lowrank import truncated_svd
from pca_ops.linalg.rows import Array
from pca_ops.model.version import Fit
from pca_ops.pipeline.run import run_job
from pca_ops.result import Result
from pca_ops.spec.job import FitOptions, Job, ModelChoice
from pca_ops.spec.values import count_or_fraction
from pca_ops.store.versions import read_store

if TYPE_CHECKING:
    from datetime import date
    from os import PathLike

    from pca_ops.spec.mappings import ModelLike


def run(**options: Any) -> Result:
    """Run a job: read `source`, fit or reuse `model`, write `target`. Takes the operator's options."""
    return run_job(Job.parse(options), Connections(Control())).result


def load_model(
    model: ModelLike | PathLike[str], version: int | Literal["latest"] | None = None, as_of: date | str | None = None
) -> Model:
    """A stored model: the given version, or the one in force at `as_of` (now, by default)."""
    choice = ModelChoice.parse({"model": model, "version": version, "as_of": as_of})
    return Model(read_store(choice.model, lambda store: store.require(choice.version, choice.as_of)))


def fit(data: Any, **options: Any) -> Model:
    """Fit on a pandas, Polars or Arrow table, or a matrix. Every column is a feature unless `features` says less."""
    parsed = FitOptions.parse(
        {"features": ["*"], **{key: value for key, value in options.items() if value is not None}}
    )
    if parsed.monitor:
        raise OptionError("Option 'monitor' flags the rows that a job writes. Use it with pca_ops.run.")
    frame, budget = Frame(data), Budget.of(parsed)
    rows = frame.rows(frame.columns().select(parsed, None), budget)
    selection = rows.selection
    with limited_to(budget.threads):
        model = Fitter(parsed, selection.features, selection.float32).fit(rows)
    log_findings(model)
    return Model(Fit(model), frame.labels)


def svd(matrix: Any, rank: int | float) -> tuple[Array, Array, Array]:
    """`U, s, Vt` of the matrix as it is, uncentred, cut to a count or to a fraction of the energy (the sum of s²)."""
    try:
        wanted = count_or_fraction(rank)
    except ValueError as error:
        raise OptionError(f"Option 'rank' {error}.") from None
    frame = Frame(matrix)
    values = frame.numbers(frame.names)
    if values is None or not np.isfinite(values).all() or not values.size:
        raise DataError("The matrix must hold finite numbers only, and at least one.")
    if wanted > min(values.shape):
        raise OptionError(f"Option 'rank' asks for {wanted}, but a matrix of shape {values.shape} has fewer.")
    return truncated_svd(values, wanted)
