"""The stored form of models and summaries: a NumPy .npz of plain arrays, one of which is a JSON header."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from pca_ops.errors import ModelError
from pca_ops.linalg.summary import Summary
from pca_ops.model.kernel import KernelMap
from pca_ops.model.projection import Projection

FORMAT_VERSION = 1
_MODEL_VALUES = (
    *("version", "features", "list_column", "options", "solver"),
    *("n_rows", "total_weight", "total_variance", "alignment", "window"),
)
_MODEL_ARRAYS = (
    *("mean", "scale", "components", "explained_variance", "feature_mean", "feature_variance"),
    *("sample_scores", "score_covariance", "spe_moments"),
)
_KERNEL_VALUES = ("type", "gamma", "degree", "coef0")
_KERNEL_ARRAYS = ("shift", "scale", "landmarks")


@dataclass(frozen=True)
class StoredSummary:
    """One partition's summary, in factor form, with what is needed to merge it safely."""

    summary: Summary
    features: list[str]
    list_column: str | None
    float32: bool
    weight: str | None


def encode_model(model: Projection) -> bytes:
    header = {name: getattr(model, name) for name in _MODEL_VALUES}
    header["as_of"] = model.as_of and model.as_of.isoformat()
    arrays = {name: getattr(model, name) for name in _MODEL_ARRAYS if getattr(model, name) is not None}
    if model.kernel:
        header["kernel"] = {name: getattr(model.kernel, name) for name in _KERNEL_VALUES}
        header["holds_sampled_rows"] = len(model.kernel.landmarks)
        arrays |= {f"kernel_{name}": getattr(model.kernel, name) for name in _KERNEL_ARRAYS}
    return _encode(header, arrays)


def decode_model(content: bytes, where: str) -> Projection:
    with _decoded(content, where) as (header, arrays):
        kernel = None
        if "kernel" in header:
            kernel = KernelMap(**header["kernel"], **{name: arrays[f"kernel_{name}"] for name in _KERNEL_ARRAYS})
        fields = {name: header[name] for name in _MODEL_VALUES}
        fields |= {name: arrays[name] for name in _MODEL_ARRAYS if name in arrays}
        return Projection(**fields, kernel=kernel, as_of=datetime.fromisoformat(header["as_of"]))


def encode_summary(stored: StoredSummary) -> bytes:
    summary = stored.summary
    header = {name: getattr(stored, name) for name in ("features", "list_column", "float32", "weight")}
    header |= {"n_rows": summary.rows, "total_weight": summary.weight}
    return _encode(header, {"origin": summary.origin, "offset": summary.offset, "factor": summary.matrix})


def decode_summary(content: bytes, where: str) -> StoredSummary:
    with _decoded(content, where) as (header, arrays):
        counts = header["n_rows"], header["total_weight"]
        summary = Summary(*counts, arrays["origin"], arrays["offset"], arrays["factor"], "factor")
        return StoredSummary(summary, header["features"], header["list_column"], header["float32"], header["weight"])


def _encode(header: dict[str, Any], arrays: dict[str, Any]) -> bytes:
    text = json.dumps({"format_version": FORMAT_VERSION, **header}, allow_nan=False)
    content = io.BytesIO()
    np.savez(content, header=np.array(text.encode()), **arrays)
    return content.getvalue()


@contextmanager
def _decoded(content: bytes, where: str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    try:
        # Checked first, as a damaged array header would end the read before its checksum is reached.
        if damaged := zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise ValueError(f"bad checksum for {damaged}")
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            header = json.loads(archive["header"].item())
            if header["format_version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{where} has format version {header['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade airflow-provider-pca."
                )
            yield header, dict(archive)
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError, EOFError, RuntimeError, OSError) as error:
        raise ModelError(f"{where} is damaged ({error}). Restore it from a backup, or retire or rerun it.") from None
