"""A lock for runs that share nothing but their storage, and that a killed run does not keep."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from pca_ops.control import Control, log
from pca_ops.errors import StorageError

RENEW_EVERY_SECONDS = 4.0
# A holder gives up well before the others may take over. Each side uses only its own clock.
TRUSTED_FOR_SECONDS = 20.0
ABANDONED_AFTER_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 2.0


class Claims(Protocol):
    """Where runs put their names to claim a lock. Whoever finds only its own there holds it."""

    name: str  # this run's, which no other has

    def add(self) -> bool:
        """Put this run's claim there. False if it is already known to have lost."""

    def renew(self) -> None:
        """Change the heartbeat of this run's claim. A claim that was removed must not come back."""

    def heartbeats(self) -> dict[str, object]:
        """Every claim's name, with a value that changes when it is renewed."""

    def remove(self, name: str) -> None:
        """Remove a claim, if it is still there."""


class Lease:
    """A held lock. Call `check` right before each change."""

    def __init__(self, claims: Claims, subject: object, renewed: float) -> None:
        self._claims, self._subject, self._renewed = claims, subject, renewed

    def check(self) -> None:
        """Raise if another run may hold the lock by now."""
        if self._claims.name not in self._claims.heartbeats() or self._has_expired():
            raise StorageError(
                f"This run lost its lock on {self._subject}, since it stalled or could not reach the storage for "
                f"{TRUSTED_FOR_SECONDS:g} seconds. Run it again."
            )

    def renew_until(self, released: threading.Event) -> None:
        """Keep the claim alive. A lease that has once expired stays so."""
        while not released.wait(RENEW_EVERY_SECONDS) and not self._has_expired():
            began = time.monotonic()
            with suppress(Exception):  # The next renewal may succeed; if none does, the lease expires.
                self._claims.renew()
                if not self._has_expired():
                    self._renewed = began

    def _has_expired(self) -> bool:
        return time.monotonic() - self._renewed > TRUSTED_FOR_SECONDS


@contextmanager
def leased(claims: Claims, subject: object, control: Control) -> Iterator[Lease]:
    """Wait for the lock on `subject`, and hold it during the block."""
    released = threading.Event()
    try:
        lease = Lease(claims, subject, _acquire(claims, subject, control))
        threading.Thread(target=lease.renew_until, args=[released], daemon=True).start()
        yield lease
    finally:
        released.set()
        try:
            claims.remove(claims.name)
        except Exception as error:  # It only delays the next run.
            log.warning("Cannot release the lock on %s (%s).", subject, type(error).__name__)


def _acquire(claims: Claims, subject: object, control: Control) -> float:
    """Returns the time from which the lease counts."""
    first_seen: dict[tuple[str, object], float] = {}
    pause = 0.02
    while True:
        control.check()
        asked = time.monotonic()
        others = claims.heartbeats()
        if not others:
            if claims.add() and list(claims.heartbeats()) == [claims.name]:
                return asked
            claims.remove(claims.name)
        first_seen = {beat: first_seen.get(beat, time.monotonic()) for beat in others.items()}
        for (name, _), since in first_seen.items():
            if asked - since > ABANDONED_AFTER_SECONDS:
                log.warning("Taking over the lock on %s from a run that has gone silent.", subject)
                claims.remove(name)
        time.sleep(random.uniform(0, pause))
        if pause < _LONGEST_PAUSE_SECONDS <= 2 * pause:
            log.info("Waiting for another run to finish publishing to %s.", subject)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
