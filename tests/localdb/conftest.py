"""An empty server for each test, and clients for it."""

import grpc
import pytest
import ydb

from tests.given_server import open_server
from tests.localdb.client import Client


@pytest.fixture
def server_options():
    """Arguments for `LocalServer`. Override or parametrize this fixture to change them."""
    return {}


@pytest.fixture
async def server(server_options, needs_local_server):
    async with open_server(server_options, defaults={"cdc_delay": 0}, local=needs_local_server) as server:
        yield server


@pytest.fixture
async def channel(server):
    """A bare gRPC channel, for the SDK's generated stubs."""
    async with grpc.aio.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        yield channel


@pytest.fixture
async def pool(driver):
    async with ydb.aio.QuerySessionPool(driver) as pool:
        yield pool


@pytest.fixture
def db(server, driver, pool):
    return Client(server, driver, pool)
