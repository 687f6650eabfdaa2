"""The Coordination service."""

from collections.abc import AsyncGenerator, AsyncIterator

from materializer.localdb.coordination.coordinator import Coordinator
from materializer.localdb.coordination.node import SessionRequest
from materializer.localdb.coordination.stream import SessionResponse, SessionStream
from materializer.localdb.namespace import Namespace
from materializer.localdb.protos import coordination_pb
from materializer.localdb.rights import Right
from materializer.localdb.rpc import Caller


class CoordinationService:
    """The methods of `Ydb.Coordination.V1.CoordinationService`: nodes, and the stream of a session."""

    def __init__(self, coordinator: Coordinator, namespace: Namespace) -> None:
        self._coordinator = coordinator
        self._namespace = namespace

    def session(self, requests: AsyncIterator[SessionRequest], caller: Caller) -> AsyncGenerator[SessionResponse, None]:
        return SessionStream(self._coordinator, self._namespace).run(requests)

    async def create_node(self, request: coordination_pb.CreateNodeRequest, caller: Caller) -> None:
        self._namespace.require_to_create(request.path, Right.CREATE_TABLE)
        self._coordinator.create(request.path, request.config, caller.user)

    async def alter_node(self, request: coordination_pb.AlterNodeRequest, caller: Caller) -> None:
        self._namespace.require(self._namespace.get(request.path), Right.ALTER_SCHEMA)
        self._coordinator.alter(request.path, request.config)

    async def drop_node(self, request: coordination_pb.DropNodeRequest, caller: Caller) -> None:
        self._namespace.require(self._namespace.get(request.path), Right.REMOVE_SCHEMA)
        self._coordinator.drop(request.path)

    async def describe_node(
        self, request: coordination_pb.DescribeNodeRequest, caller: Caller
    ) -> coordination_pb.DescribeNodeResult:
        entry = self._namespace.get_to_describe(request.path)
        result = coordination_pb.DescribeNodeResult(config=self._coordinator.config(request.path))
        result.self.CopyFrom(self._namespace.describe(entry))
        return result
