"""Upgraders from format 1. They work in memory: a stored file is never changed."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from pca_ops.model.version import FORMAT_1_PREFIX
from pca_ops.store.archive import Archive


def upgrade_version(old: Archive, content: bytes, family: Callable[[], str]) -> Archive:
    """It had no identity, so the digest of its file stands for one."""
    header, arrays = old.header, dict(old.arrays)
    options = dict(header["options"])
    options.pop("window", None)
    training = {name: header[name] for name in ("solver", "n_rows", "total_weight", "total_variance")}
    training["float32"] = options.pop("float32", False)

    steps = [{"step": "fill"}, {"step": "scale"}, {"step": "project", "whiten": options.get("whiten", False)}]
    if "kernel" in header:
        steps.insert(1, {"step": "kernel", **header["kernel"]})
    arrays["fill_values"] = arrays["feature_mean"]
    arrays["origin"] = np.zeros(len(arrays["mean"]))
    if not options.get("center_output", True):
        arrays["origin"] = -arrays["mean"] / arrays["scale"]

    calibration = None
    if "spe_moments" in arrays:
        mean, variance = arrays["spe_moments"].tolist()
        calibration = {"spe_mean": mean, "spe_variance": variance, "rows": 0}

    added = {
        "identity": identity_of(content),
        "family": identity_of(content) if header["version"] == 1 else family(),
        "schema": _schema(header),
        "options": options,
        "steps": steps,
        "training": training,
        "calibration": calibration,
    }
    return Archive(header | added, arrays)


def upgrade_summary(old: Archive) -> Archive:
    """It kept neither its gaps nor its tails."""
    return Archive(old.header | {"schema": _schema(old.header)}, old.arrays)


def identity_of(content: bytes) -> str:
    """What stands for the identity of the version in this file."""
    return FORMAT_1_PREFIX + hashlib.sha256(content).hexdigest()[:29]


def _schema(header: dict[str, Any]) -> list[dict[str, Any]]:
    if header["list_column"]:
        return [{"kind": "list", "column": header["list_column"], "length": len(header["features"])}]
    return [{"kind": "numbers", "columns": header["features"]}]
