"""All the coordination nodes of the database."""

import msgspec

from materializer.localdb.coordination.node import Node, NodeState
from materializer.localdb.disk import Disk
from materializer.localdb.namespace import Kind, Namespace
from materializer.localdb.protos import coordination_pb
from materializer.localdb.status import Status, YdbError

_SPACE = "coordination"
_DEFAULT_GRACE_MILLIS = 10_000
_MIN_GRACE_MILLIS = 1_000
_MAX_GRACE_MILLIS = 30_000


class Coordinator:
    """The coordination nodes, by path. A new process on old data is like YDB's change of a node's leader."""

    def __init__(self, disk: Disk, namespace: Namespace) -> None:
        self._disk = disk
        self._namespace = namespace
        self._nodes: dict[int, Node] = {}
        self._leader_is_new = True
        for key, value in disk.items(_SPACE):
            self._open(int(key), msgspec.msgpack.decode(value, type=NodeState))

    @property
    def nodes(self) -> list[Node]:
        return list(self._nodes.values())

    def get(self, path: str) -> Node:
        return self._nodes[self._namespace.get(path, Kind.COORDINATION_NODE).id]

    def create(self, path: str, config: coordination_pb.Config, owner: str) -> None:
        existing = self._namespace.find(path)
        if existing and existing.kind is Kind.COORDINATION_NODE:
            return  # YDB accepts a repeated CreateNode, and keeps the first configuration.
        with self._disk.transaction():
            entry = self._namespace.create(path, Kind.COORDINATION_NODE, owner)
            self._open(entry.id, NodeState(config.SerializeToString()))
            self._save(entry.id)

    def config(self, path: str) -> coordination_pb.Config:
        return coordination_pb.Config.FromString(self.get(path).state.config)

    def alter(self, path: str, changes: coordination_pb.Config) -> None:
        config = self.config(path)
        config.MergeFrom(changes)
        self.get(path).state.config = config.SerializeToString()
        self._save(self._namespace.get(path).id)

    def drop(self, path: str) -> None:
        entry = self._namespace.get(path, Kind.COORDINATION_NODE)
        with self._disk.transaction():
            self._namespace.remove(path)
            self._disk.delete(_SPACE, str(entry.id).encode())
        node = self._nodes.pop(entry.id)
        for client in list(node.clients.values()):
            client.close(YdbError(Status.UNAVAILABLE, "The coordination node was dropped"))
        node.suspend()

    def resume(self) -> None:
        for node in self._nodes.values():
            configured = coordination_pb.Config.FromString(node.state.config).session_grace_period_millis
            grace = min(max(configured or _DEFAULT_GRACE_MILLIS, _MIN_GRACE_MILLIS), _MAX_GRACE_MILLIS)
            node.resume(grace / 1000 if self._leader_is_new else 0)
        self._leader_is_new = False

    def suspend(self) -> None:
        for node in self._nodes.values():
            node.suspend()

    def _open(self, entry_id: int, state: NodeState) -> None:
        self._nodes[entry_id] = Node(state, lambda: self._save(entry_id))

    def _save(self, entry_id: int) -> None:
        if self._disk.durable:
            self._disk.put(_SPACE, str(entry_id).encode(), msgspec.msgpack.encode(self._nodes[entry_id].state))
