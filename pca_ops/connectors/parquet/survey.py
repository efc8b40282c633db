"""What a Parquet target holds: its files, and what their footers say of the runs that wrote them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, fields
from itertools import chain
from typing import Any

import pyarrow as pa

from pca_ops.connectors.files.path import StoragePath, stamp, written_at
from pca_ops.connectors.files.tables import table_among
from pca_ops.connectors.parquet.file import opened
from pca_ops.connectors.parquet.listing import hive_values, is_hidden
from pca_ops.connectors.target import HeldColumn, Replacement, TargetState
from pca_ops.data.keys import holds
from pca_ops.data.output import SCORE_COLUMNS, VERSION_COLUMN
from pca_ops.errors import DataError, StorageError, TargetError
from pca_ops.model.version import ModelStamp
from pca_ops.spec.partition import Partition

# In a file's metadata: the partition that it holds, as a Hive path; the version that wrote it, as JSON; and the
# highest version number that the target had by then.
_PARTITION, _MODEL, _HIGHEST = b"pca_ops.partition", b"pca_ops.model", b"pca_ops.highest_version"
_FOOTERS_AT_ONCE = 8
_ATTEMPTS = 8

_Files = dict[str, dict[str, Any]]  # details by relative path


@dataclass(frozen=True)
class OutputFile:
    """One of this stage's files, as its footer describes it."""

    file: StoragePath
    schema: pa.Schema
    rows: int
    hive_path: str
    model: ModelStamp | None  # None in an empty file, and in one from before models were recorded
    highest_version: int


@dataclass(frozen=True)
class Survey:
    """A target at one moment, with one run's partition in view."""

    own: list[OutputFile]  # the files that the run replaces
    others: list[OutputFile]  # a file from each of as many other partitions as the run's check needs, newest first
    state: TargetState | None  # None if it holds nothing

    def metadata(self, replacement: Replacement) -> dict[bytes, str]:
        """What the run's files say of themselves."""
        model = replacement.model
        numbers = [found.highest_version for found in (*self.own, *self.others)]
        entries = {_PARTITION: replacement.partition.hive_path}
        if model and model.number:
            entries[_MODEL] = json.dumps(asdict(model))
            numbers.append(model.number)
        return entries | {_HIGHEST: str(max(numbers, default=0))}


class Surveyor:
    """Lists a target anew on each call, and reads a footer only once."""

    def __init__(self, target: StoragePath, is_file: bool) -> None:
        self._target, self._is_file = target, is_file
        self._known: dict[tuple[object, ...], OutputFile] = {}

    def survey(self, replacement: Replacement) -> Survey:
        """Raises TargetError if the target holds anything but this stage's output."""
        files = self._list()
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._survey(files, replacement)
            except (StorageError, TargetError):  # Unless an overlapping run has replaced a file, the error stands.
                before, files = files, self._list()
                if list(map(stamp, before.values())) == list(map(stamp, files.values())):
                    raise
        return self._survey(files, replacement)

    def files_of(self, partitions: Sequence[Partition]) -> list[list[StoragePath]]:
        """The files of each of these partitions, from one listing. Raises unless this stage wrote them all."""
        folders = self._folders(self._list())
        files = [[self._target / name for name in folders.get(partition.hive_path, [])] for partition in partitions]
        with ThreadPoolExecutor(1 if self._target.is_local else _FOOTERS_AT_ONCE) as pool:
            list(pool.map(lambda file: _describe(file).rows, chain.from_iterable(files)))
        return files

    def _folders(self, files: _Files) -> dict[str, list[str]]:
        folders: dict[str, list[str]] = {}
        for name in files:
            folders.setdefault(name.rpartition("/")[0], []).append(name)
            if not name.endswith(".parquet") or any("=" not in part for part in name.split("/")[:-1]):
                raise _foreign(self._target / name)
        return folders

    def _list(self) -> _Files:
        # On an object store, a folder that has files needs no more requests.
        files = {} if self._is_file or self._target.is_local else self._target.files()
        if not files and (details := self._target.details()):
            if (details["type"] != "directory") != self._is_file:
                kind = "a folder" if self._is_file else "a file"
                raise TargetError(
                    f"The target {self._target} is {kind}. Only a target that ends in .parquet is one file."
                )
            if self._is_file:
                return {self._target.name: details}
            files = self._target.files()
        if table := table_among(self._target, files):
            raise TargetError(f"The target {self._target} holds {table}, so it is left alone. Use another target.")
        return {name: files[name] for name in sorted(files) if not is_hidden(name)}

    def _survey(self, files: _Files, replacement: Replacement) -> Survey:
        if not files:
            return Survey([], [], None)
        if self._is_file:
            own = self._read(list(files), files)
            return Survey(own, [], self._state(own, [], [hive_values(f"{own[0].hive_path}/")], replacement))

        folders = self._folders(files)
        partitions = [hive_values(f"{folder}/") for folder in folders]
        own = self._read(folders.pop(replacement.partition.hive_path, []), files)
        unread = sorted((names[0] for names in folders.values()), key=lambda name: -written_at(files[name]))
        others: list[OutputFile] = []
        while unread and not (others and _tell_enough(own, others, replacement)):
            count = _FOOTERS_AT_ONCE + len(others)
            others += self._read(unread[:count], files)
            del unread[:count]
        return Survey(own, others, self._state(own, others, partitions, replacement))

    def _state(
        self,
        own: list[OutputFile],
        others: list[OutputFile],
        partitions: list[dict[str, str | None]],
        replacement: Replacement,
    ) -> TargetState:
        ours = list(replacement.partition)
        partitioned_by = next((list(values) for values in partitions if list(values) != ours), ours)
        columns = {name: HeldColumn("a folder's name", lambda _: True) for name in partitioned_by}
        columns |= {field.name: _column(field.type) for field in (others or own)[0].schema}
        return TargetState(
            str(self._target),
            columns,
            has_fixed_columns=False,
            partitioned_by=partitioned_by,
            needs_same_partitioning=True,
            has_other_partitions=bool(others),
            spellings={name: {str(values.get(name)) for values in partitions} for name in ours},
            digits_are_numbers=True,
            other_models={found.model for found in others if found.model},
            own_model=own[0].model if own else None,
            has_format_1_rows=any(found.rows and not found.model for found in others),
        )

    def _read(self, names: list[str], files: _Files) -> list[OutputFile]:
        def read(name: str) -> OutputFile:
            key = (name, *stamp(files[name]))
            if key not in self._known:
                self._known[key] = _describe(self._target if self._is_file else self._target / name)
            return self._known[key]

        if self._target.is_local:
            return list(map(read, names))
        with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
            return list(pool.map(read, names))


def _tell_enough(own: list[OutputFile], others: list[OutputFile], replacement: Replacement) -> bool:
    """Whether the newest partitions settle the check of the run's model, so that the rest need not be read.

    Each was checked against those before it. So all are of one family, and one partition speaks for its number.
    """
    model = replacement.model
    if not model:
        return True
    stamps = [found.model for found in others if found.model]
    if own and own[0].model == model:
        return True
    is_new_number = model.number is None or model.number > max(found.highest_version for found in (*own, *others))
    number_is_settled = is_new_number or any(other.number == model.number for other in stamps)
    has_known_features = not stamps or any(other.features == model.features for other in stamps)
    return number_is_settled and (has_known_features or replacement.may_change_features)


def _describe(file: StoragePath) -> OutputFile:
    try:
        with opened(file) as parquet:
            schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
    except DataError as error:
        raise TargetError(f"The target is left alone, since a file of it cannot be checked. {error}") from None
    metadata = schema.metadata or {}
    has_scores = _PARTITION in metadata or not SCORE_COLUMNS.isdisjoint(schema.names)
    if VERSION_COLUMN not in schema.names or not has_scores:
        raise _foreign(file)
    model = None
    if rows and _MODEL in metadata:
        recorded = json.loads(metadata[_MODEL])
        model = ModelStamp(**{field.name: recorded[field.name] for field in fields(ModelStamp)})
    return OutputFile(file, schema, rows, metadata.get(_PARTITION, b"").decode(), model, int(metadata.get(_HIGHEST, 0)))


def _column(kind: pa.DataType) -> HeldColumn:
    return HeldColumn(str(kind), lambda field: holds(kind, field.type))


def _foreign(file: StoragePath) -> TargetError:
    return TargetError(f"{file} is not this stage's output, so it is left alone. Move it, or use another target.")
