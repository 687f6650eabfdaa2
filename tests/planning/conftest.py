import socket

import pytest


@pytest.fixture(autouse=True)
def no_sockets(monkeypatch):
    """Fails a test that opens a socket. An event loop opens a pair of them, so the tests here are not coroutines."""

    def refuse(*_args, **_kwargs):
        pytest.fail("a test of the planner opened a socket")

    monkeypatch.setattr(socket.socket, "__init__", refuse)
