import gc
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import grpc
import pytest
import ydb

from tests.world import open_world


@pytest.fixture
def world_options():
    """Arguments for the `LocalServer` of `world`. Override or parametrize this fixture to change them."""
    return {}


@pytest.fixture
async def world(world_options, caplog):
    caplog.set_level(logging.INFO, "materializer")
    async with open_world(**world_options) as world:
        yield world
    # The engine survives its own faults, so that only the log would show one.
    assert [record.exc_text for record in caplog.get_records("call") if "Unexpected error" in record.message] == []


@pytest.fixture
def needs_local_server(request):
    """Whether `server` must ignore YDB_TEST_URL: a patch reaches only a server in this process."""
    return "monkeypatch" in request.fixturenames


@pytest.fixture
async def driver(server):
    """The public SDK's, for the folders that have a `server` fixture."""
    credentials = ydb.AnonymousCredentials()
    async with ydb.aio.Driver(endpoint=server.endpoint, database="/local", credentials=credentials) as driver:
        await driver.wait(30)
        yield driver


def pytest_configure():
    """gRPC's own threads write a note whenever a server stops under a client, at times when pytest captures nothing.

    gRPC reads the variable once, as it starts. The processes that tests start do not inherit it, so their output
    is still what a user would see.
    """
    with mock.patch.dict(os.environ, GRPC_VERBOSITY=os.environ.get("GRPC_VERBOSITY", "ERROR")):
        grpc.server(ThreadPoolExecutor()).stop(None)


def pytest_sessionstart():
    """A developer's own database must not become that of a command under test."""
    os.environ.pop("MATERIALIZER_URL", None)


def pytest_collection_finish():
    """The collector would otherwise walk all that is imported, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)
