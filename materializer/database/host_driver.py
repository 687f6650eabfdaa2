"""Links over the channels of a driver that belongs to the host application."""

from typing import Any

import ydb

from materializer.database import sdk
from materializer.database.failures import connection_lost
from materializer.database.transport import Headers, Link, Node
from materializer.errors import DatabaseError
from materializer.tuning import DatabaseTuning


class _PretendStub(Node):
    """A stub that makes no call, and serves only to be handed a channel and the headers for one.

    A real call through the driver closes the channel after any gRPC error, which cancels the host's queries,
    and writes whole requests to the SDK's debug log.
    """

    def make_link(self, request: None, timeout: float, metadata: Headers) -> Link:
        return Link(self, tuple(metadata))


class HostLinkProvider:
    """The provider of links over the host's driver, with its channels and its credentials."""

    def __init__(self, driver: sdk.Driver, tuning: DatabaseTuning) -> None:
        self._driver = driver
        self._settings = ydb.BaseRequestSettings().with_timeout(tuning.host_channel_seconds)
        config = sdk.config_of(driver)
        self.database = "/" + (config.database or "").strip("/")
        secure = config.secure_channel or config.root_certificates is not None
        self.url = f"{'grpcs' if secure else 'grpc'}://{config.endpoint}{self.database}"

    async def link(self, node_id: int = 0) -> Link:
        node: Any = sdk.EndpointKey(None, node_id) if node_id else None  # type: ignore[no-untyped-call]
        try:
            link = await self._driver(None, _PretendStub, "make_link", settings=self._settings, preferred_endpoint=node)
        except TimeoutError:
            raise connection_lost("the application's driver has no connection to YDB") from None
        except Exception as error:
            if type(error) is ydb.Error:
                raise DatabaseError(f"The application's driver cannot be used: {error}", "CONNECTION_LOST") from None
            raise connection_lost(f"the application's driver failed: {error}") from error
        return Link(link.node, link.headers, self._report)

    def _report(self, link: Link, error: DatabaseError) -> None:
        if error.status == "CONNECTION_LOST":
            sdk.rediscover(self._driver)
