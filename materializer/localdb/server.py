"""The server object: it owns the state, and puts the services on a loopback port.

State that outlives a restart is built once, in `State.__init__`. Services are built anew by `_add_services` at every
start, so whatever they hold (sessions, open transactions) is lost with the connections. To add a service, write a
class as `rpc.py` describes, give it the parts of the state that it needs, and add it to the router there.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self

import grpc

from materializer.localdb import protos
from materializer.localdb.access import Access
from materializer.localdb.clock import Clock
from materializer.localdb.coordination.coordinator import Coordinator
from materializer.localdb.disk import Disk
from materializer.localdb.namespace import Namespace
from materializer.localdb.options import DATABASE, HOST, JOIN_LIMIT_BYTES, Options, Tls
from materializer.localdb.rpc import Router
from materializer.localdb.services.auth import AuthService
from materializer.localdb.services.coordination import CoordinationService
from materializer.localdb.services.discovery import DiscoveryService
from materializer.localdb.services.query import QueryService
from materializer.localdb.services.scheme import SchemeService
from materializer.localdb.services.table import TableService
from materializer.localdb.services.topic import TopicService
from materializer.localdb.shard_clocks import ShardClocks
from materializer.localdb.state_faults import Faults
from materializer.localdb.status import StartError
from materializer.localdb.tables.catalog import Catalog
from materializer.localdb.tables.expiry import expire_rows_forever
from materializer.localdb.tables.sessions import Sessions
from materializer.localdb.tables.transaction import Transactions
from materializer.localdb.topics.broker import Broker
from materializer.localdb.topics.topic import TopicContext
from materializer.localdb.yql.log import QueryLog
from materializer.localdb.yql.runner import Runner

_MAX_MESSAGE_BYTES = 64_000_000
_GRPC_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or two servers would share a port, each getting some of the connections
    ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.http2.max_ping_strikes", 0),  # the SDKs send keepalive pings more often than gRPC tolerates
)


class State:
    """All that a restart keeps."""

    def __init__(self, options: Options, disk: Disk) -> None:
        self.disk = disk
        self.clock = Clock(disk)
        self.shard_clocks = ShardClocks(self.clock)
        self.namespace = Namespace(disk, self.clock)
        self.broker = Broker(TopicContext(options, disk, self.clock, self.shard_clocks, self.namespace))
        self.catalog = Catalog(Transactions(disk, self.clock, self.shard_clocks, self.namespace), self.broker)
        self.coordinator = Coordinator(disk, self.namespace)
        self.access = Access(options, disk, self.namespace)
        self.faults = Faults(options.seed, self.catalog, self.coordinator, self.access)
        self.runner = Runner(options, self.catalog, self.faults)


class LocalServer:
    """A strict imitation of YDB. Its public subclass, in `materializer.testing`, describes the arguments."""

    def __init__(
        self,
        port: int = 0,
        data: str | os.PathLike[str] | None = None,
        cdc_delay: float = 0.05,
        barrier_interval: float | None = None,
        partitions: int | None = 3,
        require_declare: bool = False,
        seed: int = 0,
        users: Mapping[str, str] | None = None,
        token_seconds: float = 12 * 3600,
        tls: Tls | None = None,
        *,
        join_limit_bytes: int | None = JOIN_LIMIT_BYTES,
        check_rights: bool = False,
        admins: Collection[str] = ("root",),
        feed_quota: bool = False,
        expire_rows: bool = False,
    ) -> None:
        self.options = Options(
            port=port,
            data=None if data is None else Path(data),
            cdc_delay=cdc_delay,
            barrier_interval=barrier_interval,
            partitions=partitions,
            require_declare=require_declare,
            seed=seed,
            users=users,
            token_seconds=token_seconds,
            tls=tls,
            join_limit_bytes=join_limit_bytes,
            check_rights=check_rights,
            admins=admins,
            feed_quota=feed_quota,
            expire_rows=expire_rows,
        )
        self.port = port
        self._state: State | None = None
        self._serving: tuple[grpc.aio.Server, Router] | None = None
        self._expiry: asyncio.Task[None] | None = None

    @property
    def endpoint(self) -> str:
        """The address without the database, such as `grpc://127.0.0.1:40123`, for a `ydb.aio.Driver`."""
        return f"{'grpcs' if self.options.tls else 'grpc'}://{HOST}:{self.port}"

    @property
    def url(self) -> str:
        """The address with the database, such as `grpc://127.0.0.1:40123/local`, for a `Config`."""
        return self.endpoint + DATABASE

    @property
    def state(self) -> State:
        """All that a restart keeps. Its contents are internal, and may change in any release."""
        if self._state is None:
            raise RuntimeError("The local server has not been started")
        return self._state

    @property
    def faults(self) -> Faults:
        """The faults that a test can bring about, such as `faults.fail_queries("UPSERT", "UNAVAILABLE")`."""
        return self.state.faults

    @property
    def queries(self) -> QueryLog:
        """The latest queries, and the rows that queries have read and written."""
        return self.state.runner.log

    @property
    def barrier_writes(self) -> dict[str, int]:
        """By feed, as `table/feed`: the writes that its barriers would so far have cost YDB."""
        topics = self.state.broker.topics
        for topic in topics:
            topic.catch_up()
        return {topic.path.removeprefix(f"{DATABASE}/"): topic.barrier_writes for topic in topics}

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> None:
        """Begin to serve; after `stop`, on the same port and with the same data."""
        if self._serving is not None:
            return
        if self._state is not None:
            await self._serve()
            return
        with contextlib.ExitStack() as on_error:
            disk = Disk(self.options.data)
            on_error.callback(disk.close)
            on_error.callback(setattr, self, "_state", None)
            self._state = State(self.options, disk)
            await self._serve()
            on_error.pop_all()

    async def stop(self) -> None:
        """Begin an outage: drop every connection, query session and open transaction, and keep the data."""
        if self._serving is None:
            return
        server, router = self._serving
        self._serving = None
        await server.stop(grace=None)
        await router.cancel_calls()
        if self._expiry is not None:
            self._expiry.cancel()
            await asyncio.wait([self._expiry])
        await self.faults.drop_late_calls()
        self.state.broker.suspend()
        self.state.coordinator.suspend()

    async def restart(self) -> None:
        """Does `stop`, and then `start`."""
        await self.stop()
        await self.start()

    async def close(self) -> None:
        """Stop for good, and let go of the data folder."""
        try:
            await self.stop()
        finally:
            if self._state is not None:
                self._state.disk.close()
                self._state = None

    async def _serve(self) -> None:
        server = grpc.aio.server(options=_GRPC_OPTIONS)
        self.port = self._bind(server)
        router = Router(self.faults, self.state.access.admit)
        self._add_services(router, self.state)
        server.add_generic_rpc_handlers(router.handlers)
        self._serving = server, router
        self.state.broker.resume()
        self.state.coordinator.resume()
        if self.options.expire_rows:
            self._expiry = asyncio.create_task(expire_rows_forever(self.state.catalog))
        await server.start()

    def _add_services(self, router: Router, state: State) -> None:
        router.add(protos.discovery_v1, DiscoveryService(self.port, ssl=self.options.tls is not None))
        router.add(protos.auth_v1, AuthService(state.access))
        sessions = Sessions(state.catalog.transactions)
        router.add(protos.query_v1, QueryService(state.runner, sessions, state.faults, self.options.limits))
        router.add(protos.table_v1, TableService(state.catalog, state.runner, sessions))
        router.add(protos.scheme_v1, SchemeService(state.catalog))
        router.add(protos.topic_v1, TopicService(state.broker, state.namespace, state.access, state.disk))
        router.add(protos.coordination_v1, CoordinationService(state.coordinator, state.namespace))

    def _bind(self, server: grpc.aio.Server) -> int:
        address = f"{HOST}:{self.port}"
        tls = self.options.tls
        try:
            # Try the port first: gRPC would log a page of its own to standard error and raise without the reason.
            socket.create_server((HOST, self.port)).close()
            if tls is None:
                return server.add_insecure_port(address)
            return server.add_secure_port(address, grpc.ssl_server_credentials([(tls.private_key, tls.certificate)]))
        except OSError as error:
            raise StartError(f"Cannot listen on {address}: {os.strerror(error.errno or 0)}") from None
        except RuntimeError as error:
            hint = "; check the TLS certificate and key" if tls else ""
            raise StartError(f"Cannot listen on {address}{hint}") from error
