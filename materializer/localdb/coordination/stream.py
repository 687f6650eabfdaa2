"""One Session call. The rules are those of YDB's `ydb/services/kesus/grpc_service.cpp`."""

import asyncio
import itertools
from typing import Any, TypeAlias

from materializer.localdb.coordination.coordinator import Coordinator
from materializer.localdb.coordination.node import Node, SessionRequest
from materializer.localdb.duplex import Duplex
from materializer.localdb.namespace import Namespace
from materializer.localdb.protos import coordination_pb
from materializer.localdb.rights import NO_RIGHTS, Right
from materializer.localdb.status import Status, YdbError

SessionResponse: TypeAlias = coordination_pb.SessionResponse

_MIN_PING_SECONDS = 0.01
_MAX_PING_SECONDS = 5.0
_NEEDS = {  # the right that a request takes, and what its refusal calls it
    "acquire_semaphore": (Right.UPDATE_ROW, "Write"),
    "release_semaphore": (Right.UPDATE_ROW, "Write"),
    "describe_semaphore": (Right.SELECT_ROW, "Read"),
    "create_semaphore": (Right.UPDATE_ROW, "Create"),
    "update_semaphore": (Right.UPDATE_ROW, "Update"),
    "delete_semaphore": (Right.ERASE_ROW, "Delete"),
}


class SessionStream(Duplex[SessionRequest, SessionResponse]):
    """The server's end of a coordination session's stream.

    Watches and the requests behind queued acquires belong to the stream, so a resumed session has none.
    """

    def __init__(self, coordinator: Coordinator, namespace: Namespace) -> None:
        super().__init__()
        self._coordinator = coordinator
        self._namespace = namespace
        self._rights = NO_RIGHTS  # as they were when the stream began
        self._node: Node | None = None
        self._session_id = 0
        self._pings = itertools.count(1)
        self._unanswered_ping = 0
        self._ping_timer: asyncio.TimerHandle | None = None
        self._queued: dict[str, int] = {}  # request ids by semaphore
        self._watches: dict[str, SessionRequest.DescribeSemaphore] = {}

    def handle(self, request: SessionRequest) -> None:
        kind = request.WhichOneof("request")
        if self._node is None:
            if kind != "session_start":
                raise YdbError(Status.INVALID_ARGUMENT, "First message must be a SessionStart")
            self._start(request.session_start)
        elif kind == "ping":
            self.send(SessionResponse(pong=SessionResponse.PingPong(opaque=request.ping.opaque)))
        elif kind == "pong":
            if request.pong.opaque != self._unanswered_ping:
                raise YdbError(Status.BAD_REQUEST, "Pong data mismatch")
            self._unanswered_ping = 0
        elif kind == "session_start":
            raise YdbError(Status.BAD_REQUEST, "Session cannot be started twice")
        elif kind == "session_stop":
            self._node.end_session(self._session_id)
            self.send(SessionResponse(session_stopped=SessionResponse.SessionStopped(session_id=self._session_id)))
            self.close()
        elif kind is None or kind.startswith("unsupported"):
            raise YdbError(Status.BAD_REQUEST, "Empty or unsupported request")
        else:
            operation = getattr(request, kind)
            right, word = _NEEDS[kind]
            try:
                if right not in self._rights:
                    raise YdbError(Status.UNAUTHORIZED, f"{word} permission denied")
                outcome = self._operate(self._node, operation)
            except YdbError as error:
                self._refuse(kind, operation.req_id, error)
            else:
                if outcome is not None:
                    self._answer(kind, operation.req_id, **outcome)

    def on_close(self) -> None:
        if self._ping_timer is not None:
            self._ping_timer.cancel()
        if self._node is not None:
            self._node.detach(self._session_id, self)

    def wait_ended(self, name: str, outcome: bool | YdbError) -> None:
        if name not in self._queued:
            return
        if isinstance(outcome, YdbError):
            self._refuse("acquire_semaphore", self._queued.pop(name), outcome)
        else:
            self._answer("acquire_semaphore", self._queued.pop(name), acquired=outcome)

    def semaphore_changed(self, name: str, *, data: bool, owners: bool) -> None:
        watch = self._watches.get(name)
        if watch is not None and ((data and watch.watch_data) or (owners and watch.watch_owners)):
            self._end_watch(name, data=data, owners=owners)

    def _start(self, start: SessionRequest.SessionStart) -> None:
        node = self._coordinator.get(start.path)
        self._rights = self._namespace.rights(self._namespace.get(start.path))
        if not self._rights & (Right.SELECT_ROW | Right.UPDATE_ROW | Right.ERASE_ROW):
            raise YdbError(Status.UNAUTHORIZED, "User has no access to the coordination node")
        self._session_id = node.attach(start, self)
        self._node = node
        self.send(SessionResponse(session_started=SessionResponse.SessionStarted(session_id=self._session_id)))
        self._ping(min(max(start.timeout_millis / 3000, _MIN_PING_SECONDS), _MAX_PING_SECONDS))

    def _ping(self, period: float) -> None:
        loop = asyncio.get_running_loop()
        if not self._unanswered_ping:
            self._unanswered_ping = next(self._pings)
            self.send(SessionResponse(ping=SessionResponse.PingPong(opaque=self._unanswered_ping)))
        # A late tick means that this server was busy, say with a long query: the pong may be waiting unread.
        elif self._ping_timer is not None and loop.time() - self._ping_timer.when() < period / 2:
            self.close(YdbError(Status.TIMEOUT, "Client ping timeout"))
            return
        self._ping_timer = loop.call_later(period, self._ping, period)

    def _operate(self, node: Node, operation: object) -> dict[str, Any] | None:
        """Do what is asked to a semaphore. Return the members of the result, or None if that comes later."""
        match operation:
            case SessionRequest.AcquireSemaphore():
                acquired = node.acquire(self._session_id, operation)
                if acquired is not None:
                    return {"acquired": acquired}
                self._queued[operation.name] = operation.req_id
                self.send(
                    SessionResponse(
                        acquire_semaphore_pending=SessionResponse.AcquireSemaphorePending(req_id=operation.req_id)
                    )
                )
                return None
            case SessionRequest.ReleaseSemaphore():
                return {"released": node.release(self._session_id, operation.name)}
            case SessionRequest.DescribeSemaphore():
                return self._describe(node, operation)
            case SessionRequest.CreateSemaphore():
                node.create(operation)
            case SessionRequest.UpdateSemaphore():
                node.update(operation)
            case SessionRequest.DeleteSemaphore():
                node.delete(operation)
        return {}

    def _describe(self, node: Node, request: SessionRequest.DescribeSemaphore) -> dict[str, Any]:
        description = node.find(request.name).describe(owners=request.include_owners, waiters=request.include_waiters)
        watches = request.watch_data or request.watch_owners
        if watches:
            if request.name in self._watches:
                self._end_watch(request.name, data=False, owners=False)
            self._watches[request.name] = request
        return {"semaphore_description": description, "watch_added": watches}

    def _end_watch(self, name: str, *, data: bool, owners: bool) -> None:
        request_id = self._watches.pop(name).req_id
        change = SessionResponse.DescribeSemaphoreChanged(req_id=request_id, data_changed=data, owners_changed=owners)
        self.send(SessionResponse(describe_semaphore_changed=change))

    def _answer(self, kind: str, request_id: int, status: Status = Status.SUCCESS, **members: Any) -> None:
        result: dict[str, Any] = {f"{kind}_result": {"req_id": request_id, "status": status, **members}}
        self.send(SessionResponse(**result))

    def _refuse(self, kind: str, request_id: int, error: YdbError) -> None:
        self._answer(kind, request_id, error.status, issues=[error.issue()])
