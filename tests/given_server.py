"""The server of a test that asks for no options: the one at YDB_TEST_URL if that is set, or else a local one."""

import contextlib
from urllib.parse import urlsplit

import pytest
import ydb

from materializer.testing import LocalServer
from tests.world import REAL_URL


class GivenServer:
    """The server at YDB_TEST_URL. A test that wants more than its address, such as a fault, is skipped."""

    def __init__(self, url):
        parts = urlsplit(url)
        assert parts.hostname in ("127.0.0.1", "localhost"), (
            "tests drop everything, so YDB_TEST_URL must be on loopback"
        )
        if (parts.scheme, parts.path) != ("grpc", "/local"):
            pytest.skip("it needs the database /local, without TLS")
        self.port = parts.port
        self.endpoint = f"grpc://127.0.0.1:{self.port}"
        self.url = f"{self.endpoint}/local"

    def __getattr__(self, name):
        if hasattr(LocalServer, name) or name == "options":
            pytest.skip("it needs the local server")
        raise AttributeError(name)

    async def wipe(self):
        credentials = ydb.AnonymousCredentials()
        async with ydb.aio.Driver(endpoint=self.endpoint, database="/local", credentials=credentials) as driver:
            await driver.wait(30)
            await _empty_folder(driver, "/local")


async def _empty_folder(driver, folder):
    for entry in (await driver.scheme_client.list_directory(folder)).children:
        path = f"{folder}/{entry.name}"
        if entry.is_directory() and not entry.name.startswith("."):
            await _empty_folder(driver, path)
            await driver.scheme_client.remove_directory(path)
        elif entry.is_any_table():
            await driver.table_client.drop_table(path)
        elif entry.is_coordination_node():
            await driver.coordination_client.delete_node(path)


@contextlib.asynccontextmanager
async def open_server(options, *, defaults, local=False):
    """An empty server. `options` are those that the test depends on, so with any it gets a local one."""
    if REAL_URL and not options and not local:
        server = GivenServer(REAL_URL)
        await server.wipe()
        yield server
    else:
        async with LocalServer(**defaults | options) as server:
            yield server
