"""Headless Chromium, driven over the WebDriver protocol."""

import asyncio
import contextlib
import os
import re
import shutil
import signal

import pytest

from tests.fastapi.support import client
from tests.world import until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER = shutil.which("chromedriver")
needs_browser = pytest.mark.skipif(
    not (CHROMIUM and DRIVER), reason="it needs chromium and chromedriver on PATH: .ci/install-browser installs them"
)
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --no-proxy-server"
    " --disable-component-update --disable-sync --disable-dev-shm-usage"
)


@contextlib.asynccontextmanager
async def process_group(log, *command, **options):
    """A program and its children, which all end with the block."""
    with log.open("wb") as output:
        child = await asyncio.create_subprocess_exec(
            *command, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        await child.wait()


class Browser:
    def __init__(self, http):
        self._http = http

    async def call(self, path, **data):
        response = await self._http.post(path, json=data)
        assert response.is_success, response.text
        return response.json()["value"]

    async def run(self, script):
        return await self.call("execute/sync", script=script, args=[])

    async def act(self, selector, action, **data):
        [element] = (await self.call("element", using="css selector", value=selector)).values()
        await self.call(f"element/{element}/{action}", **data)


@contextlib.asynccontextmanager
async def open_browser(folder):
    log = folder / "chromedriver.log"
    flags = [*_FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []  # As root it starts in no other way.
    async with process_group(log, DRIVER, "--port=0"):
        port = (await until(lambda: re.search(r"successfully on port (\d+)", log.read_text()), 120))[1]
        async with client(f"http://127.0.0.1:{port}") as http:
            browser, options = Browser(http), {"goog:chromeOptions": {"binary": CHROMIUM, "args": flags}}
            session = await browser.call("session", capabilities={"alwaysMatch": options})
            http.base_url = f"http://127.0.0.1:{port}/session/{session['sessionId']}"
            yield browser
