"""One coordination node: its sessions and semaphores, by the rules of YDB's `ydb/core/kesus/tablet`."""

import asyncio
from collections.abc import Callable
from typing import Protocol, TypeAlias

import attrs

from materializer.localdb.coordination.semaphore import UNLIMITED, Semaphore, Share
from materializer.localdb.protos import coordination_pb
from materializer.localdb.status import Status, YdbError

SessionRequest: TypeAlias = coordination_pb.SessionRequest

_MAX_SESSION_MILLIS = 30 * 60 * 1000
_MAX_ACQUIRE_MILLIS = 24 * 3600 * 1000
_MAX_TEXT_BYTES = 1024
_MAX_KEY_BYTES = 16
_MAX_DATA_BYTES = 1024 * 1024


@attrs.define
class NodeSession:
    """What is stored about a session of a node, which outlives the stream that opened it."""

    id: int
    timeout_millis: int
    protection_key: bytes
    seq_no: int


@attrs.define
class NodeState:
    """All that is stored about a node."""

    config: bytes
    sessions: dict[int, NodeSession] = attrs.Factory(dict)
    semaphores: dict[str, Semaphore] = attrs.Factory(dict)
    last_session_id: int = 0
    last_order_id: int = 0


class SessionClient(Protocol):
    """The stream that a session is attached to."""

    def wait_ended(self, name: str, outcome: bool | YdbError) -> None:
        """A queued acquire got the semaphore, ran out of time, or was called off."""

    def semaphore_changed(self, name: str, *, data: bool, owners: bool) -> None: ...

    def close(self, error: Exception | None = None) -> None: ...


class Node:
    """A coordination node. `save` is called after each change, before any client can have heard of it."""

    def __init__(self, state: NodeState, save: Callable[[], None]) -> None:
        self.state = state
        self.clients: dict[int, SessionClient] = {}
        self._save = save
        self._timers: dict[tuple[int, str | None], asyncio.TimerHandle] = {}  # by session and awaited semaphore

    def resume(self, grace_seconds: float) -> None:
        """Give the sessions and waiters that outlived a restart their full time again."""
        for session in self.state.sessions.values():
            self._expire_later(session, grace_seconds)
        for semaphore in self.state.semaphores.values():
            for session_id in semaphore.waiters:
                self._give_up_later(session_id, semaphore)

    def suspend(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()

    def attach(self, start: SessionRequest.SessionStart, client: SessionClient) -> int:
        """Open or resume a session, and return its id."""
        _require(start.timeout_millis <= _MAX_SESSION_MILLIS, "Session timeout is out of range")
        _require(len(start.description.encode()) <= _MAX_TEXT_BYTES, "Description is too large")
        _require(len(start.protection_key) <= _MAX_KEY_BYTES, "Protection key is too large")
        if not start.session_id:
            self.state.last_session_id += 1
            session = NodeSession(self.state.last_session_id, start.timeout_millis, start.protection_key, start.seq_no)
            self.state.sessions[session.id] = session
        elif start.session_id not in self.state.sessions:
            raise YdbError(Status.SESSION_EXPIRED, "Session does not exist")
        else:
            session = self.state.sessions[start.session_id]
            if start.seq_no < session.seq_no:
                raise YdbError(Status.BAD_SESSION, "Attach request is out of sequence")
            if session.protection_key and session.protection_key != start.protection_key:
                raise YdbError(Status.BAD_SESSION, "Attach request protection key mismatch")
            session.timeout_millis = start.timeout_millis
            session.seq_no = start.seq_no
        if previous := self.clients.pop(session.id, None):
            previous.close(YdbError(Status.BAD_SESSION, "Session stolen by another remote client"))
        self._cancel_timer(session.id, None)
        self.clients[session.id] = client
        self._save()
        return session.id

    def detach(self, session_id: int, client: SessionClient) -> None:
        if self.clients.get(session_id) is client:
            del self.clients[session_id]
            self._expire_later(self.state.sessions[session_id], 0)

    def end_session(self, session_id: int) -> None:
        """Forget a session and free all that it holds. Its stream, if any, is for the caller to close."""
        del self.state.sessions[session_id]
        self.clients.pop(session_id, None)
        self._cancel_timer(session_id, None)
        for name in list(self.state.semaphores):
            self.release(session_id, name)
        self._save()

    def acquire(self, session_id: int, request: SessionRequest.AcquireSemaphore) -> bool | None:
        """Whether the session now holds the semaphore; None if it waits in the queue."""
        _require(request.count > 0, "Acquire must have count > 0")
        in_range = request.timeout_millis <= _MAX_ACQUIRE_MILLIS or request.timeout_millis == UNLIMITED
        _require(in_range, "Acquire timeout is out of range")
        _require(len(request.data) <= _MAX_DATA_BYTES, "Acquire data is too large")
        if request.ephemeral and request.name not in self.state.semaphores:
            self.state.semaphores[request.name] = Semaphore(request.name, UNLIMITED, ephemeral=True)
        semaphore = self.find(request.name)
        if semaphore.ephemeral != request.ephemeral:
            raise YdbError(Status.PRECONDITION_FAILED, "Semaphore ephemeral mode mismatch")
        _require(request.count <= semaphore.limit, "Cannot acquire more than allowed by the semaphore")

        earlier = semaphore.owners.get(session_id) or semaphore.waiters.get(session_id)
        _require(earlier is None or request.count <= earlier.count, "Increasing count is not allowed")
        if session_id in semaphore.owners:
            owned = semaphore.owners[session_id]
            changed = (owned.count, owned.data) != (request.count, request.data)
            owned.count = request.count
            owned.data = request.data
            if changed:
                self._promote_waiters(semaphore, owners_changed=True)
            return True
        if earlier is None:
            self.state.last_order_id += 1
        else:
            self._end_wait(session_id, semaphore, _superseded())
        order_id = self.state.last_order_id if earlier is None else earlier.order_id
        semaphore.waiters[session_id] = Share(order_id, request.count, request.data, request.timeout_millis)
        self._promote_waiters(semaphore)
        if session_id in semaphore.owners:
            return True
        if request.timeout_millis == 0:
            self._give_up(session_id, semaphore)
            return False
        self._give_up_later(session_id, semaphore)
        return None

    def release(self, session_id: int, name: str) -> bool:
        semaphore = self.state.semaphores.get(name)
        if semaphore is None:
            return False
        owned = semaphore.owners.pop(session_id, None) is not None
        if semaphore.waiters.pop(session_id, None) is not None:
            self._end_wait(session_id, semaphore, _superseded())
        elif not owned:
            return False
        self._promote_waiters(semaphore, owners_changed=owned)
        return True

    def find(self, name: str) -> Semaphore:
        if name not in self.state.semaphores:
            raise YdbError(Status.NOT_FOUND, "Semaphore does not exist")
        return self.state.semaphores[name]

    def create(self, request: SessionRequest.CreateSemaphore) -> None:
        _require(request.limit > 0, "Semaphores must have limit > 0")
        _require(len(request.name.encode()) <= _MAX_TEXT_BYTES, "Semaphore name is too long")
        _require(len(request.data) <= _MAX_DATA_BYTES, "Semaphore data is too large")
        if existing := self.state.semaphores.get(request.name):
            if existing.ephemeral:
                raise YdbError(Status.PRECONDITION_FAILED, "Cannot create semaphore due to ephemeral locks")
            raise YdbError(Status.ALREADY_EXISTS, "Semaphore already exists")
        self.state.semaphores[request.name] = Semaphore(request.name, request.limit, False, request.data)
        self._save()

    def update(self, request: SessionRequest.UpdateSemaphore) -> None:
        _require(len(request.data) <= _MAX_DATA_BYTES, "Semaphore data is too large")
        semaphore = self.find(request.name)
        if semaphore.data != request.data:
            semaphore.data = request.data
            self._announce(semaphore, data=True, owners=False)
            self._save()

    def delete(self, request: SessionRequest.DeleteSemaphore) -> None:
        semaphore = self.find(request.name)
        if semaphore.ephemeral:
            raise YdbError(Status.PRECONDITION_FAILED, "Cannot delete ephemeral semaphores")
        if semaphore.in_use and not request.force:
            raise YdbError(Status.PRECONDITION_FAILED, "Semaphore not empty")
        for session_id in semaphore.waiters:
            self._end_wait(session_id, semaphore, YdbError(Status.ABORTED, "Semaphore destroyed"))
        self._remove(semaphore)
        self._save()

    def _promote_waiters(self, semaphore: Semaphore, *, owners_changed: bool = False) -> None:
        promoted = semaphore.promote_waiters()
        for session_id in promoted:
            self._end_wait(session_id, semaphore, True)
        if semaphore.ephemeral and not semaphore.in_use:
            self._remove(semaphore)
        elif promoted or owners_changed:
            self._announce(semaphore, data=False, owners=True)
        self._save()

    def _remove(self, semaphore: Semaphore) -> None:
        del self.state.semaphores[semaphore.name]
        self._announce(semaphore, data=True, owners=True)

    def _announce(self, semaphore: Semaphore, *, data: bool, owners: bool) -> None:
        for client in self.clients.values():
            client.semaphore_changed(semaphore.name, data=data, owners=owners)

    def _end_wait(self, session_id: int, semaphore: Semaphore, outcome: bool | YdbError) -> None:
        self._cancel_timer(session_id, semaphore.name)
        if client := self.clients.get(session_id):
            client.wait_ended(semaphore.name, outcome)

    def _give_up(self, session_id: int, semaphore: Semaphore) -> None:
        del semaphore.waiters[session_id]
        self._end_wait(session_id, semaphore, False)
        self._promote_waiters(semaphore)

    def _give_up_later(self, session_id: int, semaphore: Semaphore) -> None:
        millis = semaphore.waiters[session_id].timeout_millis
        if millis != UNLIMITED:
            timer = asyncio.get_running_loop().call_later(millis / 1000, self._give_up, session_id, semaphore)
            self._timers[session_id, semaphore.name] = timer

    def _expire_later(self, session: NodeSession, grace_seconds: float) -> None:
        seconds = session.timeout_millis / 1000 + grace_seconds
        self._timers[session.id, None] = asyncio.get_running_loop().call_later(seconds, self.end_session, session.id)

    def _cancel_timer(self, session_id: int, name: str | None) -> None:
        if timer := self._timers.pop((session_id, name), None):
            timer.cancel()


def _require(condition: bool, refusal: str) -> None:
    if not condition:
        raise YdbError(Status.BAD_REQUEST, refusal)


def _superseded() -> YdbError:
    return YdbError(Status.ABORTED, "Operation superseded by another request")
