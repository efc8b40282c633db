"""What a report shows, as bounded plain data. It comes back from XCom, which anyone's task may have written."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

MAX_TEXT = 500
MAX_STEPS = 64
MAX_LEFT_OUT = 8
MAX_COMPONENTS = 48
MAX_CHANGED = 1000
MAX_NAMES = 8
MAX_POINTS = 500
MAX_SCORE = 1e150
SPREAD_BARS = 40

Text = Annotated[str, Field(max_length=MAX_TEXT)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Number = Annotated[int, Field(ge=1, lt=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]
Cosine = Annotated[float, Field(ge=-1, le=1)]
Scores = Annotated[list[Annotated[float, Field(ge=-MAX_SCORE, le=MAX_SCORE)]], Field(max_length=MAX_POINTS)]
Standing = Literal["in force", "not in force", "retired"]


class Part(BaseModel):
    """A piece of a report. Unknown fields are ignored, so that a later release can add some within one format."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class ScreeBar(Part):
    """One component's share of the variance, and the share of all components up to it."""

    number: Number
    share: Share
    cumulative: Share


class Loading(Part):
    """One feature's weight in a component."""

    feature: Text
    value: Cosine


class Component(Part):
    """A component's share of the variance, and its strongest loadings."""

    share: Share
    loadings: list[Loading] = Field(min_length=1, max_length=MAX_NAMES)


class Comparison(Part):
    """How a refit's components relate to those of the version before it."""

    method: Text
    previous_version: Count
    previous_n_components: Count | None = None  # not in format 1
    similarity: list[Cosine] = Field(max_length=MAX_STEPS)  # the lowest cosine among each bar's components
    components_per_bar: Number = 1
    threshold: Share
    n_compared: Count
    n_changed: Count
    changed: list[Number] = Field(max_length=MAX_CHANGED)
    subspace_angle: float | None
    features_shared: Count
    features_added: Count
    features_removed: Count


class Cause(Part):
    """A feature, and the number of outliers in which it is the largest part."""

    feature: Text
    rows: Count | None = None  # not in format 1


class DriftFigures(Part):
    """How a run's rows compare with the training rows, and what the gate made of that."""

    drifted: bool
    refused: bool
    fraction: Share
    max_fraction: Share
    t2_fraction: Share
    spe_fraction: Share
    causes: list[Cause] = Field(max_length=MAX_NAMES)
    # Format 1 has none of the following.
    outliers: Count | None = None
    explained: Share | None = None
    judged_by: Count | None = None
    gaps: list[tuple[Text, Share]] = Field(default=[], max_length=MAX_NAMES)
    n_gap_columns: Count = 0


class GroupFigures(Part):
    """How well each group's model does, and which groups have none."""

    with_model: Count
    without_model: list[tuple[Text, Count]] = Field(max_length=MAX_NAMES)  # by reason
    median: Share | None = None  # of the shares that the groups' models explain
    spread: list[Share] = Field(default=[], max_length=SPREAD_BARS)  # of the groups, in even steps of that share
    worst: list[tuple[Text, Share]] = Field(default=[], max_length=MAX_NAMES)
    drift_judged: Count = 0
    drifted: Count = 0
    most_drifted: list[tuple[Text, Share]] = Field(default=[], max_length=MAX_NAMES)


class RunFigures(Part):
    """What a run read and wrote."""

    fitted: bool
    rows_read: Count
    rows_written: Count
    rows_dropped: Count
    seconds: float = Field(ge=0, lt=1e9)
    values_filled: Count = 0
    most_filled: list[tuple[Text, Count]] = Field(default=[], max_length=MAX_NAMES)


class Report(Part):
    """All that the page shows of one run, or of one stored version, which has a `standing` and no `run`."""

    format: Literal[2] = 2
    model: Text
    version: Count
    standing: Standing | None = None
    n_features: Count
    n_components: Count
    facts: list[tuple[Text, Text]] = Field(max_length=16)
    scree: list[ScreeBar] = Field(min_length=1, max_length=MAX_STEPS)
    left_out: list[ScreeBar] = Field(default=[], max_length=MAX_LEFT_OUT)
    components: list[Component] = Field(max_length=MAX_COMPONENTS)  # none for a kernel model
    scores: list[Scores] = Field(max_length=2)  # one list a component
    training_rows: Count
    run: RunFigures | None = None
    alignment: Comparison | None = None
    drift: DriftFigures | None = None
    groups: GroupFigures | None = None

    @classmethod
    def read(cls, value: Any) -> Self:
        """Check a report in any format that a release has written. Anything else raises ValueError."""
        if isinstance(value, dict) and value.get("format") == 1:
            try:
                value = _from_format_1(value)
            except (KeyError, TypeError) as error:
                raise ValueError("This is not a report in format 1.") from error
        return cls.model_validate(value)

    @property
    def variance_kept(self) -> float:
        """The share of the training rows' variance that the components hold."""
        return self.scree[-1].cumulative


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Work out what format 1 implies but does not say."""
    new = {**old, "format": 2}
    if alignment := old["alignment"]:
        cosines = enumerate(alignment["similarity"], start=1)
        new["alignment"] = {
            **alignment,
            "changed": [number for number, cosine in cosines if cosine < alignment["threshold"]],
            "features_shared": old["n_features"] - alignment["features_added"],
        }
    if drift := old["drift"]:
        new["drift"] = {
            **drift,
            "refused": drift["drifted"] and old["run"]["rows_written"] == 0,
            "causes": [{"feature": name} for name in drift["top_features"]],
        }
    return new
