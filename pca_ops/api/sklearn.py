"""A model as fitted scikit-learn estimators, which need nothing of this package to run or unpickle."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pca_ops.linalg.rows import Array
from pca_ops.model.kernel import KernelMap
from pca_ops.model.projection import Projection


def to_estimator(model: Projection) -> Any:
    steps = [SimpleImputer().fit(model.feature_mean[None])] if model.options["missing"] == "mean" else []
    mean = model.mean if model.options["center_output"] else np.zeros_like(model.mean)
    if model.kernel:
        steps += [_scaler(model.kernel.shift, model.kernel.scale), _similarities(model.kernel)]
    elif model.options["scale"]:
        steps.append(_scaler(mean, model.scale))
        mean = np.zeros_like(mean)
    steps.append(_pca(model, mean))
    if not model.list_column and model.features != [f"x{index}" for index in range(len(model.features))]:
        steps[0].feature_names_in_ = np.array(model.features, dtype=object)
    return make_pipeline(*steps) if len(steps) > 1 else steps[0]


def _scaler(mean: Array, scale: Array) -> StandardScaler:
    scaler = StandardScaler().fit(mean[None])
    scaler.scale_, scaler.var_ = scale, scale**2
    return scaler


def _similarities(kernel: KernelMap) -> Nystroem:
    count, width = kernel.landmarks.shape
    settings = {"rbf": ["gamma"], "poly": ["gamma", "degree", "coef0"], "cosine": []}[kernel.type]
    step = Nystroem(kernel.type, n_components=count, **{name: getattr(kernel, name) for name in settings})
    step.components_, step.component_indices_ = (kernel.landmarks - kernel.shift) / kernel.scale, np.arange(count)
    step.normalization_, step.n_features_in_, step._n_features_out = np.eye(count), width, count
    return step


def _pca(model: Projection, mean: Array) -> PCA:
    count, width = model.components.shape
    pca = PCA(count, whiten=model.options["whiten"])
    pca.components_, pca.mean_, pca.singular_values_ = model.components, mean, model.singular_values
    pca.explained_variance_, pca.explained_variance_ratio_ = model.explained_variance, model.explained_variance_ratio
    pca.noise_variance_ = model.reconstruction_error / max(min(width, model.n_rows) - count, 1)
    pca.n_components_, pca.n_features_in_, pca.n_samples_ = count, width, model.n_rows
    return pca
