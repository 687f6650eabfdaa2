"""Exclusive locks on ephemeral semaphores. The SDK's semaphore is not ephemeral and never tells of a loss.

A paused process can outlive its lease unaware, so a lock alone fences no write.
"""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import AsyncIterator
from typing import Any

import anyio

from materializer.config import java_safe_name
from materializer.database.coordination import Attachment, CoordinationSession
from materializer.database.failures import TransientError, check, reworded, timed_out
from materializer.database.retries import Backoff
from materializer.database.rights import needing
from materializer.database.tasks import finish
from materializer.database.transport import Transport
from materializer.errors import DatabaseError

log = logging.getLogger("materializer.database")

_EVERYTHING = _FOR_EVER = (1 << 64) - 1
_STOP_SECONDS = 1

# Parts of the lease: how often it is confirmed, how long an answer may take, and how much of it we rely on.
_CONFIRM_EVERY = 0.15
_ANSWER_WITHIN = 0.3
_TRUSTED = 0.9


class LockBusy(DatabaseError):
    """The refusal of a lock that someone else holds."""


class LockLost(DatabaseError):
    """The loss of a lock: it is no longer ours, or we cannot prove that it is."""


def lock_name(name: str) -> str:
    """The name of the semaphore that the Java tool would take. A delivery's keeps the `$`, which no handler's has."""
    return name if name.startswith("ydbmv$delivery:") else java_safe_name(name)


class _LockHolder:
    """The task that takes a lock, and moves the deadline of `scope` on while the server confirms that it is ours."""

    def __init__(self, transport: Transport, path: str, name: str, data: str, lease: float, wait: bool) -> None:
        self._session = CoordinationSession(transport, path, lease)
        self._name = name
        self._data = data.encode()
        self._lease = lease
        self._wait = wait
        self._loop = asyncio.get_running_loop()
        self._request_ids = itertools.count(1)
        self._attachment: Attachment | None = None
        self._stopping = asyncio.Event()
        self._backoff = Backoff()
        self.scope = anyio.CancelScope()
        self.decided = asyncio.Event()  # The lock is held, or `error` says why it never will be.
        self.held = False
        self.error: Exception | None = None

    def stop(self) -> None:
        self._stopping.set()
        if self._attachment is not None:
            self._attachment.wake()

    async def run(self) -> None:
        try:
            with needing("update_row"):
                await self._keep_attached()
        except Exception as error:
            self.error = error
        finally:
            if not self._stopping.is_set():
                self.scope.cancel()
            self.decided.set()

    def _answer_seconds(self) -> float:
        """How long the server may be silent. With the lock held, time must be left to attach again."""
        return self._lease * _ANSWER_WITHIN if self.held else self._lease

    async def _keep_attached(self) -> None:
        while True:
            last_try = self._stopping.is_set()
            if last_try and not self._session.id:
                return
            try:
                async with self._session.attach(self._answer_seconds()) as attachment:
                    self._attachment = attachment
                    await self._hold(attachment)
                    await attachment.stop_session(self._loop.time() + _STOP_SECONDS)
                return
            except TransientError as error:
                gone = error.status in ("SESSION_EXPIRED", "BAD_SESSION")
                gives_up = gone if self.held else not self._wait
                if last_try or gives_up:
                    raise
                if gone:
                    self._session.id = 0
                log.debug("The stream of lock %s broke: %s", self._name, error)
                with anyio.move_on_after(min(self._backoff.next_pause(error), self._lease * _CONFIRM_EVERY)):
                    await self._stopping.wait()

    async def _hold(self, attachment: Attachment) -> None:
        """Acquire again and again: unlike a ping, that reaches the tablet which knows the owner."""
        while not self._stopping.is_set():
            asked_at = self._loop.time()
            acquired = await self._acquire(attachment)
            if acquired is None:
                return
            self._backoff.reset()
            if not acquired and (self.held or not self._wait):
                self.error = LockBusy(f"The lock `{self._name}` is held by someone else", "PRECONDITION_FAILED")
                self.scope.cancel()
                self.decided.set()
                return
            # The lease counts from the request, so one that waited in the queue proves little and is repeated.
            if acquired and (self.held or self._loop.time() < asked_at + self._lease * _ANSWER_WITHIN):
                self.held = True
                self.scope.deadline = asked_at + self._lease * _TRUSTED
                self.decided.set()
                # All of a process's locks are confirmed at the same moments, since waking up is most of the cost.
                period = self._lease * _CONFIRM_EVERY
                pause_until = (asked_at // period + 1) * period
                while not self._stopping.is_set() and self._loop.time() < pause_until:
                    await attachment.receive("acquire_semaphore_result", pause_until)

    async def _acquire(self, attachment: Attachment) -> bool | None:
        """Whether the server gives us the lock, or None if we are stopped before it answers."""
        queues = self._wait and not self.held
        request_id = next(self._request_ids)
        asked_at = self._loop.time()
        attachment.send(
            acquire_semaphore={
                "req_id": request_id,
                "name": self._name,
                "count": _EVERYTHING,
                "timeout_millis": _FOR_EVER if queues else 0,
                "ephemeral": True,
                "data": self._data,
            }
        )
        while not self._stopping.is_set():
            # In the queue, only the server's pings show that the stream is alive.
            deadline = (attachment.heard_at if queues else asked_at) + self._answer_seconds()
            if self._loop.time() >= deadline:
                raise timed_out("the coordination node did not answer")
            result = await attachment.receive("acquire_semaphore_result", deadline)
            if result is not None and result.req_id == request_id:
                check(result)
                return bool(result.acquired)
        return None


@contextlib.asynccontextmanager
async def hold_lock(
    transport: Transport, path: str, name: str, data: str, lease: float, wait: bool
) -> AsyncIterator[None]:
    if not 0 < lease < math.inf:
        raise DatabaseError("The lease of a lock must be a positive number of seconds", "BAD_REQUEST")
    holder = _LockHolder(transport, path, lock_name(name), data, lease, wait)
    task = asyncio.create_task(holder.run())
    try:
        await holder.decided.wait()
        error = holder.error
        if not holder.held:
            if isinstance(error, DatabaseError) and not isinstance(error, LockBusy):
                raise reworded(error, f"Cannot take the lock `{name}` on `{path}`: {error}")
            raise error or timed_out(f"taking the lock `{name}` was interrupted")
        with holder.scope:
            yield
            lost = holder.scope.cancel_called
        if holder.scope.cancelled_caught or lost:
            cause = holder.error or f"YDB did not confirm it within {lease:g} s"
            raise LockLost(f"The lock `{name}` was lost: {cause}", getattr(cause, "status", "CLIENT_TIMEOUT"))
    finally:
        holder.stop()
        await finish(task, grace=_STOP_SECONDS)


async def lock_owner(transport: Transport, path: str, name: str, timeout: float) -> str | None:
    deadline = asyncio.get_running_loop().time() + timeout
    try:
        with needing(f"select_row on `{path}`"):
            async with CoordinationSession(transport, path, seconds=5).attach(timeout) as attachment:
                attachment.send(describe_semaphore={"req_id": 1, "name": lock_name(name), "include_owners": True})
                result = await attachment.expect("describe_semaphore_result", deadline)
                with contextlib.suppress(TransientError):
                    await attachment.stop_session(deadline)
            return holder_in(result)
    except DatabaseError as error:
        if error.status in ("NOT_FOUND", "SCHEME_ERROR"):  # There is no such node.
            return None
        raise


def holder_in(description: Any) -> str | None:
    """The `data` of a lock's holder, by the answer to a request to describe it."""
    try:
        check(description)
    except DatabaseError as error:
        if error.status != "NOT_FOUND":  # A lock that nobody holds or waits for does not exist.
            raise
    owners = description.semaphore_description.owners
    return str(owners[0].data.decode(errors="replace")) if owners else None
