"""A model as fitted scikit-learn estimators, which need nothing of this package to run or unpickle."""

from __future__ import annotations

from typing import Any, assert_never

import numpy as np
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pca_ops.export.sklearn_columns import assembler, preparer
from pca_ops.linalg.rows import Array
from pca_ops.model.encode import Encode
from pca_ops.model.kernel import KernelMap
from pca_ops.model.prepare import Prepare
from pca_ops.model.projection import Projection
from pca_ops.model.steps import Fill, Project, Scale, Step
from pca_ops.model.vocabulary import Vocabulary

_KERNEL_SETTINGS = {"rbf": ["gamma"], "poly": ["gamma", "degree", "coef0"], "cosine": []}


def to_estimator(model: Projection) -> Any:
    """A PCA, or a Pipeline that ends in one."""
    estimators = [estimator for step in model.steps for estimator in _estimators(step, model)]
    schema = model.schema
    has_named_columns = not schema.lists and schema.names != [f"x{index}" for index in range(schema.width)]
    if model.encode or len(schema.parts) > 1 or (has_named_columns and isinstance(model.steps[0], Prepare)):
        estimators.insert(0, assembler(model))
    elif has_named_columns:
        estimators[0].feature_names_in_ = np.array(model.features, dtype=object)
    return make_pipeline(*estimators) if len(estimators) > 1 else estimators[0]


def _estimators(step: Step, model: Projection) -> list[Any]:
    match step:
        case Vocabulary():
            return []  # The estimator takes a column for each feature.
        case Prepare():
            return [preparer(step, len(model.features))]
        case Fill():
            return [SimpleImputer().fit(model.training.feature_mean[None])] if model.options.fills_with_mean else []
        case Encode():
            return []  # The assembler, which comes first, makes the indicators.
        case KernelMap():
            return [_scaler(step.shift, step.scale), _similarities(step)]
        case Scale():
            return [] if _pca_centres(model) else [_scaler(step.mean, step.scale)]
        case Project():
            return [_pca(step, model)]
        case _:
            assert_never(step)


def _pca_centres(model: Projection) -> bool:
    """Where nothing is divided, the PCA subtracts the mean itself, and needs no scaler before it."""
    return model.kernel is not None or not model.options.scale


def _scaler(mean: Array, scale: Array) -> StandardScaler:
    scaler = StandardScaler().fit(mean[None])
    scaler.scale_, scaler.var_ = scale, scale**2
    return scaler


def _similarities(kernel: KernelMap) -> Nystroem:
    count, width = kernel.landmarks.shape
    settings = {name: getattr(kernel, name) for name in _KERNEL_SETTINGS[kernel.type]}
    step = Nystroem(kernel.type, n_components=count, **settings)
    step.components_, step.component_indices_ = (kernel.landmarks - kernel.shift) / kernel.scale, np.arange(count)
    step.normalization_, step.n_features_in_, step._n_features_out = np.eye(count), width, count
    return step


def _pca(project: Project, model: Projection) -> PCA:
    count, width = project.components.shape
    left_out = min(width, model.training.n_rows) - count
    pca = PCA(count, whiten=project.whiten)
    pca.mean_ = project.origin + model.step(Scale).mean if _pca_centres(model) else project.origin
    pca.components_, pca.singular_values_ = project.components, model.singular_values
    pca.explained_variance_, pca.explained_variance_ratio_ = model.explained_variance, model.explained_variance_ratio
    # `score` takes another formula only at exactly zero, and a rounding error in its place would spoil it.
    pca.noise_variance_ = model.reconstruction_error / left_out if left_out > 0 else 0.0
    pca.n_components_, pca.n_features_in_, pca.n_samples_ = count, width, model.training.n_rows
    return pca
