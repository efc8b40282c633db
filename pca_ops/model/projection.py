"""A fitted model: a feature schema, the options of its fit, and the steps from a row to its scores."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pca_ops.linalg.rows import Array, Block
from pca_ops.model.calibration import Calibration
from pca_ops.model.encode import Encode
from pca_ops.model.features import FeatureSchema
from pca_ops.model.fused import FusedSteps
from pca_ops.model.kernel import KernelMap
from pca_ops.model.steps import Project, Scale, Step
from pca_ops.model.vocabulary import Vocabulary
from pca_ops.spec.model_options import ModelOptions

_CACHED_BYTES = 2_000_000


@dataclass(frozen=True, eq=False)
class Training:
    """What a fit saw in its rows."""

    solver: str
    float32: bool  # whether every feature was
    n_rows: int
    total_weight: float
    total_variance: float
    feature_mean: Array
    feature_variance: Array
    next_variances: Array = field(default_factory=lambda: np.empty(0))  # of the first components that were left out
    gap_shares: Array | None = None  # the share of each source column's values that were missing, where it is known
    dropped_share: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """The steps are Vocabulary, Prepare, Fill, Encode, KernelMap, Scale and Project, less those that are not needed."""

    schema: FeatureSchema
    options: ModelOptions
    steps: tuple[Step, ...]
    training: Training
    calibration: Calibration | None = None  # only with `monitor`

    def step[S: Step](self, kind: type[S]) -> S:
        """The step of this type."""
        return next(step for step in self.steps if isinstance(step, kind))

    def with_step(self, changed: Step) -> Self:
        """The same model, with this step in place of the one of its type."""
        return replace(self, steps=tuple(changed if type(step) is type(changed) else step for step in self.steps))

    @cached_property
    def kernel(self) -> KernelMap | None:
        return next((step for step in self.steps if isinstance(step, KernelMap)), None)

    @cached_property
    def encode(self) -> Encode | None:
        return next((step for step in self.steps if isinstance(step, Encode)), None)

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        return next((step for step in self.steps if isinstance(step, Vocabulary)), None)

    @cached_property
    def numbers(self) -> list[str]:
        """The features that are not indicators."""
        return self.vocabulary.names if self.vocabulary else self.schema.names

    @cached_property
    def features(self) -> list[str]:
        """The numbers' names, then the indicators'."""
        return self.numbers + self.encode.names if self.encode else self.numbers

    @property
    def level_columns(self) -> list[str]:
        """The columns that can hold a value which the fit never saw: those of categories, or of labels."""
        return [self.vocabulary.column] if self.vocabulary else list(self.schema.categories)

    def count_unseen(self, block: Block) -> Array | None:
        """How often each of those does, in rows as they were read."""
        step = self.vocabulary or self.encode
        return step.count_unseen(block) if step else None

    @property
    def components(self) -> Array:
        """(components, features); with a kernel, (components, landmarks)."""
        return self.step(Project).components

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def explained_variance(self) -> Array:
        return self.step(Project).explained_variance

    @property
    def explained_variance_ratio(self) -> Array:
        return self.explained_variance / self.training.total_variance

    @property
    def singular_values(self) -> Array:
        return np.asarray(np.sqrt(self.explained_variance * (self.training.total_weight - self.options.ddof)))

    @property
    def reconstruction_error(self) -> float:
        """The training rows' squared distance to their reconstructions, after scaling, over n − ddof."""
        return max(0.0, self.training.total_variance - float(self.explained_variance.sum()))

    @property
    def feature_scale(self) -> Array:
        """What each feature is divided by."""
        return (self.kernel or self.step(Scale)).scale

    @property
    def axis_names(self) -> list[str]:
        """What each column of `components` stands for."""
        if self.kernel:
            return [f"landmark_{index + 1}" for index in range(len(self.kernel.landmarks))]
        return self.features

    def scores(self, block: Block) -> Array:
        """(rows, components), column-major and of the block's float type."""
        dtype = block.values.dtype
        if not self.kernel:
            return _through(self._fast_steps, block).astype(dtype, copy=False)
        slices = self.kernel.slices(len(block.values), _CACHED_BYTES)
        parts = [_through(self.steps, block.part(rows)) for rows in slices]
        return np.concatenate(parts).astype(dtype, order="F", copy=False)

    def prepared(self, block: Block) -> Block:
        """The rows as they are just before they are scaled."""
        for step in self.steps[:-2]:
            block = step.apply(block)
        return block

    def standardised(self, block: Block) -> Array:
        """The rows as they are just before they are projected, in a new float64 matrix."""
        return _through(self.steps[:-1], block)

    def restore(self, scores: Array) -> Array:
        """(rows, components) back to (rows, features), in the features' own units, with any indicators last."""
        values = scores
        for step in reversed(self.steps):
            values = step.invert(values)
        return values.astype(scores.dtype, copy=False)

    @cached_property
    def _fast_steps(self) -> tuple[Step | FusedSteps, ...]:
        fused = FusedSteps(self.step(Scale), self.step(Project), self.training.feature_variance, len(self.numbers))
        return *self.steps[:-2], fused


def _through(steps: tuple[Step | FusedSteps, ...], block: Block) -> Array:
    for step in steps:
        block = step.apply(block)
    return block.values
