"""The table of the kinds of storage that a run can write to."""

from __future__ import annotations

from pca_ops.connectors.files.azure import Azure
from pca_ops.connectors.files.disk import Disk
from pca_ops.connectors.files.gcs import GCS
from pca_ops.connectors.files.memory import Memory
from pca_ops.connectors.files.mount import Mount, is_fuse
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.files.s3 import S3
from pca_ops.connectors.files.storage import Promise, Storage
from pca_ops.connectors.files.tables import enclosing_table
from pca_ops.errors import PCAError

# By fsspec's protocol. Any other store promises nothing, so it can only be read.
KINDS: dict[str, type[Storage]] = {"file": Disk, "fuse": Mount, "s3": S3, "abfs": Azure, "gs": GCS, "memory": Memory}
_SAFE = "a local disk, or an s3://, abfs:// or gs:// URL"


def open_storage(dataset: StoragePath, is_file: bool, needs: set[Promise], refusal: type[PCAError]) -> Storage:
    """The storage that writes to a dataset. Raises `refusal` if it promises less than the write needs."""
    refuse_inside_table(dataset, dataset, refusal)
    return proven_storage(dataset, is_file, needs, refusal)


def refuse_inside_table(dataset: StoragePath, folder: StoragePath, refusal: type[PCAError]) -> None:
    """Raise `refusal` if `folder`, which is the dataset or holds it, belongs to a Delta or Iceberg table."""
    if table := enclosing_table([folder]):
        raise refusal(
            f"{dataset} is, or lies inside, {table}, which only its own writers may change. Use a path outside it."
        )


def proven_storage(dataset: StoragePath, is_file: bool, needs: set[Promise], refusal: type[PCAError]) -> Storage:
    """As `open_storage`, for a writer that may change a table."""
    kept: set[Promise] = set()
    if kind := _kind_of(dataset):
        storage = kind(dataset, is_file, needs)
        kept = storage.promises()
        if needs <= kept:
            return storage
    lacking = " or ".join(promise.value for promise in Promise if promise in needs - kept)
    advice = f"Use {_SAFE} whose store honours conditional writes."
    if Promise.ATOMIC_PUBLISH in kept and Promise.LOCK in needs:
        advice += " Here, only a target that is one .parquet file, without 'partition', is safe."
    raise refusal(f"The storage of {dataset} cannot {lacking}, so a run could lose data there. {advice}")


def _kind_of(dataset: StoragePath) -> type[Storage] | None:
    if dataset.is_local:
        return KINDS["fuse" if is_fuse(dataset) else "file"]
    protocols = dataset.fs.protocol
    if isinstance(protocols, str):
        protocols = [protocols]
    return next((KINDS[protocol] for protocol in protocols if protocol in KINDS), None)
