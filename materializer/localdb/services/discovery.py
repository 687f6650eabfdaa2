"""The Discovery service: a cluster of one node."""

from materializer.localdb.access import is_our_database
from materializer.localdb.options import DATABASE, HOST, NODE_ID
from materializer.localdb.protos import discovery_pb
from materializer.localdb.rpc import Caller
from materializer.localdb.status import Status, YdbError

_LOCATION = "local"


class DiscoveryService:
    """The methods of `Ydb.Discovery.V1.DiscoveryService`."""

    def __init__(self, port: int, *, ssl: bool) -> None:
        self._endpoint = discovery_pb.EndpointInfo(
            address=HOST, port=port, ssl=ssl, node_id=NODE_ID, location=_LOCATION
        )

    async def list_endpoints(
        self, request: discovery_pb.ListEndpointsRequest, caller: Caller
    ) -> discovery_pb.ListEndpointsResult:
        if not is_our_database(request.database):
            raise YdbError(Status.NOT_FOUND, f"Requested database not exists; the local server has {DATABASE}")
        return discovery_pb.ListEndpointsResult(endpoints=[self._endpoint], self_location=_LOCATION)

    async def who_am_i(self, request: discovery_pb.WhoAmIRequest, caller: Caller) -> discovery_pb.WhoAmIResult:
        return discovery_pb.WhoAmIResult(user=caller.user)
