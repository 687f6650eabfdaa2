"""A pool of Query service sessions."""

import asyncio
import contextlib

from materializer.database import sdk
from materializer.database.failures import TransientError, check, connection_lost, timed_out
from materializer.database.sdk import ydb_query_pb2
from materializer.database.tasks import finish
from materializer.database.transport import Link, Transport, closed_error, read_message
from materializer.errors import DatabaseError

_CREATE_SECONDS = 10
_DELETE_SECONDS = 2
_CLOSE_SECONDS = 0.8


class Session:
    """A session of the Query service, from before it is created until it is deleted."""

    def __init__(self) -> None:
        self.id = ""
        self.node_id = 0
        self.error: Exception | None = None
        self.decided = asyncio.Event()  # It is ready for use, or `error` says why it never will be.
        self.draining = False  # The server has asked us to leave it after the current transaction.
        self.discarded = asyncio.Event()


class SessionPool:
    """The sessions of one connection.

    Each has a task that creates, watches and deletes it, so a caller that gives up leaks nothing.
    """

    def __init__(self, transport: Transport, size: int) -> None:
        self._transport = transport
        self._size = size
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Session] = []
        self._tasks: dict[Session, asyncio.Task[None]] = {}
        self._closed = False

    async def acquire(self, timeout: float) -> Session:
        if self._idle and not self._slots.locked():
            await self._slots.acquire()  # It does not wait, so there is no need for a timer.
            return self._idle.pop()
        session = None
        try:
            async with asyncio.timeout(timeout):
                await self._slots.acquire()
                session = self._idle.pop() if self._idle else self._start()
                await session.decided.wait()
        except BaseException as error:
            if session is not None:
                self.release(session, reusable=False)
            if not isinstance(error, TimeoutError):
                raise
            cause = "YDB gave no session" if session else f"all {self._size} sessions stayed busy (ydb.poolSize)"
            raise timed_out(f"{cause} for {timeout:.3g} s") from None
        if session.error is not None:
            self.release(session, reusable=False)
            raise session.error
        return session

    def release(self, session: Session, *, reusable: bool) -> None:
        if reusable and not session.draining and not session.discarded.is_set():
            self._idle.append(session)
        else:
            session.discarded.set()
        self._slots.release()

    async def close(self) -> None:
        self._closed = True
        for session in self._tasks:
            self._discard(session)
        await finish(*self._tasks.values(), grace=_CLOSE_SECONDS)

    def _start(self) -> Session:
        session = Session()
        if self._closed:
            session.error = closed_error()
            session.decided.set()
        else:
            self._tasks[session] = asyncio.create_task(self._run(session))
            self._tasks[session].add_done_callback(lambda task: self._tasks.pop(session))
        return session

    def _discard(self, session: Session) -> None:
        session.discarded.set()
        if session in self._idle:
            self._idle.remove(session)

    def _end(self, session: Session, error: Exception | None = None) -> None:
        self._discard(session)
        if not session.decided.is_set():
            session.error = error or connection_lost("the new session was closed")
            session.decided.set()

    async def _run(self, session: Session) -> None:
        watchers = []
        try:
            created = await self._transport.unary(
                sdk.QueryServiceStub, "CreateSession", ydb_query_pb2.CreateSessionRequest(), _CREATE_SECONDS
            )
            session.id = created.session_id
            session.node_id = created.node_id
            watchers.append(asyncio.create_task(self._watch(session)))
            await session.discarded.wait()
            request = ydb_query_pb2.DeleteSessionRequest(session_id=session.id)
            with contextlib.suppress(DatabaseError):
                await self._transport.unary(
                    sdk.QueryServiceStub, "DeleteSession", request, _DELETE_SECONDS, session.node_id
                )
        except Exception as error:
            self._end(session, error)
        finally:
            self._end(session)
            await finish(*watchers)

    async def _watch(self, session: Session) -> None:
        """Keeps the session attached. It lives as long as this stream."""
        try:
            await self._attach(session, await self._transport.link(session.node_id))
        except Exception as error:
            self._end(session, error)
        finally:
            self._end(session)

    async def _attach(self, session: Session, link: Link) -> None:
        request = ydb_query_pb2.AttachSessionRequest(session_id=session.id)
        try:
            with link.call(sdk.QueryServiceStub, "AttachSession", request) as call:
                while (state := await read_message(call)) is not None:
                    check(state)
                    session.decided.set()
                    if state.HasField("session_shutdown") or state.HasField("node_shutdown"):
                        session.draining = True
                        if session in self._idle:
                            self._discard(session)
        except DatabaseError as error:
            raise _attach_failure(error) from None


def _attach_failure(error: DatabaseError) -> DatabaseError:
    """The failure to attach, as a transient one unless we lack the right.

    Another session may do better. A node that is stopping answers NOT_FOUND, for one.
    """
    if isinstance(error, TransientError) or error.status in ("UNAUTHORIZED", "UNAUTHENTICATED"):
        return error
    return TransientError(f"BAD_SESSION: a new session could not be attached ({error})", "BAD_SESSION")
