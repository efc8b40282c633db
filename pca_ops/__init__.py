"""A PCA stage for Airflow. Names load on first use, since Airflow parses every DAG file again and again."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pca_ops.errors import (
    CancelledError,
    DataError,
    DriftError,
    InternalError,
    ModelError,
    OptionError,
    PCAError,
    StorageError,
    TargetError,
)

if TYPE_CHECKING:
    from pca_ops.airflow.operator import PCAOperator
    from pca_ops.api.functions import fit, load_model, run, svd
    from pca_ops.api.model import Model
    from pca_ops.api.reading import read
    from pca_ops.result import Result

__version__ = "0.2.0"
__all__ = [
    "CancelledError",
    "DataError",
    "DriftError",
    "InternalError",
    "Model",
    "ModelError",
    "OptionError",
    "PCAError",
    "PCAOperator",
    "Result",
    "StorageError",
    "TargetError",
    "fit",
    "load_model",
    "read",
    "run",
    "svd",
]

_HOMES = {
    "PCAOperator": "airflow.operator",
    "Model": "api.model",
    "Result": "result",
    "read": "api.reading",
    **dict.fromkeys(["fit", "load_model", "run", "svd"], "api.functions"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pca_ops' has no attribute {name!r}")
    return getattr(import_module(f"pca_ops.{_HOMES[name]}"), name)
