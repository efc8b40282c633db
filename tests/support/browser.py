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
