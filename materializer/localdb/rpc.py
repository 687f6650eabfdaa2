"""Routes gRPC calls to service objects, and does what all calls share.

A service is a plain object. The gRPC method `DescribeTable` goes to its `describe_table(request, caller)`:

- A unary method is a coroutine. It returns the operation's result (`DescribeTableResult`), or the reply itself if
  that has no `operation`, or None. SUCCESS is filled in.
- A streaming method is an async generator of replies. For a bidirectional one `request` is an async iterator.
  When the client goes away or the server stops, the generator is cancelled and closed.
- A raised `YdbError` becomes the (last) reply. A method that the service lacks answers UNSUPPORTED.
"""

import asyncio
import contextlib
import functools
import logging
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from types import ModuleType
from typing import Any

import attrs
import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from materializer.localdb.faults import CallFaults, Request
from materializer.localdb.status import Status, YdbError, failure, success, unsupported

logger = logging.getLogger(__name__)

# Only the Query service knows the text of these and whether they commit.
_APPLY_THEIR_OWN_FAULTS = frozenset({"ExecuteQuery", "CommitTransaction"})
_TRANSPORT_ERRORS = {
    Status.CONNECTION_LOST: grpc.StatusCode.UNAVAILABLE,
    Status.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Status.INVALID_ARGUMENT: grpc.StatusCode.INVALID_ARGUMENT,
}


@attrs.frozen
class Caller:
    """The user who makes a call, and the token that came with it."""

    user: str  # the owner of whatever the call creates
    token: str = attrs.field(default="", repr=False)


class Router:
    """The gRPC handlers of the services added to it. `admit` names the caller from a call's headers, or refuses."""

    def __init__(self, faults: CallFaults, admit: Callable[[str, Mapping[str, Any]], str]) -> None:
        self._faults = faults
        self._admit = admit
        self._running: set[asyncio.Task[Any]] = set()
        self.handlers: list[grpc.GenericRpcHandler] = []

    def add(self, description: ModuleType, service: object) -> None:
        """Serve the gRPC service that a `protos.*_v1` module describes."""
        for described in description.DESCRIPTOR.services_by_name.values():
            methods = {method.name: self._handler(method, service) for method in described.methods}
            self.handlers.append(grpc.method_handlers_generic_handler(described.full_name, methods))

    async def cancel_calls(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _handler(self, method: MethodDescriptor, service: object) -> "grpc.RpcMethodHandler[Any, Any]":
        reply_type = message_factory.GetMessageClass(method.output_type)
        implementation = getattr(service, re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower(), None)

        def bind(request: Any, context: Any) -> Callable[[], Any]:
            self._track_current_task()
            headers = dict(context.invocation_metadata() or ())
            caller = Caller(self._admit(method.name, headers), headers.get("x-ydb-auth-ticket", ""))
            if implementation is None:
                raise unsupported(f"{method.containing_service.name}.{method.name}")
            return functools.partial(implementation, request, caller)

        async def unary(request: Message, context: Any) -> Message:
            try:
                return success(reply_type, await self._under_faults(method.name, bind(request, context)))
            except Exception as error:
                return await _refuse(reply_type, error, context)

        async def streaming(request: Any, context: Any) -> None:
            try:
                open_stream = bind(request, context)
                await self._under_faults(method.name, lambda: asyncio.sleep(0))
                await _write_all(reply_type, open_stream(), context)
            except Exception as error:
                await _write(await _refuse(reply_type, error, context), context)

        make_handler: Any = grpc.unary_unary_rpc_method_handler
        if method.client_streaming:
            make_handler = grpc.stream_stream_rpc_method_handler
        elif method.server_streaming:
            make_handler = grpc.unary_stream_rpc_method_handler
        handler: grpc.RpcMethodHandler[Any, Any] = make_handler(
            streaming if method.server_streaming else unary,
            request_deserializer=message_factory.GetMessageClass(method.input_type).FromString,
            response_serializer=reply_type.SerializeToString,
        )
        return handler

    async def _under_faults(self, method: str, work: Callable[[], Awaitable[Any]]) -> Any:
        return await (work() if method in _APPLY_THEIR_OWN_FAULTS else self._faults.apply(Request(method), work))

    def _track_current_task(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._running.add(task)
        task.add_done_callback(self._running.discard)


async def _write_all(reply_type: type[Message], replies: AsyncGenerator[Message, None], context: Any) -> None:
    async with contextlib.aclosing(replies):
        async for reply in replies:
            if not await _write(success(reply_type, reply), context):
                return


async def _write(reply: Message, context: Any) -> bool:
    """Send one reply of a stream, and tell whether the client is still there."""
    try:
        await context.write(reply)
    except (grpc.aio.BaseError, asyncio.InvalidStateError):
        return False
    return True


async def _refuse(reply_type: type[Message], error: Exception, context: Any) -> Message:
    if not isinstance(error, YdbError):
        logger.error("The local server failed", exc_info=error)
        error = YdbError(Status.INTERNAL_ERROR, f"A bug in the local server: {error!r}")
    if error.status in _TRANSPORT_ERRORS:
        await context.abort(_TRANSPORT_ERRORS[error.status], error.message)
    return failure(reply_type, error)
