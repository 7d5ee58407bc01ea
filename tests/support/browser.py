"""Headless Chromium, as installed on PATH."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, sync_playwright

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def open_browser() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        raise RuntimeError("chromium is not on PATH; on Debian, `apt-get install chromium`")
    with sync_playwright() as driver, closing(driver.chromium.launch(executable_path=program, args=_QUIET)) as browser:
        yield browser
