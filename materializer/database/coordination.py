"""Coordination nodes, and sessions on them over the raw stream."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from typing import Any

from google.protobuf.empty_pb2 import Empty

from materializer.database import sdk
from materializer.database.failures import check, connection_lost, timed_out
from materializer.database.retries import RetryPolicy, retry
from materializer.database.sdk import ydb_coordination_pb2, ydb_scheme_pb2
from materializer.database.transport import Stream, Transport
from materializer.errors import DatabaseError


class _BeingCreated(DatabaseError):
    """The refusal to create a path that someone else is creating right now."""


_WHILE_BEING_CREATED = RetryPolicy(repeats_after=lambda error: isinstance(error, _BeingCreated))


async def ensure_node(transport: Transport, path: str, timeout: float) -> None:
    """Creates the node and its folders. It looks first, so that an existing node needs no right to change anything."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout

    async def call(service: type, method: str, request: Any, result: Any) -> Any:
        return await transport.operation(service, method, request, result, max(deadline - loop.time(), 0.001))

    async def kind_of(path: str) -> int | None:
        request = ydb_scheme_pb2.DescribePathRequest(path=path)
        try:
            result = await call(sdk.SchemeServiceStub, "DescribePath", request, ydb_scheme_pb2.DescribePathResult())
        except DatabaseError as error:
            if error.status == "SCHEME_ERROR":
                return None
            raise
        return int(result.self.type)

    async def ensure(service: type, method: str, request: Any) -> int | None:
        """The kind of what is at the request's path, or None if the request has just created it."""
        return await retry(lambda: find_or_create(service, method, request), _WHILE_BEING_CREATED)

    async def find_or_create(service: type, method: str, request: Any) -> int | None:
        if (kind := await kind_of(request.path)) is not None:
            return kind
        parent = request.path.rpartition("/")[0]
        if parent.startswith(transport.database + "/"):
            await ensure(sdk.SchemeServiceStub, "MakeDirectory", ydb_scheme_pb2.MakeDirectoryRequest(path=parent))
        try:
            await call(service, method, request, Empty())
        except DatabaseError as error:
            if error.status == "OVERLOADED":
                raise _BeingCreated(str(error)) from None
            if (kind := await kind_of(request.path)) is None:
                raise
        return kind

    kind = await ensure(sdk.CoordinationServiceStub, "CreateNode", ydb_coordination_pb2.CreateNodeRequest(path=path))
    if kind not in (None, ydb_scheme_pb2.Entry.COORDINATION_NODE):
        raise DatabaseError(f"`{path}` exists, but is not a coordination node: choose another path", "SCHEME_ERROR")


class Attachment:
    """One stream of a session."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.heard_at = asyncio.get_running_loop().time()

    def send(self, **message: Any) -> None:
        self._stream.send(ydb_coordination_pb2.SessionRequest(**message))

    def wake(self) -> None:
        self._stream.wake()

    async def next_message(self, until: float) -> tuple[str, Any] | None:
        """The next message's kind and body, or None when woken or at `until`. Answers pings; raises failures."""
        if (message := await self._stream.receive(until)) is None:
            return None
        self.heard_at = asyncio.get_running_loop().time()
        kind = message.WhichOneof("response") or ""
        if kind == "ping":
            self.send(pong={"opaque": message.ping.opaque})
        elif kind == "failure":
            check(message.failure)
            raise connection_lost("the coordination session failed")
        return kind, getattr(message, kind, None)

    async def receive(self, kind: str, until: float) -> Any:
        """The next message of this kind, or None when woken or at `until`."""
        while found := await self.next_message(until):
            if found[0] == kind:
                return found[1]
        return None

    async def expect(self, kind: str, until: float) -> Any:
        while (message := await self.receive(kind, until)) is None:
            if asyncio.get_running_loop().time() >= until:
                raise timed_out("the coordination node did not answer")
        return message

    async def stop_session(self, until: float) -> None:
        self.send(session_stop={})
        await self.expect("session_stopped", until)


class CoordinationSession:
    """A session on a coordination node.

    It outlives a broken stream by `seconds`, keeping its semaphores, and can be attached to a new one.
    """

    def __init__(self, transport: Transport, path: str, seconds: float) -> None:
        self._transport = transport
        self._path = path
        self._seconds = seconds
        self._key = secrets.token_bytes(16)
        self._attachments = 0
        self.id = 0

    @contextlib.asynccontextmanager
    async def attach(self, timeout: float) -> AsyncIterator[Attachment]:
        deadline = asyncio.get_running_loop().time() + timeout
        self._attachments += 1
        async with self._transport.stream(sdk.CoordinationServiceStub, "Session", timeout) as stream:
            attachment = Attachment(stream)
            attachment.send(
                session_start={
                    "path": self._path,
                    "session_id": self.id,
                    "timeout_millis": int(self._seconds * 1000),
                    "description": "materializer",
                    "seq_no": self._attachments,
                    "protection_key": self._key,
                }
            )
            self.id = (await attachment.expect("session_started", deadline)).session_id
            yield attachment
