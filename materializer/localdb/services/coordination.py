"""The Coordination service."""

from collections.abc import AsyncGenerator, AsyncIterator

from materializer.localdb.coordination.coordinator import Coordinator
from materializer.localdb.coordination.node import Ask
from materializer.localdb.coordination.stream import Answer, SessionStream
from materializer.localdb.namespace import Namespace
from materializer.localdb.protos import coordination_pb
from materializer.localdb.rights import Right
from materializer.localdb.rpc import Call


class CoordinationService:
    def __init__(self, coordinator: Coordinator, namespace: Namespace) -> None:
        self._coordinator = coordinator
        self._namespace = namespace

    def session(self, requests: AsyncIterator[Ask], call: Call) -> AsyncGenerator[Answer, None]:
        return SessionStream(self._coordinator, self._namespace).run(requests)

    async def create_node(self, request: coordination_pb.CreateNodeRequest, call: Call) -> None:
        self._namespace.require_to_create(request.path, Right.CREATE_TABLE)
        self._coordinator.create(request.path, request.config, call.user)

    async def alter_node(self, request: coordination_pb.AlterNodeRequest, call: Call) -> None:
        self._namespace.require(self._namespace.get(request.path), Right.ALTER_SCHEMA)
        self._coordinator.alter(request.path, request.config)

    async def drop_node(self, request: coordination_pb.DropNodeRequest, call: Call) -> None:
        self._namespace.require(self._namespace.get(request.path), Right.REMOVE_SCHEMA)
        self._coordinator.drop(request.path)

    async def describe_node(
        self, request: coordination_pb.DescribeNodeRequest, call: Call
    ) -> coordination_pb.DescribeNodeResult:
        entry = self._namespace.get_to_describe(request.path)
        result = coordination_pb.DescribeNodeResult(config=self._coordinator.config(request.path))
        result.self.CopyFrom(self._namespace.describe(entry))
        return result
