"""gRPC calls to YDB, made directly on a channel so that no failure of ours closes it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Protocol, TypeVar

import attrs
import grpc
from google.protobuf.message import Message

from materializer.database.failures import check, connection_lost, from_grpc, timed_out
from materializer.database.rights import RIGHTS_OF_METHODS, needing
from materializer.database.tasks import attempt, finish
from materializer.errors import DatabaseError

M = TypeVar("M", bound=Message)
Headers = tuple[tuple[str, str], ...]
TOKEN_HEADER = "x-ydb-auth-ticket"


class Node:
    """A channel to one server, with its stubs."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel
        self._stubs: dict[type, Any] = {}

    def method(self, service: type, name: str) -> Any:
        if service not in self._stubs:
            self._stubs[service] = service(self.channel)
        return getattr(self._stubs[service], name)


@attrs.frozen
class Link:
    """A node with the headers for a call to it. `report` is told of a failure below YDB's own protocol."""

    node: Node
    headers: Headers = attrs.field(repr=False)
    report: Callable[["Link", DatabaseError], None] = attrs.field(default=lambda link, error: None, repr=False)

    @property
    def token(self) -> str:
        return dict(self.headers).get(TOKEN_HEADER, "")

    @contextlib.contextmanager
    def call(self, service: type, method: str, *request: Message, timeout: float | None = None) -> Iterator[Any]:
        """A started call, cancelled on exit. gRPC's errors leave the block as ours."""
        try:
            call = self.node.method(service, method)(*request, timeout=timeout, metadata=self.headers)
            try:
                yield call
            finally:
                call.cancel()
        except grpc.aio.AioRpcError as cause:
            error = from_grpc(cause)
            self.report(self, error)
            raise error from None
        except grpc.aio.BaseError as cause:
            raise connection_lost(str(cause)) from None

    async def unary(self, service: type, method: str, request: Message, timeout: float) -> Any:
        with self.call(service, method, request, timeout=timeout) as call:
            return await call

    async def operation(self, service: type, method: str, request: Any, result: M, timeout: float) -> M:
        """A call whose reply is wrapped in an `operation`, unpacked into `result`."""
        if hasattr(request, "operation_params"):
            request.operation_params.operation_timeout.FromNanoseconds(int(timeout * 1e9))
        operation = (await self.unary(service, method, request, timeout)).operation
        if not operation.ready and not operation.status:
            raise timed_out(f"YDB left {method} unfinished")
        with needing(RIGHTS_OF_METHODS.get(method)):
            check(operation)
        operation.result.Unpack(result)
        return result


class LinkProvider(Protocol):
    """What chooses the node for each call, and gives the call its headers."""

    async def link(self, node_id: int = 0) -> Link:
        """A link to that node if it is known, else to any."""


async def read_message(call: Any) -> Any:
    """The next message of a stream, or None at its clean end."""
    message = await call.read()
    return None if message is grpc.aio.EOF else message


class Stream:
    """A two-way call. Waiting for a message can time out without cancelling it."""

    def __init__(self, token: str) -> None:
        self.token = token
        self._outbox: asyncio.Queue[Message] = asyncio.Queue()
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()

    def send(self, message: Message) -> None:
        self._outbox.put_nowait(message)

    def wake(self) -> None:
        """Make `receive` return None now."""
        self._inbox.put_nowait(None)

    async def receive(self, until: float) -> Any:
        """The next message, or None when woken or at the loop time `until`. Any end of the stream raises."""
        alarm = asyncio.get_running_loop().call_at(until, self.wake)
        try:
            message = await self._inbox.get()
        finally:
            alarm.cancel()
        if isinstance(message, BaseException):
            raise message
        return message

    async def _run(self, link: Link, service: type, method: str) -> None:
        end: Exception = connection_lost("the stream was closed")
        try:
            with link.call(service, method) as call:
                writer = asyncio.create_task(self._write(call))
                try:
                    while (message := await read_message(call)) is not None:
                        self._inbox.put_nowait(message)
                finally:
                    await finish(writer)
        except Exception as error:
            end = error
        finally:
            self._inbox.put_nowait(end)

    async def _write(self, call: Any) -> None:
        # A failed write goes unreported: the read fails too, and knows why.
        while True:
            await call.write(await self._outbox.get())


class Transport:
    """The maker of calls to one database. Each is one attempt, whose time limit covers finding a node and a token."""

    def __init__(self, provider: LinkProvider, database: str) -> None:
        self._provider = provider
        self.database = database
        self._closed = False

    def close(self) -> None:
        self._closed = True

    def path(self, name: str) -> str:
        return name if name.startswith("/") else f"{self.database}/{name}"

    async def link(self, node_id: int = 0) -> Link:
        if self._closed:
            raise closed_error()
        return await self._provider.link(node_id)

    async def unary(self, service: type, method: str, request: Message, timeout: float, node_id: int = 0) -> Any:
        async def work() -> Any:
            return await (await self.link(node_id)).unary(service, method, request, timeout)

        reply = await attempt(work(), timeout)
        check(reply)
        return reply

    async def operation(self, service: type, method: str, request: Message, result: M, timeout: float) -> M:
        async def work() -> M:
            return await (await self.link()).operation(service, method, request, result, timeout)

        return await attempt(work(), timeout)

    @contextlib.asynccontextmanager
    async def stream(self, service: type, method: str, timeout: float) -> AsyncIterator[Stream]:
        link = await attempt(self.link(), timeout)
        stream = Stream(link.token)
        task = asyncio.create_task(stream._run(link, service, method))
        try:
            yield stream
        finally:
            await finish(task)


def closed_error() -> DatabaseError:
    return DatabaseError("The connection to the database has been closed", "CONNECTION_LOST")
