"""Routes over the channels of a driver that belongs to the host application."""

from typing import Any

import ydb

from materializer.database import sdk
from materializer.database.failures import connection_lost
from materializer.database.transport import Headers, Node, Route
from materializer.errors import DatabaseError
from materializer.tuning import DatabaseTuning


class _ChannelLender(Node):
    """Poses as a stub, to be handed a channel and the headers for a call.

    A real call through the driver closes the channel after any gRPC error, which cancels the host's queries,
    and writes whole requests to the SDK's debug log.
    """

    def lend(self, request: None, timeout: float, metadata: Headers) -> Route:
        return Route(self, tuple(metadata))


class HostRouter:
    def __init__(self, driver: sdk.Driver, tuning: DatabaseTuning) -> None:
        self._driver = driver
        self._settings = ydb.BaseRequestSettings().with_timeout(tuning.host_channel_seconds)
        config = sdk.config_of(driver)
        self.database = "/" + (config.database or "").strip("/")
        secure = config.secure_channel or config.root_certificates is not None
        self.url = f"{'grpcs' if secure else 'grpc'}://{config.endpoint}{self.database}"

    async def route(self, node_id: int = 0) -> Route:
        node: Any = sdk.EndpointKey(None, node_id) if node_id else None  # type: ignore[no-untyped-call]
        try:
            lent = await self._driver(None, _ChannelLender, "lend", settings=self._settings, preferred_endpoint=node)
        except TimeoutError:
            raise connection_lost("the application's driver has no connection to YDB") from None
        except Exception as error:
            if type(error) is ydb.Error:
                raise DatabaseError(f"The application's driver cannot be used: {error}", "CONNECTION_LOST") from None
            raise connection_lost(f"the application's driver failed: {error}") from error
        return Route(lent.node, lent.headers, self._report)

    def _report(self, route: Route, error: DatabaseError) -> None:
        if error.status == "CONNECTION_LOST":
            sdk.rediscover(self._driver)
