"""This machine's Chromium under Playwright, able to reach nothing but loopback."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from playwright.async_api import Browser, async_playwright

from shunter.base.errors import SetupError

_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@asynccontextmanager
async def chromium() -> AsyncIterator[Browser]:
    if (program := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        raise SetupError("There is no chromium on PATH. On Debian: apt-get install chromium")
    with tempfile.TemporaryDirectory() as home:
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(
                executable_path=program,
                args=[_ONLY_LOOPBACK, "--no-proxy-server", "--disable-quic", "--disable-gpu"],
                env={"HOME": home, "PATH": os.environ["PATH"]},
            )
            async with browser:
                yield browser
