"""Azure's and Google's emulators on loopback, and a real FUSE mount."""

import base64
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.backends import Files
from tests.support.servers import free_port, require, running

AZURE_KEY = base64.b64encode(b"dummy-key").decode()


class Bucket(Files):
    """A new bucket on an object store."""

    def __init__(self, root, storage_options):
        super().__init__(root, storage_options)
        self.fs.mkdir(self.base)

    def write(self, name, frame):
        self.fs.pipe_file(f"{self.base}/{name}/data.parquet", frame.to_parquet(index=False))
        return self.location(name)

    def leftovers(self):
        """Only S3 keeps an unfinished upload for ever."""
        hidden = [path for path in self.fs.find(self.base) if "/.pca" in path]
        return hidden + super().leftovers() if self.root.startswith("s3") else hidden


def listening(port):
    def ready():
        socket.create_connection(("127.0.0.1", port)).close()
        return True

    return ready


@contextmanager
def azure_server():
    """Yields storage options for Azurite."""
    require(find_spec("adlfs"), 'pip install ".[azure]"')
    program = require(os.environ.get("PCA_OPS_AZURITE") or shutil.which("azurite-blob"), "npm install -g azurite")
    port = free_port()
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence", "--silent"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    environment = {**os.environ, "AZURITE_ACCOUNTS": f"account:{AZURE_KEY}"}
    with (
        tempfile.TemporaryDirectory() as folder,
        running(command, listening(port), Path(folder, "log"), cwd=folder, env=environment),
    ):
        login = f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={AZURE_KEY}"
        yield {"connection_string": f"{login};BlobEndpoint=http://127.0.0.1:{port}/account;"}


@contextmanager
def gcs_server():
    """Yields storage options for gcp-storage-emulator."""
    require(find_spec("gcsfs") and find_spec("gcp_storage_emulator"), "pip install gcsfs gcp-storage-emulator")
    port = free_port()
    command = [sys.executable, "-m", "tests.support.gcs_server", str(port)]
    with (
        tempfile.TemporaryDirectory() as folder,
        running(command, listening(port), Path(folder, "log"), cwd=Path(__file__).parents[2]),
    ):
        yield {"endpoint_url": f"http://127.0.0.1:{port}", "token": "anon", "project": "dummy"}


@contextmanager
def rclone_mount(folder):
    """Yields a mount of a local folder. Like a bucket's, it has no hard links, and its flock is this machine's."""
    program = require(shutil.which("rclone"), "apt-get install rclone fuse3")
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("this machine does not allow FUSE mounts")
    (backing := folder / "backing").mkdir()
    (mount := folder / "mount").mkdir()
    command = [program, "mount", backing, mount, "--config", os.devnull, "--cache-dir", folder / "cache"]
    with running(command, lambda: os.path.ismount(mount), folder / "rclone.log"):
        yield mount
    subprocess.run(["fusermount3", "-uzq", mount], check=False)
