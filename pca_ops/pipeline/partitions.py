"""`partition=["ds"]`: one run's rows, written as many partitions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from pca_ops.connectors.source import Source
from pca_ops.connectors.target import Part, Replacement, TakesManyPartitions, Target, Writer
from pca_ops.data.partitions import PartitionSpool
from pca_ops.engines.base import SourceRows
from pca_ops.errors import DataError, OptionError, listed
from pca_ops.spec.job import Job
from pca_ops.spec.partition import Partition


def partitions_of(rows: SourceRows) -> list[Partition]:
    """Those that the source holds, oldest first. They are known after any pass."""
    assert rows.tally.partitions, "a pass has been made"
    return rows.tally.partitions.in_order()


def taking_many(target: Target, job: Job) -> TakesManyPartitions:
    """The target, unless it takes only one partition in a run."""
    if not isinstance(target, TakesManyPartitions):
        raise OptionError(f"The target {job.target} takes one partition in a run. Give 'partition' its values.")
    return target


@dataclass(frozen=True)
class SplitTarget:
    """Stands for a target in a run with many partitions, and gives it each under its own values."""

    target: Target
    job: Job
    rows: SourceRows

    def is_read_by(self, source: Source) -> bool:
        return self.target.is_read_by(source)

    def check(self, replacement: Replacement) -> None:
        self.target.check(_of_one(replacement, partitions_of(self.rows)[0]))

    @contextmanager
    def writer(self, replacement: Replacement) -> Iterator[Writer]:
        with closing(PartitionSpool(self.job.split_by, self.job.memory)) as spool:
            yield _Writer(taking_many(self.target, self.job), replacement, self.rows, spool)

    def clear(self, replacement: Replacement) -> None:
        """A source with no rows holds no partition."""


@dataclass(frozen=True)
class _Writer:
    target: TakesManyPartitions
    replacement: Replacement
    rows: SourceRows
    spool: PartitionSpool

    def write(self, batch: pa.RecordBatch) -> None:
        self.spool.add(batch)

    def publish(self) -> None:
        self.spool.flush()
        partitions = partitions_of(self.rows)
        if emptied := [partition.name for partition in partitions if not self.spool.rows[partition.label]]:
            raise DataError(
                f"Every row of {listed(emptied)} was dropped, which would leave no partition there. Mend those rows, "
                "or leave them out with the source's 'filters'."
            )
        self.target.replace_partitions(_Parts(self.replacement, partitions, self.spool))


@dataclass(frozen=True)
class _Parts(Sequence[Part]):
    """Makes each part when it is asked for, since its layout holds a schema."""

    replacement: Replacement
    partitions: list[Partition]
    spool: PartitionSpool

    def __len__(self) -> int:
        return len(self.partitions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, partitions=self.partitions[index])
        partition = self.partitions[index]
        return Part(_of_one(self.replacement, partition), partial(self.spool.batches, partition))


def _of_one(replacement: Replacement, partition: Partition) -> Replacement:
    assert replacement.layout, "rows are written with their layout"
    return replace(replacement, partition=partition, layout=replace(replacement.layout, partition=partition))
