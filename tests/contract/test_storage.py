"""What each kind of file storage promises: an atomic publish, create-if-absent and a lock."""

import fcntl
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pca_ops import CancelledError, StorageError, TargetError
from pca_ops.connectors import lease
from pca_ops.connectors.files import disk, objects
from pca_ops.connectors.files.kinds import open_storage
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.files.storage import Promise
from pca_ops.connectors.lease import leased
from pca_ops.control import Control

PART = 5 * 2**20  # the least that S3 takes


def storage_on(files):
    return open_storage(StoragePath(files.fs, f"{files.base}/scores"), False, set(Promise), TargetError)


def content_of(file):
    return file.fs.cat_file(file.path)


def go_on():
    pass


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(objects, "PART_BYTES", PART)


@pytest.fixture
def blind(monkeypatch):
    """Workers that do not see each other's flock, as on NFS with local locks."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)


def test_an_upload_in_parts_shows_only_once_it_is_published(files):
    storage = storage_on(files)
    file, content = storage.dataset / "a b=%20.parquet", os.urandom(2 * PART + 7)
    storage.put(file, b"old", overwrite=True)
    with closing(storage.stage(file)) as staged:
        staged.file.write(content)
        staged.prepare(go_on)
        assert content_of(file) == b"old"
        staged.publish(go_on)
    assert content_of(file) == content
    assert not files.leftovers()


@pytest.mark.parametrize("checks", [1, 2], ids=["after the first part", "before the commit"])
def test_a_stopped_upload_leaves_the_old_object(bucket, checks):
    storage, allowed = storage_on(bucket), iter(range(checks))
    storage.put(file := storage.dataset / "a.parquet", b"old", overwrite=True)

    def check():
        if next(allowed, None) is None:
            raise CancelledError("stopped")

    def write():
        with closing(storage.stage(file)) as staged:
            staged.file.write(bytes(2 * PART + 7))
            staged.prepare(check)
            staged.publish(check)

    with pytest.raises(CancelledError):
        write()
    assert content_of(file) == b"old"
    assert not bucket.leftovers()


@pytest.mark.parametrize("size", [3, PART + 1])
def test_of_two_uploads_that_overlap_the_later_wins_whole(bucket, size):
    storage = storage_on(bucket)
    file = storage.dataset / "a.parquet"
    with closing(storage.stage(file)) as slow:
        slow.file.write(b"s" * size)
        slow.prepare(go_on)
        with closing(storage.stage(file)) as quick:
            quick.file.write(b"q" * size)
            quick.prepare(go_on)
            quick.publish(go_on)
        slow.publish(go_on)
    assert content_of(file) == b"s" * size
    assert not bucket.leftovers()


@pytest.mark.parametrize("size", [3, PART + 1])
def test_a_holder_that_freezes_after_its_last_check_cannot_overwrite_the_next(bucket, monkeypatch, size):
    monkeypatch.setattr(lease, "ABANDONED_AFTER_SECONDS", 0.1)
    storage = storage_on(bucket)
    storage.put(file := storage.dataset / "a.parquet", b"old", overwrite=True)
    with closing(storage.stage(file)) as staged:
        staged.file.write(bytes(size))
        staged.prepare(go_on)
        with leased(storage.claims(), "scores", Control()) as held:

            def check_then_freeze():
                held.check()
                with leased(storage.claims(), "scores", Control()):
                    storage.put(file, b"the next holder's", overwrite=True)

            with pytest.raises(StorageError, match="lost its lock"):
                staged.publish(check_then_freeze)
    assert content_of(file) == b"the next holder's"
    assert not bucket.leftovers()


def count_under_the_lock(storage):
    counted = [0]

    def add_one(_):
        with leased(storage.claims(), "scores", Control()) as held:
            before = counted[0]
            time.sleep(0.02)
            held.check()
            counted[0] = before + 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_one, range(12)))
    return counted[0]


def test_one_run_holds_the_lock_at_a_time(files):
    assert count_under_the_lock(storage_on(files)) == 12
    assert not files.leftovers()


def test_the_lock_needs_no_flock(local, blind):
    assert count_under_the_lock(storage_on(local)) == 12


def test_a_holder_keeps_the_lock_for_as_long_as_it_renews(files, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_EVERY_SECONDS", 0.1)
    monkeypatch.setattr(lease, "ABANDONED_AFTER_SECONDS", 2)
    monkeypatch.setattr(lease, "_LONGEST_PAUSE_SECONDS", 0.2)
    storage, waiter = storage_on(files), Control()
    with leased(storage.claims(), "scores", Control()) as held:
        threading.Timer(3, waiter.stop).start()
        with pytest.raises(CancelledError), leased(storage.claims(), "scores", waiter):
            pass
        held.check()


def test_a_claim_that_was_taken_over_does_not_come_back(files, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_EVERY_SECONDS", 0.01)
    claims = storage_on(files).claims()
    with leased(claims, "scores", Control()) as held:
        claims.remove(claims.name)
        time.sleep(0.3)
        with pytest.raises(StorageError, match="lost its lock"):
            held.check()


def test_a_holder_that_could_not_renew_in_time_gives_up_for_good(local, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_EVERY_SECONDS", 0.01)
    monkeypatch.setattr(lease, "TRUSTED_FOR_SECONDS", 0.2)
    claims = storage_on(local).claims()
    claims.renew = lambda: time.sleep(0.25)
    with leased(claims, "scores", Control()) as held:
        time.sleep(0.3)
        with pytest.raises(StorageError, match="lost its lock"):
            held.check()


@pytest.mark.parametrize("why", ["flock does nothing", "another machine"])
def test_a_live_runs_staged_file_outlasts_a_worker_that_cannot_see_its_flock(local, monkeypatch, request, why):
    storage = storage_on(local)
    file = storage.dataset / "a.parquet"
    with closing(storage.stage(file)) as live:
        if why == "flock does nothing":
            request.getfixturevalue("blind")
        else:
            fcntl.flock(live.file, fcntl.LOCK_UN)
            monkeypatch.setattr(disk, "_BOOT_ID", disk.Path("/no/such/file"))
        storage.stage(file).close()
        live.file.write(b"live")
        live.prepare(go_on)
        live.publish(go_on)
    assert content_of(file) == b"live"


def test_another_machines_staged_file_goes_once_it_is_a_week_old(local, blind):
    storage = storage_on(local)
    storage.stage(storage.dataset / "a.parquet").file.close()
    (left,) = local.leftovers()
    os.utime(left, (0, time.time() - 8 * 24 * 3600))
    storage.stage(storage.dataset / "a.parquet").close()
    assert not local.leftovers()
