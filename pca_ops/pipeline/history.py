"""Where a run stands among a store's versions."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

from pca_ops.model.version import Version
from pca_ops.spec.job import Job
from pca_ops.spec.partition import Partition
from pca_ops.store.versions import ModelStore, in_force


def version_before(job: Job, store: ModelStore) -> tuple[Job, Version | None]:
    """The version that is pinned or in force for a run, and the job with the date that its own version would take."""
    if job.mode == "transform":
        return job, store.require(job.model_version, job.as_of)
    if job.mode == "summarize" and not job.monitor:
        return job, None
    current = store.nearest(job.as_of) if job.refits else store.find(job.model_version, job.as_of)
    if not (current and job.refits and job.window and job.partition.time):
        return job, current
    # With no date, or one date for many partitions, the version in force may be fitted on later ones than the run's.
    earlier = _last_up_to(job.partition, store, current)
    if job.as_of or not _is_later(current, job.partition):
        return job, earlier or current
    if earlier:  # Dated now, a rerun of an old partition would put its window in force over the newest.
        return job.dated(earlier.as_of), earlier
    first = in_force(store.entries(), datetime.min.replace(tzinfo=UTC))
    assert first, "a version is in force"
    return job.dated(first.as_of - timedelta(microseconds=1)), store.load(first.number)


def before_reruns(version: Version, store: ModelStore) -> Version | None:
    """The version's predecessor, passing over those that it only replaced: of its date, and on its partitions."""
    predecessor = store.predecessor(version)
    while predecessor and (predecessor.as_of, predecessor.window) == (version.as_of, version.window):
        older = store.predecessor(predecessor)
        if not older:
            break
        predecessor = older
    return predecessor


def _last_up_to(partition: Partition, store: ModelStore, current: Version) -> Version | None:
    """Of the last date that has any, the version whose window comes nearest to the partition without passing it."""
    found: list[Version] = []
    for entry in reversed(store.entries()):
        if found and entry.as_of < found[0].as_of:
            break
        if not entry.retired and entry.as_of <= current.as_of:
            version = current if entry.number == current.number else store.load(entry.number)
            if not _is_later(version, partition):
                found.append(version)
    return max(found, key=lambda version: _position(_last_partition(version) or partition), default=None)


def _is_later(version: Version, partition: Partition) -> bool:
    last = _last_partition(version)
    return last is not None and _position(last) > _position(partition)


def _last_partition(version: Version) -> Partition | None:
    """The last one of its window, if that has a time."""
    last = Partition.from_label(version.window["partitions"][-1]) if version.window else None
    return last if last and last.time else None


def _position(partition: Partition) -> tuple[datetime, list[tuple[int, str]]]:
    assert partition.time
    return partition.time, partition.order
