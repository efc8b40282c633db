"""What a run returns."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from itertools import accumulate
from typing import Any

PublicLocation = str | dict[str, Any]
_OMITTED_WHEN_ABSENT = {
    "partition",
    "partitions",
    "alignment",
    "drift",
    "window",
    "groups",
    "source_version",
    "target_version",
}


@dataclass
class Result:
    """A run's figures and output locations: small, finite, and free of rows and secrets."""

    model: PublicLocation
    model_version: int | None = None
    fitted: bool = False
    skipped: bool = False
    refused: bool = False
    solver: str | None = None
    rows_read: int = 0
    rows_written: int = 0
    rows_dropped: int = 0
    n_features: int = 0
    n_components: int = 0
    explained_variance: list[float] = field(default_factory=list)
    explained_variance_ratio: list[float] = field(default_factory=list)
    singular_values: list[float] = field(default_factory=list)
    total_variance: float | None = None
    reconstruction_error: float | None = None
    target: PublicLocation | None = None
    variance: PublicLocation | None = None
    loadings: PublicLocation | None = None
    seconds: float = 0.0
    partition: dict[str, Any] | None = None
    partitions: dict[str, Any] | None = None
    alignment: dict[str, Any] | None = None
    drift: dict[str, Any] | None = None
    window: dict[str, Any] | None = None
    groups: dict[str, Any] | None = None
    source_version: int | None = None  # the Delta version or the Iceberg snapshot that was read
    target_version: int | None = None  # the one that the run committed
    values_filled: dict[str, int] = field(default_factory=dict)
    unseen_levels: dict[str, int] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON values."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return {name: value for name, value in values.items() if value is not None or name not in _OMITTED_WHEN_ABSENT}

    def describe(self) -> str:
        """A few lines for a log or a terminal."""
        rate = self.rows_read / max(self.seconds, 1e-3)
        lines = [
            f"Read {self.rows_read:,} rows, dropped {self.rows_dropped:,} and wrote {self.rows_written:,} "
            f"in {self.seconds:.2f} s ({rate:,.0f} rows/s)."
        ]
        if self.partitions:
            lines.append("The rows are in {count:,} partitions, from {first} to {last}.".format(**self.partitions))
        if self.model_version is not None:
            lines += [
                f"{'Fitted' if self.fitted else 'Used'} model version {self.model_version}: "
                f"{self.n_features:,} features to {self.n_components:,} components.",
                variance_table(self.explained_variance, self.explained_variance_ratio),
            ]
        if self.groups:
            lines.append(describe_groups(self.groups))
        return "\n".join(lines)


def describe_groups(groups: dict[str, Any]) -> str:
    """A line on a result's `groups`, to follow the pooled model's variances."""
    line = f"That is the pooled model. {groups['with_model']:,} groups have their own"
    if not groups["explained"]:
        return f"{line}."
    return line + ", which explain from {min:.1%} to {max:.1%}, and {median:.1%} at the median.".format(
        **groups["explained"]
    )


def variance_table(variances: list[float], ratios: list[float], most: int = 12) -> str:
    """The first components and the last, as aligned text."""
    rows = [
        f"{f'pc_{number}':>9}  {variance:>12.6g}  {ratio:>7.2%}  {cumulative:>10.2%}"
        for number, (variance, ratio, cumulative) in enumerate(
            zip(variances, ratios, accumulate(ratios), strict=True), start=1
        )
    ]
    if len(rows) > most:
        rows[most - 2 : -1] = [f"{'...':>9}"]
    return "\n".join([f"{'component':>9}  {'variance':>12}  {'share':>7}  {'cumulative':>10}", *rows])
