"""Headless Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from tests.support.servers import require

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    program = require(shutil.which("chromium") or shutil.which("chromium-browser"), "apt-get install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


def expect(locator):
    """Playwright's assertions, which wait for the page, with the patience that a busy Airflow needs."""
    from playwright import sync_api

    sync_api.expect.set_options(timeout=90_000)
    return sync_api.expect(locator)
