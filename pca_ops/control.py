"""The link between a running job and its caller: progress out, cancellation in, secrets kept back."""

from __future__ import annotations

import contextvars
import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from urllib.parse import quote, quote_plus

from pca_ops.errors import CancelledError, InternalError, PCAError, StorageError

log = logging.getLogger("pca_ops")

_CLEANUP_SECONDS = 3.0
_LOG_EVERY_SECONDS = 10.0


def spellings(secret: str) -> set[str]:
    """The forms in which a driver may echo a secret."""
    return {secret, quote(secret), quote(secret, safe=""), quote_plus(secret)} - {""}


class Control:
    """One run's progress, stop signal and secrets. Override `show` to display progress another way."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._interrupts: list[Callable[[], object]] = []
        self._secrets: set[str] = set()
        self._stage = ""
        self._rows = 0
        self._total: int | None = None
        self._began = self._shown = 0.0

    def begin(self, stage: str, total: int | None) -> None:
        self.check()
        self._stage, self._total, self._rows = stage, total, 0
        self._began = self._shown = time.monotonic()

    def advance(self, rows: int) -> None:
        self.check()
        self._rows += rows
        self.show(self._stage, self._rows, self._total)

    def show(self, stage: str, rows: int, total: int | None) -> None:
        now = time.monotonic()
        if now - self._shown >= _LOG_EVERY_SECONDS:
            self._shown = now
            of_total = f" of {total:,}" if total else ""
            log.info("%s: %s rows, %s rows/s", stage, f"{rows:,}{of_total}", f"{rows / (now - self._began):,.0f}")

    def stop(self) -> None:
        """Ask the run to end. Safe in a signal handler."""
        self._stopped.set()

    def check(self) -> None:
        if self._stopped.is_set():
            raise CancelledError("The run was stopped before it published any rows.")

    @contextmanager
    def interruptible(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """While the block runs, a stop calls `interrupt` from another thread."""
        self._interrupts.append(interrupt)
        try:
            self.check()
            yield
        finally:
            self._interrupts.remove(interrupt)

    def hide(self, *secrets: str) -> None:
        self._secrets.update(*map(spellings, secrets))

    def scrub(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def supervise[T](self, work: Callable[[], T]) -> T:
        """Run `work` on a thread, since a blocking driver call would hold off signals and timeouts on this one."""
        outcome: Future[T] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=[attempt], daemon=True).start()
        try:
            while not outcome.done() and not self._stopped.is_set():
                wait([outcome], timeout=0.1)
        finally:
            if not outcome.done():
                self._wind_down(outcome)
        if not outcome.done() or outcome.exception():
            self.check()
        if isinstance(error := outcome.exception(), Exception):
            raise self._presentable(error)
        return outcome.result()

    def _wind_down[T](self, outcome: Future[T]) -> None:
        self.stop()
        deadline = time.monotonic() + _CLEANUP_SECONDS
        # Repeated, because an interrupt that arrives just before its query does nothing.
        while not outcome.done() and time.monotonic() < deadline:
            for interrupt in list(self._interrupts):
                with suppress(Exception):
                    interrupt()
            wait([outcome], timeout=0.5)

    def _presentable(self, error: Exception) -> PCAError:
        """The error without its chain of causes, whose texts can hold a password."""
        if isinstance(error, OSError | MemoryError):
            error = StorageError(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__)
        elif not isinstance(error, PCAError):
            error = InternalError(
                f"Internal error: {type(error).__name__}: {error}. This is a fault in airflow-provider-pca, which "
                f"another try would not mend. Please report it.\n{''.join(traceback.format_exception(error))}"
            )
        error.args = (self.scrub(str(error)),)
        error.__cause__ = error.__context__ = None
        return error
