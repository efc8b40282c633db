"""A stored model: a projection with a number, a date and an identity."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np

from pca_ops.linalg.rows import Array
from pca_ops.model.projection import Projection

_NORMALIZED = "-unit"
FORMAT_1_PREFIX = "f1-"  # starts the identity of a version that was stored without one


@dataclass(frozen=True)
class ModelStamp:
    """What a target keeps of the version that wrote a partition. Before a version is stored, some of it is unknown."""

    family: str | None  # the identity of the store's first version; None if it has none yet
    features: str  # the digest of the feature schema, marked if the scores were normalised
    number: int | None = None
    identity: str | None = None

    @property
    def began_in_format_1(self) -> bool:
        return self.family is not None and self.family.startswith(FORMAT_1_PREFIX)

    @property
    def is_normalized(self) -> bool:
        return self.features.endswith(_NORMALIZED)

    def normalized(self) -> ModelStamp:
        """For scores of length 1, which nothing in the rows tells from others."""
        return replace(self, features=self.features + _NORMALIZED)

    def is_related_to(self, other: ModelStamp) -> bool:
        """Whether both come from one series of refits, in which a number stands for one version."""
        return self.family == other.family and (self.number != other.number or self.identity == other.identity)


@dataclass(frozen=True, eq=False)
class Fit:
    """A projection, with how it came about."""

    projection: Projection
    window: dict[str, Any] | None = None  # the partitions that it was fitted on
    alignment: dict[str, Any] | None = None  # how it relates to the version before it
    sample_scores: Array = field(default_factory=lambda: np.empty((0, 2)))  # for the report's scatter

    @property
    def options(self) -> dict[str, Any]:
        """The options of the fit, with the size of its window, as plain JSON."""
        return {**self.projection.options.stored(), "window": self.window["size"] if self.window else None}


@dataclass(frozen=True, eq=False, kw_only=True)
class Version(Fit):
    """A fit in a store. It never changes."""

    number: int
    as_of: datetime
    identity: str  # unique among all stores, where a number is unique only in its own
    family: str

    @property
    def stamp(self) -> ModelStamp:
        return ModelStamp(self.family, self.projection.schema.digest, self.number, self.identity)
