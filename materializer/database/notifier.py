"""`Notifier`: hearing at once of what other processes do, and of locks that change hands.

A notification is a change of one semaphore's data. It carries nothing and may be lost, so listeners also poll.
"""

import asyncio
import contextlib
import itertools
import logging
import secrets
from collections.abc import Iterable
from typing import Any

import anyio

from materializer.database.coordination import Attachment, CoordinationSession
from materializer.database.failures import check, connection_lost, timed_out
from materializer.database.retries import Backoff
from materializer.database.transport import Transport
from materializer.errors import DatabaseError

log = logging.getLogger("materializer.database")

_NOTIFY_SECONDS = 2


class Notifier:
    """One process's means to send and receive notifications. It receives them only while `run` runs.

    Take the event `next_notification` before reading any state, and wait for it afterwards: then nothing in between
    is missed.
    """

    def __init__(self, transport: Transport, node_path: str, semaphore: str, seconds: float) -> None:
        self.next_notification = anyio.Event()
        self._transport = transport
        self._path = transport.path(node_path)
        self._semaphore = semaphore
        self._seconds = seconds
        self._request_ids = itertools.count(1)
        self._attachment: Attachment | None = None
        self._is_notification_due = False
        self._watches: dict[str, int] = {}
        self._answers: dict[int, asyncio.Future[Any]] = {}

    def notify(self) -> None:
        """Notifies every process, this one too: at once, or else as soon as there is a stream."""
        self._is_notification_due = self._attachment is None
        if self._attachment:
            self._send_notification(self._attachment)

    async def notify_once(self) -> None:
        """Notifies from a process that does not `run` it. A failure only leaves the listeners to their next poll."""
        deadline = asyncio.get_running_loop().time() + _NOTIFY_SECONDS
        with contextlib.suppress(DatabaseError):
            async with self._session().attach(_NOTIFY_SECONDS) as attachment:
                self._send_notification(attachment)
                await attachment.expect("update_semaphore_result", deadline)
                await attachment.stop_session(deadline)

    async def held_locks(self, locks: Iterable[str]) -> set[str]:
        """Those of the locks that have an owner, in one attempt. A later change of owner counts as a notification."""
        if (attachment := self._attachment) is None:
            raise connection_lost("there is no stream to the coordination node")
        asked = {name: self._watch(attachment, name, include_owners=True, watch_owners=True) for name in locks}
        answers = {number: asyncio.get_running_loop().create_future() for number in asked.values()}
        self._answers |= answers
        try:
            with anyio.move_on_after(self._seconds):
                return {name for name, number in asked.items() if _has_owner(await answers[number])}
            raise timed_out("the coordination node did not answer")
        finally:
            for number in answers:
                del self._answers[number]

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            try:
                async with self._session().attach(self._seconds) as attachment:
                    backoff.reset()
                    await self._listen(attachment)
            except DatabaseError as error:
                log.debug("The stream of %s broke: %s", self._semaphore, error)
                with anyio.move_on_after(1):
                    await backoff.wait(error)

    def _session(self) -> CoordinationSession:
        return CoordinationSession(self._transport, self._path, self._seconds)

    async def _listen(self, attachment: Attachment) -> None:
        attachment.send(create_semaphore={"req_id": next(self._request_ids), "name": self._semaphore, "limit": 1})
        try:
            # The server pings three times in a session's time-out.
            while found := await attachment.next_message(attachment.heard_at + self._seconds):
                self._handle(attachment, *found)
            raise timed_out("the coordination node has gone quiet")
        finally:
            self._attachment = None
            self._watches.clear()
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_result(None)

    def _handle(self, attachment: Attachment, kind: str, message: Any) -> None:
        match kind:
            case "create_semaphore_result":  # Most often it says that the semaphore exists.
                self._attachment = attachment
                self._watch(attachment, self._semaphore, watch_data=True)
                if self._is_notification_due:
                    self.notify()
            case "describe_semaphore_result" if message.req_id == self._watches.get(self._semaphore):
                self._wake_listeners()  # Only once it is watched again, or the next notification could be missed.
            case "describe_semaphore_result":
                if not message.watch_added:
                    self._watches = {name: each for name, each in self._watches.items() if each != message.req_id}
                if (answer := self._answers.get(message.req_id)) and not answer.done():
                    answer.set_result(message)
            case "describe_semaphore_changed":
                # A watch that a newer one has replaced ends with this message too, and is not among these.
                for name in [name for name, number in self._watches.items() if number == message.req_id]:
                    del self._watches[name]
                    if name == self._semaphore:
                        self._watch(attachment, name, watch_data=True)
                    else:
                        self._wake_listeners()

    def _watch(self, attachment: Attachment, name: str, **options: bool) -> int:
        number = next(self._request_ids)
        self._watches[name] = number
        attachment.send(describe_semaphore={"req_id": number, "name": name, **options})
        return number

    def _send_notification(self, attachment: Attachment) -> None:
        update = {"req_id": next(self._request_ids), "name": self._semaphore, "data": secrets.token_bytes(8)}
        attachment.send(update_semaphore=update)

    def _wake_listeners(self) -> None:
        self.next_notification.set()
        self.next_notification = anyio.Event()


def _has_owner(answer: Any) -> bool:
    if answer is None:
        raise connection_lost("the stream to the coordination node broke")
    try:
        check(answer)
    except DatabaseError as error:
        if error.status != "NOT_FOUND":
            raise
    return bool(answer.semaphore_description.owners)
