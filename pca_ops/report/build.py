"""Cut a model and a run down to a summary whose size depends on neither's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pca_ops.fitting.align import SAME_MEANING
from pca_ops.linalg.rows import Array
from pca_ops.model.projection import Projection
from pca_ops.model.version import Version
from pca_ops.report.summary import (
    MAX_COMPONENTS,
    MAX_LOADINGS,
    MAX_POINTS,
    MAX_SCORE,
    MAX_STEPS,
    MAX_TEXT,
    Alignment,
    Component,
    Drift,
    Loading,
    RunFigures,
    Step,
    Summary,
)
from pca_ops.result import Result
from pca_ops.spec.job import Job
from pca_ops.spec.locations import Location

_NAME_LENGTH = 60


def of_model(version: Version, location: Location) -> Summary:
    model = version.projection
    shares = model.explained_variance_ratio.clip(0, 1)
    return Summary(
        model=_clipped(str(location)),
        version=version.number,
        n_features=len(model.features),
        n_components=model.n_components,
        training_rows=model.training.n_rows,
        facts=_model_facts(version),
        scree=_scree(shares),
        components=[] if model.kernel else _components(model, shares),
        scores=_scores(version.sample_scores),
        alignment=_alignment(version.alignment),
    )


def of_run(job: Job, result: Result, version: Version, sample_scores: Array) -> Summary:
    stored = of_model(version, job.model)
    partition = ", ".join(f"{name} = {value}" for name, value in (result.partition or {}).items())
    places = {"Source": job.source, "Target": job.transforms and job.target, "Partition": partition}
    return stored.model_copy(
        update={
            "facts": [*((name, _clipped(str(value))) for name, value in places.items() if value), *stored.facts],
            "scores": _scores(sample_scores),
            "run": RunFigures.model_validate(result.to_dict()),
            "alignment": _alignment(result.alignment),
            "drift": _drift(result.drift),
        }
    )


def _model_facts(version: Version) -> list[tuple[str, str]]:
    model, options = version.projection, version.options
    steps = {"centred": options["center"], "standardised": options["scale"], "whitened": options["whiten"]}
    facts = {
        "In force from": f"{version.as_of:%Y-%m-%d %H:%M} UTC",
        "Fit": ", ".join(
            [
                f"{model.training.n_rows:,} rows",
                *(name for name, used in steps.items() if used),
                f"solver {model.training.solver}",
            ]
        ),
        "Kernel": model.kernel and f"{options['kernel']['type']}, {len(model.kernel.landmarks):,} landmarks",
        "Window": version.window and f"{len(version.window['partitions']):,} of {version.window['size']:,} partitions",
    }
    return [(name, _clipped(str(value))) for name, value in facts.items() if value]


def _scree(shares: Array) -> list[Step]:
    """Every component, or where there are many, a choice that is even on a log axis and holds the last."""
    count, cumulative = len(shares), np.cumsum(shares).clip(0, 1)
    numbers = np.arange(1, count + 1) if count <= MAX_STEPS else np.unique(np.geomspace(1, count, MAX_STEPS).round())
    return [
        Step(number=number, share=_short(shares[number - 1]), cumulative=_short(cumulative[number - 1]))
        for number in map(int, numbers)
    ]


def _components(model: Projection, shares: Array) -> list[Component]:
    def strongest(axis: Array) -> list[Loading]:
        return [
            Loading(feature=_clipped(model.features[index], _NAME_LENGTH), value=round(float(axis[index]), 4))
            for index in np.argsort(-np.abs(axis), kind="stable")[:MAX_LOADINGS]
        ]

    return [
        Component(share=_short(share), loadings=strongest(axis.clip(-1, 1)))
        for axis, share in zip(model.components[:MAX_COMPONENTS], shares, strict=False)
    ]


def _scores(sample: Array) -> list[list[float]]:
    sample = sample[:MAX_POINTS, :2].astype(float)
    sample = sample[(np.abs(sample) < MAX_SCORE / 2).all(axis=1)]
    if not sample.size:
        return []
    # Rounded by the spread, not the size: with center_output=False all scores may share their first digits.
    digits = [3 - math.floor(math.log10(np.ptp(column) or 1)) for column in sample.T]
    return [
        [round(value, places) for value in column] for column, places in zip(sample.T.tolist(), digits, strict=True)
    ]


def _alignment(found: dict[str, Any] | None) -> Alignment | None:
    if not found:
        return None
    return Alignment.model_validate(
        {
            **found,
            "similarity": [round(value, 4) for value in found["similarity"][:MAX_STEPS]],
            "threshold": SAME_MEANING,
            "n_compared": len(found["similarity"]),
            "n_changed": len(found["changed"]),
        }
    )


def _drift(found: dict[str, Any] | None) -> Drift | None:
    if not found:
        return None
    names = [_clipped(name, _NAME_LENGTH) for name in found["top_features"][:MAX_LOADINGS]]
    return Drift.model_validate({**found, "top_features": names})


def _short(value: float) -> float:
    return float(f"{value:.6g}")


def _clipped(text: str, most: int = MAX_TEXT) -> str:
    """Without its middle, as long names tend to differ at either end. PostgreSQL's JSON refuses a NUL."""
    if len(text) > most:
        text = f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"
    return "".join(character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in text)
