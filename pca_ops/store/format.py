"""The stored form of versions and summaries. docs/format.md describes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, get_args

import numpy as np

from pca_ops.fitting.drift import Gaps
from pca_ops.fitting.groups.stored import PartitionGroups
from pca_ops.fitting.tails import Tails
from pca_ops.linalg.grouped import Summaries
from pca_ops.linalg.summary import Summary
from pca_ops.model.calibration import Calibration, Distribution
from pca_ops.model.encode import Encode
from pca_ops.model.features import FeatureSchema, Part
from pca_ops.model.grouping import Grouping
from pca_ops.model.groups import GroupedProjection, GroupModels
from pca_ops.model.projection import Projection, Training
from pca_ops.model.steps import Step
from pca_ops.model.version import Version
from pca_ops.spec.model_options import ModelOptions
from pca_ops.spec.prepare import Rule
from pca_ops.store import format_1
from pca_ops.store.archive import Archive, NewerContentError, decoding

_PARTS: dict[str, type[Part]] = {part.kind: part for part in get_args(Part)}
_STEPS: dict[str, type[Step]] = {step.kind: step for step in get_args(Step)}
_CATEGORIES, _GROUPS = "categories", "groups"
_UNPREFIXED_STEPS = ("scale", "project")  # Their arrays are mean, scale, components and so on.


@dataclass(frozen=True)
class PartitionSummary:
    """One partition's summary, in factor form, with what is needed to merge it safely."""

    summary: Summary
    schema: FeatureSchema
    float32: bool
    weight: str | None
    gaps: Gaps | None
    tails: Tails | None
    prepare: dict[str, Rule]  # The summary is of the values that these rules gave.
    encode: Encode | None  # with every level apart
    groups: PartitionGroups | None = None


def encode_version(version: Version) -> bytes:
    """A version as the content of its file."""
    model, lists = version.projection, version.projection.schema.lists
    archive = Archive({}, {"sample_scores": version.sample_scores})
    archive.header.update(
        version=version.number,
        as_of=version.as_of.isoformat(),
        identity=version.identity,
        family=version.family,
        features=model.features,
        list_column=lists[0].column if len(model.schema.all_columns) == len(lists) == 1 else None,
        schema=_schema_entries(model.schema),
        options=model.options.stored(),
        steps=[{"step": step.kind, **_put(archive, step, _prefix(step.kind))} for step in model.steps],
        training=_put(archive, model.training),
        calibration=_put_calibration(archive, model.calibration),
        alignment=version.alignment,
        window=version.window,
    )
    if isinstance(model, GroupedProjection):
        groups = _put(archive, model.groups, "group_")
        archive.header["groups"] = {**vars(model.grouping), **groups, "left_out": model.left_out}
    return archive.encode()


def decode_version(content: bytes, where: str, format_1_family: Callable[[], str]) -> Version:
    """A version from a file of any released format. One of format 1 does not hold its family."""
    with decoding(content, where) as archive:
        if archive.header["format_version"] == 1:
            archive = format_1.upgrade_version(archive, content, format_1_family)
        header = archive.header
        for name in header["options"]:
            _known(ModelOptions.model_fields, name, "option")
        model = Projection(
            schema=_schema(header["schema"]),
            options=ModelOptions.restored(header["options"]),
            steps=tuple(
                _get(archive, _known(_STEPS, entry["step"], "step"), entry, _prefix(entry["step"]))
                for entry in header["steps"]
            ),
            training=_get(archive, Training, header["training"]),
            calibration=_get_calibration(archive),
        )
        if groups := header.get("groups"):
            models = _get(archive, GroupModels, groups, "group_")
            model = GroupedProjection.of(model, _get(archive, Grouping, groups), models, groups["left_out"])
        return Version(
            model,
            header["window"],
            header["alignment"],
            archive.arrays["sample_scores"],
            number=header["version"],
            as_of=datetime.fromisoformat(header["as_of"]),
            identity=header["identity"],
            family=header["family"],
        )


def encode_summary(stored: PartitionSummary) -> bytes:
    """A partition's summary as the content of its file."""
    summary, gaps = stored.summary, stored.gaps
    archive = Archive({}, {"origin": summary.origin, "offset": summary.offset, "factor": summary.matrix})
    archive.header.update(
        features=stored.schema.names,
        schema=_schema_entries(stored.schema),
        float32=stored.float32,
        weight=stored.weight,
        n_rows=summary.rows,
        total_weight=summary.weight,
        prepare={name: rule.given() for name, rule in stored.prepare.items()},
    )
    if stored.encode:
        archive.header["encode"] = _put(archive, stored.encode, _prefix(Encode.kind))
    if gaps:
        archive.header["gaps"] = {"rows": gaps.rows, "dropped": gaps.dropped, "by_column": gaps.by_column.tolist()}
    if stored.tails:
        archive.header["tails"] = _put(archive, stored.tails, "tail_")
    if stored.groups:
        _put_partition_groups(archive, stored.groups)
    return archive.encode()


def decode_summary(content: bytes, where: str) -> PartitionSummary:
    """A partition's summary from a file of any released format."""
    with decoding(content, where) as archive:
        if archive.header["format_version"] == 1:
            archive = format_1.upgrade_summary(archive)
        header, arrays = archive.header, archive.arrays
        schema, gaps, tails = _schema(header["schema"]), None, None
        if counts := header.get("gaps"):
            gaps = Gaps(schema, counts["rows"], counts["dropped"], np.array(counts["by_column"], int))
        if "tails" in header:
            tails = _get(archive, Tails, header["tails"], "tail_")
        summary = Summary(
            header["n_rows"], header["total_weight"], arrays["origin"], arrays["offset"], arrays["factor"], "factor"
        )
        prepare = {name: Rule.parse(rule) for name, rule in header.get("prepare", {}).items()}
        encode = _get(archive, Encode, header["encode"], _prefix(Encode.kind)) if "encode" in header else None
        groups, weight = _get_partition_groups(archive), header["weight"]
        return PartitionSummary(summary, schema, header["float32"], weight, gaps, tails, prepare, encode, groups)


def _put_partition_groups(archive: Archive, groups: PartitionGroups) -> None:
    factors = _put(archive, groups.factors, "group_")
    archive.header["groups"] = {**vars(groups.grouping), "labels": groups.labels, **factors}


def _get_partition_groups(archive: Archive) -> PartitionGroups | None:
    if not (values := archive.header.get("groups")):
        return None
    factors = _get(archive, Summaries, values, "group_")
    return PartitionGroups(_get(archive, Grouping, values), values["labels"], factors)


def _prefix(step: str) -> str:
    return "" if step in _UNPREFIXED_STEPS else f"{step}_"


def _put(archive: Archive, record: Any, prefix: str = "") -> dict[str, Any]:
    """Add a dataclass's arrays to the archive, and return its other values, for the header."""
    values = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if isinstance(value, np.ndarray):
            archive.arrays[prefix + field.name] = value
        elif value is not None:
            values[field.name] = value
    return values


def _get[T](archive: Archive, kind: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """The dataclass that `_put` stored. A field that is absent takes its default."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    arrays = {name: archive.arrays[prefix + name] for name in names if prefix + name in archive.arrays}
    return kind(**arrays, **{name: values[name] for name in names if name in values})


def _put_calibration(archive: Archive, calibration: Calibration | None) -> dict[str, Any] | None:
    if not calibration:
        return None
    if calibration.t2 and calibration.spe:
        _put(archive, calibration.t2, "t2_")
        _put(archive, calibration.spe, "spe_")
    return {"spe_mean": calibration.spe_mean, "spe_variance": calibration.spe_variance, "rows": calibration.rows}


def _get_calibration(archive: Archive) -> Calibration | None:
    if not (values := archive.header["calibration"]):
        return None
    seen = {name: _get(archive, Distribution, {}, f"{name}_") for name in ("t2", "spe") if values["rows"]}
    return _get(archive, Calibration, values | seen)


def _schema_entries(schema: FeatureSchema) -> list[dict[str, Any]]:
    entries = [{"kind": part.kind, **vars(part)} for part in schema.parts]
    if schema.categories:
        entries.append({"kind": _CATEGORIES, "columns": schema.categories})
    if schema.groups:
        entries.append({"kind": _GROUPS, "columns": schema.groups})
    return entries


def _schema(entries: list[dict[str, Any]]) -> FeatureSchema:
    parts, categories, groups = [], [], []
    for entry in entries:
        if entry["kind"] == _CATEGORIES:
            categories += entry["columns"]
        elif entry["kind"] == _GROUPS:
            groups += entry["columns"]
        else:
            parts.append(_get(Archive({}), _known(_PARTS, entry["kind"], "kind of feature"), entry))
    return FeatureSchema(tuple(parts), tuple(categories), tuple(groups))


def _known[T](choices: Mapping[str, T], name: str, what: str) -> T:
    """A later release can add steps, kinds of feature and options. To score without them would be wrong."""
    if name not in choices:
        raise NewerContentError(f"the {what} {name!r}")
    return choices[name]
