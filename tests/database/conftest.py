"""An empty server for each test, and a database that must leave nothing behind."""

import os
from urllib.parse import urlsplit

import grpc
import pytest

from materializer.database import cloud_tokens, open_database
from materializer.database.discovery import Dialer
from materializer.tuning import DatabaseTuning
from tests.database.support import our_tasks, settings_for
from tests.given_server import open_server


@pytest.fixture
def client_patch():
    """For patches of the client alone. Unlike `monkeypatch`, it does not call for a local server."""
    with pytest.MonkeyPatch.context() as patch:
        yield patch


@pytest.fixture(autouse=True)
def no_cloud(client_patch):
    """No test may reach a real token service, or use the credentials of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("YDB_")]:
        client_patch.delenv(name)
    request = cloud_tokens._request

    async def request_on_loopback(service, method, url, **options):
        assert urlsplit(url).hostname == "127.0.0.1", "give the test a tuning with the URLs of a mock"
        return await request(service, method, url, **options)

    client_patch.setattr(cloud_tokens, "_request", request_on_loopback)


@pytest.fixture
def open_channels(client_patch):
    """Call it for the channels that we have opened and not closed."""
    channels, dial = [], Dialer.dial

    def recording_dial(*arguments):
        node = dial(*arguments)
        channels.append(node.channel)
        return node

    client_patch.setattr(Dialer, "dial", recording_dial)
    return lambda: [channel for channel in channels if channel.get_state() is not grpc.ChannelConnectivity.SHUTDOWN]


@pytest.fixture
def server_options():
    return {}


@pytest.fixture
async def server(server_options, open_channels, needs_local_server):
    defaults = {"cdc_delay": 0, "require_declare": True}
    async with open_server(server_options, defaults=defaults, local=needs_local_server) as server:
        yield server
        assert our_tasks() == []
        assert open_channels() == []


@pytest.fixture
def tuning():
    return DatabaseTuning()


@pytest.fixture
async def db(server, tuning):
    async with open_database(settings_for(server), tuning=tuning) as db:
        yield db
