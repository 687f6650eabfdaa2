"""An app on a loopback port in the test's own event loop, and a reader of its events."""

import asyncio
import contextlib
import json
import socket

import httpx
import uvicorn

from tests.world import until


class _Server(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()


def client(url="", **options):
    # Loading the certificate store takes longer than most of these tests.
    return httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=60, **options)


@contextlib.asynccontextmanager
async def serving(app):
    """Yields a client."""
    server = _Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.1, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started or task.done())
            async with client(url) as http:
                yield http
        finally:
            server.should_exit = True
            await task


@contextlib.asynccontextmanager
async def listening(http, path, last_id=None):
    """Yields a function that gives the id and data of the next event with some name."""
    async with http.stream("GET", path, headers={"Last-Event-ID": last_id} if last_id else {}) as response:
        assert response.status_code == 200
        lines = response.aiter_lines()

        async def following(name="update"):
            fields = {}
            async for line in lines:
                if line:
                    field, _, fields[field] = line.partition(": ")
                elif fields.get("event") == name:
                    return fields.get("id"), json.loads(fields["data"])
                else:
                    fields = {}
            return None

        yield following
