"""An empty server for each test, and a database that must leave nothing behind."""

import os

import grpc
import pytest

from materializer.database import cloud_tokens, open_database
from materializer.database.discovery import Dialer
from tests.database.support import closed_port, our_tasks, settings_for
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
    with closed_port() as holder:
        for name in "METADATA_URL", "IAM_URL":
            client_patch.setattr(cloud_tokens, name, f"http://127.0.0.1:{holder.getsockname()[1]}/")
        yield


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
async def db(server):
    async with open_database(settings_for(server)) as db:
        yield db
