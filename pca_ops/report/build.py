"""Cut a model and a run down to a report whose size depends on neither's."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pca_ops.fitting.align import SAME_MEANING
from pca_ops.linalg.rows import Array
from pca_ops.model.projection import Projection
from pca_ops.model.version import Version
from pca_ops.report.content import (
    MAX_CHANGED,
    MAX_COMPONENTS,
    MAX_LEFT_OUT,
    MAX_NAMES,
    MAX_POINTS,
    MAX_SCORE,
    MAX_STEPS,
    Cause,
    Comparison,
    Component,
    DriftFigures,
    Loading,
    Report,
    RunFigures,
    ScreeBar,
    Standing,
)
from pca_ops.report.groups import group_figures
from pca_ops.report.wording import storable
from pca_ops.result import Result
from pca_ops.spec.job import Job
from pca_ops.spec.locations import Location

_LOADINGS_BYTES = 28_000  # This leaves room for the rest of a report in 64 kB.


def of_model(version: Version, location: Location, standing: Standing | None = None) -> Report:
    """Describe a stored version."""
    model = version.projection
    shares = model.explained_variance_ratio
    return Report(
        model=storable(str(location)),
        version=version.number,
        standing=standing,
        n_features=len(model.features),
        n_components=model.n_components,
        training_rows=model.training.n_rows,
        facts=_model_facts(version),
        scree=_scree_bars(shares, _scree_numbers(len(shares))),
        left_out=_left_out(model),
        components=[] if model.kernel else _components(model, shares),
        scores=_scores(version.sample_scores),
        alignment=_comparison(version.alignment),
        groups=group_figures(model),
    )


def of_run(job: Job, result: Result, version: Version, sample_scores: Array) -> Report:
    """Describe a run, and the version that it used."""
    stored = of_model(version, job.model)
    return stored.model_copy(
        update={
            "facts": [*_run_facts(job, result), *stored.facts],
            "scores": _scores(sample_scores),
            "run": _run_figures(result),
            "alignment": _comparison(result.alignment),
            "drift": _drift(result.drift, result.refused),
            "groups": group_figures(version.projection, result),
        }
    )


def _run_facts(job: Job, result: Result) -> list[tuple[str, str]]:
    facts = {}
    if job.source:
        facts["Source"] = str(job.source)
    if job.transforms and job.target:
        facts["Target"] = str(job.target)
    if result.partitions:
        facts["Partitions"] = "{count:,}, from {first} to {last}".format(**result.partitions)
    if result.partition:
        facts["Partition"] = ", ".join(f"{name} = {value}" for name, value in result.partition.items())
    return [(name, storable(text)) for name, text in facts.items()]


def _model_facts(version: Version) -> list[tuple[str, str]]:
    model = version.projection
    options, training = model.options, model.training
    steps = {"centred": options.center, "standardised": options.scale, "whitened": options.whiten}
    used = [name for name, is_used in steps.items() if is_used]
    facts = {
        "Version's date": f"{version.as_of:%Y-%m-%d %H:%M} UTC",
        "Fit": ", ".join([f"{training.n_rows:,} rows", *used, f"solver {training.solver}"]),
    }
    if model.kernel and options.kernel:
        facts["Kernel"] = f"{options.kernel.type}, {len(model.kernel.landmarks):,} landmarks"
    if version.window:
        facts["Window"] = f"{len(version.window['partitions']):,} of {version.window['size']:,} partitions"
    return list(facts.items())


def _scree_numbers(count: int) -> list[int]:
    """Every component. Of many, the last few, which the page compares with those left out, and a log-even choice."""
    if count <= MAX_STEPS:
        return list(range(1, count + 1))
    spread = np.geomspace(1, count, MAX_STEPS - MAX_LEFT_OUT).round().astype(int).tolist()
    return sorted({*spread, *range(count - MAX_LEFT_OUT + 1, count + 1)})


def _scree_bars(shares: Array, numbers: Iterable[int]) -> list[ScreeBar]:
    cumulative = np.cumsum(shares)
    return [
        ScreeBar(number=number, share=_share(shares[number - 1]), cumulative=_share(cumulative[number - 1]))
        for number in numbers
    ]


def _left_out(model: Projection) -> list[ScreeBar]:
    variances = np.append(model.explained_variance, model.training.next_variances[:MAX_LEFT_OUT])
    return _scree_bars(variances / model.training.total_variance, range(model.n_components + 1, len(variances) + 1))


def _components(model: Projection, shares: Array) -> list[Component]:
    """The first components. Where names are long there are fewer components, so that the names can stay whole."""
    components: list[Component] = []
    size = 0
    for axis, share in zip(model.components[:MAX_COMPONENTS], shares, strict=False):
        loadings = [
            Loading(feature=storable(model.features[index]), value=round(float(axis[index].clip(-1, 1)), 4))
            for index in np.argsort(-np.abs(axis), kind="stable")[:MAX_NAMES]
        ]
        component = Component(share=_share(share), loadings=loadings)
        size += len(json.dumps(component.model_dump()))
        if components and size > _LOADINGS_BYTES:
            break
        components.append(component)
    return components


def _scores(sample: Array) -> list[list[float]]:
    sample = sample[:MAX_POINTS, :2].astype(float)
    sample = sample[(np.abs(sample) < MAX_SCORE / 2).all(axis=1)]
    if not sample.size:
        return []
    return [_rounded(column) for column in sample.T]


def _rounded(scores: Array) -> list[float]:
    """Round by the spread, not the size: with center_output=False all scores may share their first digits."""
    places = 3 - math.floor(math.log10(np.ptp(scores) or 1))
    return [round(score, places) for score in scores.tolist()]


def _run_figures(result: Result) -> RunFigures:
    return RunFigures(
        fitted=result.fitted,
        rows_read=result.rows_read,
        rows_written=result.rows_written,
        rows_dropped=result.rows_dropped,
        seconds=result.seconds,
        values_filled=sum(result.values_filled.values()),
        most_filled=_largest(result.values_filled),
    )


def _comparison(alignment: dict[str, Any] | None) -> Comparison | None:
    if not alignment:
        return None
    cosines, changed = alignment["similarity"], alignment["changed"]
    per_bar = max(1, math.ceil(len(cosines) / MAX_STEPS))
    lowest = [min(cosines[start : start + per_bar]) for start in range(0, len(cosines), per_bar)]
    return Comparison.model_validate(
        {
            **alignment,
            # Rounded down, so that a cosine just under the threshold stays under it.
            "similarity": [math.floor(cosine * 10_000) / 10_000 for cosine in lowest],
            "components_per_bar": per_bar,
            "threshold": SAME_MEANING,
            "n_compared": len(cosines),
            "n_changed": len(changed),
            "changed": [int(name.removeprefix("pc_")) for name in changed[:MAX_CHANGED]],
        }
    )


def _drift(drift: dict[str, Any] | None, refused: bool) -> DriftFigures | None:
    if not drift:
        return None
    return DriftFigures.model_validate(
        {
            **drift,
            "refused": refused,
            "explained": _share(drift["explained"]),
            "causes": [Cause(feature=name, rows=rows) for name, rows in _largest(drift["outliers_by_feature"])],
            "gaps": _largest(drift["gaps"]),
            "n_gap_columns": len(drift["gaps"]),
        }
    )


def _largest[Amount: (int, float)](amounts: Mapping[str, Amount]) -> list[tuple[str, Amount]]:
    names = sorted(amounts, key=amounts.__getitem__, reverse=True)[:MAX_NAMES]
    return [(storable(name), amounts[name]) for name in names]


def _share(value: float) -> float:
    """Keep six digits, within the range that rounding errors may leave."""
    return min(max(float(f"{value:.6g}"), 0.0), 1.0)
