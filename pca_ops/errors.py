"""Every error that the package raises, and the wording that they share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pca_ops.pipeline.outcome import Outcome


class PCAError(Exception):
    """The root of all errors. `retryable` says whether running the same job again could succeed."""

    retryable = False


class OptionError(PCAError):
    """The job's options are wrong, or ask for something that cannot be done."""


class DataError(PCAError):
    """The source's columns or values cannot be used."""


class ModelError(PCAError):
    """The stored model is absent, damaged, or disagrees with the job."""


class TargetError(PCAError):
    """Writing to the target would lose or mix data."""


class StorageError(PCAError):
    """A disk, server or network failed, or the source changed during the run."""

    retryable = True


class CancelledError(PCAError):
    """The run was told to stop."""

    retryable = True


class InternalError(PCAError):
    """A fault in this package. Its message holds the traceback, less secrets."""


class DriftError(PCAError):
    """The rows had drifted under `on_drift="fail"`. `result` holds the run's figures."""

    def __init__(self, message: str, outcome: Outcome | None = None) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.result = outcome.result if outcome else None


def listed(names: Sequence[object], most: int = 8) -> str:
    """Quote the first few names and count the rest."""
    shown = ", ".join(repr(name) for name in names[:most]) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Name the nearest known name in a sentence that starts with a space, or return nothing."""
    from difflib import get_close_matches

    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""


def missing_extra(need: str, extra: str) -> OptionError:
    return OptionError(
        f'{need} needs the {extra!r} extra. In the project\'s folder, run: pip install ".[{extra}]" '
        f"(or depend on airflow-provider-pca[{extra}])."
    )
