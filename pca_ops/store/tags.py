"""Names for versions, such as prod. Each is one small file that holds a number, so it moves in one step."""

from __future__ import annotations

from contextlib import suppress

from pca_ops.errors import ModelError, listed
from pca_ops.spec.values import is_tag
from pca_ops.store.blobs import BlobStore


class TagStore:
    """A store's tags. `ModelStore.tag` moves one safely."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs

    def all(self) -> dict[str, int]:
        """Each tag's version, in order of name."""
        found = {}
        for name in self._names():
            with suppress(FileNotFoundError):
                found[name] = self._read(name)
        return found

    def of_version(self, number: int) -> list[str]:
        return [name for name, tagged in self.all().items() if tagged == number]

    def number(self, name: str) -> int:
        try:
            return self._read(name)
        except FileNotFoundError:
            raise self._unknown(name) from None

    def put(self, name: str, number: int) -> None:
        self._blobs.put(f"tags/{name}", str(number).encode(), overwrite=True)

    def delete(self, name: str) -> bool:
        """False if there was no such tag."""
        if name not in self._names():
            return False
        self._blobs.delete(f"tags/{name}")
        return True

    def _names(self) -> list[str]:
        return sorted(filter(is_tag, self._blobs.names("tags")))

    def _read(self, name: str) -> int:
        content = self._blobs.get(f"tags/{name}").strip()
        if not content.isdigit():
            raise ModelError(f"The tag {name!r} of {self._blobs} is damaged. Set it again with 'pca-ops models tag'.")
        return int(content)

    def _unknown(self, name: str) -> ModelError:
        return ModelError(
            f"{self._blobs} has no tag {name!r}. Its tags: {listed(self._names())}. Set one with 'pca-ops models tag', "
            "or give a version's number or 'latest'."
        )
