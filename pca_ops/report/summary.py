"""What a report shows, as bounded plain data. It comes back from XCom, which anyone's task may have written."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_TEXT = 120
MAX_STEPS = 64
MAX_COMPONENTS = 48
MAX_LOADINGS = 8
MAX_POINTS = 500
MAX_SCORE = 1e150

Text = Annotated[str, Field(max_length=MAX_TEXT)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Share = Annotated[float, Field(ge=0, le=1)]
Cosine = Annotated[float, Field(ge=-1, le=1)]
Scores = Annotated[list[Annotated[float, Field(ge=-MAX_SCORE, le=MAX_SCORE)]], Field(max_length=MAX_POINTS)]


class Part(BaseModel):
    # Unknown fields are ignored, so that workers may be upgraded before the API server.
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Step(Part):
    """One component in the scree plot."""

    number: Annotated[Count, Field(ge=1)]
    share: Share
    cumulative: Share


class Loading(Part):
    feature: Text
    value: Cosine


class Component(Part):
    share: Share
    loadings: list[Loading] = Field(min_length=1, max_length=MAX_LOADINGS)


class Alignment(Part):
    method: Text
    previous_version: Count
    similarity: list[Cosine] = Field(max_length=MAX_STEPS)
    threshold: Share
    n_compared: Count
    n_changed: Count
    subspace_angle: float | None
    features_added: Count
    features_removed: Count


class Drift(Part):
    drifted: bool
    fraction: Share
    max_fraction: Share
    t2_fraction: Share
    spe_fraction: Share
    top_features: list[Text] = Field(max_length=MAX_LOADINGS)


class RunFigures(Part):
    fitted: bool
    rows_read: Count
    rows_written: Count
    rows_dropped: Count
    seconds: float = Field(ge=0, lt=1e9)


class Summary(Part):
    """`run` is absent from the report of a stored model."""

    format: Literal[1] = 1
    model: Text
    version: Count
    n_features: Count
    n_components: Count
    facts: list[tuple[Text, Text]] = Field(max_length=16)
    scree: list[Step] = Field(min_length=1, max_length=MAX_STEPS)
    components: list[Component] = Field(max_length=MAX_COMPONENTS)  # none for a kernel model
    scores: list[Scores] = Field(max_length=2)  # one list a component
    training_rows: Count
    run: RunFigures | None = None
    alignment: Alignment | None = None
    drift: Drift | None = None
