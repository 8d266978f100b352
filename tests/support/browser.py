"""The machine's own Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.needs import need

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    need(program, "chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=Path(__file__).with_name("chromium"),
            args=_QUIET,
            env=os.environ | {"CHROMIUM": program},
        )
        try:
            yield browser
        finally:
            browser.close()
