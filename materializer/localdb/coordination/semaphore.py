"""A counting semaphore with a first-come queue."""

import attrs

from materializer.localdb.protos import coordination_pb

UNLIMITED = 2**64 - 1


@attrs.define
class Share:
    """What one session holds or waits for."""

    order_id: int
    count: int
    data: bytes
    timeout_millis: int


@attrs.define
class Semaphore:
    """A semaphore with its owners and its queue. An ephemeral one exists only while it is in use."""

    name: str
    limit: int
    ephemeral: bool
    data: bytes = b""
    owners: dict[int, Share] = attrs.Factory(dict)  # by session id
    waiters: dict[int, Share] = attrs.Factory(dict)  # by session id, in the order of arrival

    @property
    def count(self) -> int:
        return sum(share.count for share in self.owners.values())

    @property
    def in_use(self) -> bool:
        return bool(self.owners or self.waiters)

    def promote_waiters(self) -> list[int]:
        """Make owners of the waiters at the head of the queue that fit, and return their sessions."""
        promoted = []
        for session_id, share in list(self.waiters.items()):
            if self.count + share.count > self.limit:
                break
            self.owners[session_id] = self.waiters.pop(session_id)
            promoted.append(session_id)
        return promoted

    def describe(self, *, owners: bool, waiters: bool) -> coordination_pb.SemaphoreDescription:
        described = coordination_pb.SemaphoreDescription(
            name=self.name, data=self.data, count=self.count, limit=self.limit, ephemeral=self.ephemeral
        )
        if owners:
            for session_id, share in self.owners.items():
                described.owners.add(session_id=session_id, order_id=share.order_id, count=share.count, data=share.data)
        if waiters:
            for session_id, share in self.waiters.items():
                described.waiters.add(session_id=session_id, **attrs.asdict(share))
        return described
