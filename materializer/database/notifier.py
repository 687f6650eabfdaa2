"""`Notifier`: hearing at once of what other processes do, and of locks that change hands.

A notification is a change of a semaphore's data. It carries nothing and may be lost, so listeners also poll.
"""

import asyncio
import contextlib
import itertools
import logging
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

import anyio

from materializer.database.coordination import Attachment, CoordinationSession
from materializer.database.failures import connection_lost, timed_out
from materializer.database.locks import holder_in, lock_name
from materializer.database.retries import Backoff
from materializer.database.transport import Transport
from materializer.errors import DatabaseError
from materializer.tasks import Signal

log = logging.getLogger("materializer.database")

_NOTIFY_SECONDS = 2


class Bell:
    """One task's end of some channels. It remembers a notification until the task waits, so none slips by."""

    def __init__(self) -> None:
        self._has_rung = False
        self._changed = Signal()

    def ring(self) -> None:
        self._has_rung = True
        self._changed.notify()

    async def wait(self, deadline: float) -> bool:
        """Waits for a notification until the deadline, and says whether there was one."""
        with anyio.CancelScope(deadline=deadline):
            await self._changed.until(lambda: self._has_rung)
        has_rung, self._has_rung = self._has_rung, False
        return has_rung


class Notifier:
    """One connection's means to send and receive notifications. Each *channel* is a semaphore of that name.

    It receives them only while `run` runs, which opens a stream once there is a use for one.
    """

    def __init__(self, transport: Transport, node_path: str, seconds: float) -> None:
        self._transport = transport
        self._path = transport.path(node_path)
        self._seconds = seconds
        self._request_ids = itertools.count(1)
        self._attachment: Attachment | None = None
        self._changed = Signal()
        self._bells: dict[str, set[Bell]] = {}
        self._unsent: set[str] = set()
        self._created: set[str] = set()
        self._watched_channels: dict[int, str] = {}  # These three go by the numbers of requests.
        self._watched_locks: dict[int, Bell] = {}
        self._answers: dict[int, asyncio.Future[Any]] = {}

    @property
    def has_stream(self) -> bool:
        return self._attachment is not None

    @contextlib.contextmanager
    def listening(self, *channels: str) -> Iterator[Bell]:
        """A bell for these channels. It also rings when a watch begins, since something may have been missed."""
        bell = Bell()
        for channel in channels:
            self._bells.setdefault(channel, set()).add(bell)
            self._watch(channel)
        self._changed.notify()
        try:
            yield bell
        finally:
            for channel in channels:
                self._bells[channel].remove(bell)
                if not self._bells[channel]:
                    del self._bells[channel]

    def notify(self, channel: str) -> None:
        """Notifies every process, this one too: at once, or else as soon as there is a stream."""
        if self._attachment:
            self._send(self._attachment, update_semaphore=_update_of(channel))
        else:
            self._unsent.add(channel)
            self._changed.notify()

    async def notify_and_wait(self, channel: str) -> None:
        """Notifies from a process that may be about to end. A failure only leaves the listeners to their next poll."""
        with contextlib.suppress(DatabaseError), anyio.move_on_after(_NOTIFY_SECONDS) as limit:
            if self._attachment:
                await self._answers_to([self._send(self._attachment, update_semaphore=_update_of(channel))])
                return
            async with self._session().attach(_NOTIFY_SECONDS) as attachment:
                self._send(attachment, update_semaphore=_update_of(channel))
                await attachment.expect("update_semaphore_result", limit.deadline)
                await attachment.stop_session(limit.deadline)

    async def holders(self, locks: Iterable[str], bell: Bell | None = None) -> dict[str, str]:
        """One attempt to find the `data` of the holders of these locks. The `bell` rings when one changes hands."""
        names = list(locks)
        with anyio.move_on_after(self._seconds):
            await self._changed.until(lambda: self._attachment)
        if (attachment := self._attachment) is None:
            raise connection_lost("there is no stream to the coordination node")
        options = {"include_owners": True, "watch_owners": bell is not None}
        numbers = [self._send(attachment, describe_semaphore={"name": lock_name(name), **options}) for name in names]
        if bell:
            self._watched_locks |= dict.fromkeys(numbers, bell)
        found = zip(names, map(holder_in, await self._answers_to(numbers)), strict=True)
        return {name: holder for name, holder in found if holder is not None}

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            await self._changed.until(lambda: self._bells or self._unsent)
            try:
                async with self._session().attach(self._seconds) as attachment:
                    backoff.reset()
                    await self._listen(attachment)
            except DatabaseError as error:
                log.debug("The stream of notifications broke: %s", error)
                if not self._bells:  # Nobody here waits for what would follow, and the listeners poll.
                    self._unsent.clear()
                with anyio.move_on_after(1):
                    await backoff.wait(error)

    def _session(self) -> CoordinationSession:
        return CoordinationSession(self._transport, self._path, self._seconds)

    async def _listen(self, attachment: Attachment) -> None:
        self._attachment = attachment
        try:
            for channel in self._bells:
                self._watch(channel)
            while self._unsent:
                self.notify(self._unsent.pop())
            self._changed.notify()
            # The server pings three times in a session's time-out.
            while found := await attachment.next_message(attachment.heard_at + self._seconds):
                self._handle(*found)
            raise timed_out("the coordination node has gone quiet")
        finally:
            self._attachment = None
            self._created.clear()
            self._watched_channels.clear()
            for bell in self._watched_locks.values():
                bell.ring()
            self._watched_locks.clear()
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_result(None)

    def _handle(self, kind: str, message: Any) -> None:
        number = getattr(message, "req_id", 0)
        if (answer := self._answers.get(number)) and not answer.done():
            answer.set_result(message)
        match kind:
            case "describe_semaphore_result":
                # Only once it is watched again, or the next notification could be missed.
                for bell in self._bells.get(self._watched_channels.get(number, ""), ()):
                    bell.ring()
                if not message.watch_added:
                    self._watched_channels.pop(number, None)
                    self._watched_locks.pop(number, None)
            case "describe_semaphore_changed":
                if (channel := self._watched_channels.pop(number, None)) in self._bells:
                    self._watch(channel)
                # A watch that a newer one has replaced ends with this message too, and names no change.
                if (watcher := self._watched_locks.pop(number, None)) and message.owners_changed:
                    watcher.ring()

    def _watch(self, channel: str) -> None:
        """A watch ends with the first change, and a channel that nobody here listens to is then left alone."""
        if (attachment := self._attachment) is None or channel in self._watched_channels.values():
            return
        if channel not in self._created:  # Most often the answer is that it exists.
            self._created.add(channel)
            self._send(attachment, create_semaphore={"name": channel, "limit": 1})
        self._watched_channels[self._send(attachment, describe_semaphore={"name": channel, "watch_data": True})] = (
            channel
        )

    def _send(self, attachment: Attachment, **request: dict[str, Any]) -> int:
        number = next(self._request_ids)
        attachment.send(**{kind: {"req_id": number, **fields} for kind, fields in request.items()})
        return number

    async def _answers_to(self, numbers: Iterable[int]) -> list[Any]:
        answers = {number: asyncio.get_running_loop().create_future() for number in numbers}
        self._answers |= answers
        try:
            with anyio.move_on_after(self._seconds):
                messages = [await answer for answer in answers.values()]
                if any(message is None for message in messages):
                    raise connection_lost("the stream to the coordination node broke")
                return messages
            raise timed_out("the coordination node did not answer")
        finally:
            for number in answers:
                del self._answers[number]


def _update_of(channel: str) -> dict[str, Any]:
    """If the semaphore does not exist this is refused, and then nobody listens."""
    return {"name": channel, "data": secrets.token_bytes(8)}
