"""Links over channels of our own, to the nodes that YDB lists.

The SDK's driver would do this, but it hides why discovery failed and leaks a channel for each failed try.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator

import anyio
import grpc

from materializer.database import sdk
from materializer.database.credentials import Credentials
from materializer.database.failures import TransientError
from materializer.database.retries import Backoff
from materializer.database.tasks import attempt
from materializer.database.transport import TOKEN_HEADER, Link, Node
from materializer.errors import DatabaseError
from materializer.tuning import DatabaseTuning

log = logging.getLogger("materializer.database")

_DISCOVERY_SECONDS = 5


class Dialer:
    """The maker of channels to one database, all with the same TLS settings."""

    def __init__(
        self, address: str, database: str, *, secure: bool, certificates: bytes | None, tuning: DatabaseTuning
    ) -> None:
        self.database = database
        self.secure = secure or certificates is not None
        self.headers = (("x-ydb-database", database), sdk.build_info_header(()))  # type: ignore[no-untyped-call]
        self._config = sdk.DriverConfig(
            f"{'grpcs' if self.secure else 'grpc'}://{address}",
            database,
            root_certificates=certificates,
            primary_user_agent="ydb-materializer",
            channel_options=[
                # By default gRPC waits up to two minutes before it tries a restarted server again.
                ("grpc.initial_reconnect_backoff_ms", 100),
                ("grpc.max_reconnect_backoff_ms", 1000),
                ("grpc.use_local_subchannel_pool", 1),
                ("grpc.keepalive_time_ms", round(tuning.keepalive_silence_seconds * 1000)),
                ("grpc.keepalive_timeout_ms", round(tuning.keepalive_answer_seconds * 1000)),
                # Without this, gRPC waits a minute for the answer whatever the keepalive time-out is.
                ("grpc.http2.ping_timeout_ms", round(tuning.keepalive_answer_seconds * 1000)),
            ],
        )

    def dial(self, address: str, options: sdk.EndpointOptions | None = None) -> Node:
        return Node(sdk.channel_factory(address, self._config, grpc.aio, options))  # type: ignore[no-untyped-call]

    @contextlib.asynccontextmanager
    async def entry(self) -> AsyncIterator[Link]:
        """A link without a token to the configured address, for logging in and for listing the nodes."""
        node = self.dial(self._config.endpoint)
        try:
            yield Link(node, self.headers)
        finally:
            await node.channel.close(None)


class DiscoveryLinkProvider:
    """The provider of links over our own channels. It takes the nodes that are up in turn, the nearby ones first."""

    def __init__(
        self, dialer: Dialer, credentials: Credentials, tuning: DatabaseTuning, *, prefer_local_dc: bool
    ) -> None:
        self._tuning = tuning
        self._dialer = dialer
        self._credentials = credentials
        self._prefer_local_dc = prefer_local_dc
        self._by_address: dict[str, Node] = {}
        self._by_id: dict[int, list[Node]] = {}
        self._nearby: list[Node] = []
        self._turns = itertools.count()
        self._refresh_due = asyncio.Event()

    @property
    def addresses(self) -> list[str]:
        return list(self._by_address)

    async def link(self, node_id: int = 0) -> Link:
        token = await self._credentials.token()
        return self._link_to(self._choose(node_id), token)

    def _link_to(self, node: Node, token: str) -> Link:
        ticket = ((TOKEN_HEADER, token),) if token else ()
        return Link(node, self._dialer.headers + ticket, self._report)

    def _choose(self, node_id: int) -> Node:
        everywhere = list(self._by_address.values())
        for candidates in (self._by_id.get(node_id, []), self._nearby, everywhere):
            if usable := [node for node in candidates if not _is_down(node)]:
                return usable[next(self._turns) % len(usable)]
        # The call will fail at once, with gRPC's account of the cause.
        return everywhere[next(self._turns) % len(everywhere)]

    def _report(self, link: Link, error: DatabaseError) -> None:
        if error.status == "UNAUTHENTICATED":
            self._credentials.reject(link.token)
        elif error.status == "CONNECTION_LOST":
            self._refresh_due.set()

    async def discover(self, timeout: float) -> None:
        token = await self._credentials.token()
        async with self._dialer.entry() as entry:
            listing = await self._link_to(entry.node, token).operation(
                sdk.DiscoveryServiceStub,
                "ListEndpoints",
                sdk.ydb_discovery_pb2.ListEndpointsRequest(database=self._dialer.database),
                sdk.ydb_discovery_pb2.ListEndpointsResult(),
                timeout,
            )
        endpoints = [sdk.EndpointInfo(info) for info in listing.endpoints if info.ssl == self._dialer.secure]  # type: ignore[arg-type]
        if not endpoints:
            kind = "with" if self._dialer.secure else "without"
            raise TransientError(f"the server lists no node {kind} TLS for this database", "UNAVAILABLE")
        location = None
        if self._prefer_local_dc and len({endpoint.location for endpoint in endpoints}) > 1:
            location = await sdk.detect_local_dc(endpoints, timeout=1) or listing.self_location
        await self._replace_nodes(endpoints, location)

    async def _replace_nodes(self, endpoints: list[sdk.EndpointInfo], location: str | None) -> None:
        former = self._by_address
        self._by_address = {}
        self._by_id = {}
        self._nearby = []
        for endpoint in endpoints:
            for address, options in endpoint.endpoints_with_options():
                node = self._by_address.get(address) or former.pop(address, None) or self._dialer.dial(address, options)
                self._by_address[address] = node
                if endpoint.node_id:
                    self._by_id.setdefault(endpoint.node_id, []).append(node)
                if endpoint.location == location:
                    self._nearby.append(node)
        for node in former.values():
            await node.channel.close(None)

    async def refresh_for_ever(self) -> None:
        """List the nodes again at intervals, and soon after a connection is lost."""
        backoff = Backoff()
        while True:
            await anyio.sleep(self._tuning.shortest_node_refresh_seconds)
            with anyio.move_on_after(self._tuning.node_refresh_seconds):
                await self._refresh_due.wait()
            self._refresh_due.clear()
            try:
                await attempt(self.discover(_DISCOVERY_SECONDS), _DISCOVERY_SECONDS)
                backoff.reset()
            except DatabaseError as error:
                log.debug("Cannot list the nodes of %s: %s", self._dialer.database, error)
                self._refresh_due.set()
                await backoff.wait(error)

    async def close(self) -> None:
        for node in self._by_address.values():
            await node.channel.close(None)


def _is_down(node: Node) -> bool:
    return node.channel.get_state() is grpc.ChannelConnectivity.TRANSIENT_FAILURE
