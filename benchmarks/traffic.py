"""A local server that counts its gRPC calls, and the messages of the streams that stay open."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import grpc

from materializer.localdb import LocalServer, protos
from materializer.localdb.rpc import Router
from materializer.localdb.server import State
from materializer.localdb.services.discovery import DiscoveryService


class CountingHandler(grpc.GenericRpcHandler):
    """One service's handler, which counts by the name of the method."""

    def __init__(self, inner: grpc.GenericRpcHandler, server: "CountingServer") -> None:
        self._inner = inner
        self._server = server

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        if (handler := self._inner.service(handler_call_details)) is None:
            return None
        method = handler_call_details.method.rpartition("/")[2]
        self._server.calls[method] += 1
        if not handler.request_streaming:
            return handler
        self._server.streams[method] += 1
        return handler._replace(
            request_deserializer=self._counted(handler.request_deserializer, f"{method} in"),
            response_serializer=self._counted(handler.response_serializer, f"{method} out"),
        )

    def _counted(self, convert: Callable[[Any], Any], name: str) -> Callable[[Any], Any]:
        def count(message: Any) -> Any:
            self._server.messages[name] += 1
            return convert(message)

        return count


class CountingServer(LocalServer):
    """`streams` are those of the `calls` that go both ways: feeds and coordination. `messages` are theirs.

    With a `proxy_port`, discovery names that, so that a client is not led around the proxy.
    """

    def __init__(self, cdc_delay: float, proxy_port: int = 0) -> None:
        super().__init__(cdc_delay=cdc_delay)
        self._proxy_port = proxy_port
        self.calls: Counter[str] = Counter()
        self.streams: Counter[str] = Counter()
        self.messages: Counter[str] = Counter()

    @property
    def traffic(self) -> dict[str, Counter[str]]:
        return {"calls": self.calls, "streams": self.streams, "messages": self.messages}

    def _add_services(self, router: Router, state: State) -> None:
        if self._proxy_port:  # Of two handlers for one service, the first answers.
            router.add(protos.discovery_v1, DiscoveryService(self._proxy_port, ssl=False))
        super()._add_services(router, state)
        router.handlers[:] = [CountingHandler(handler, self) for handler in router.handlers]
