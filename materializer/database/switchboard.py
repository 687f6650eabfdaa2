"""Hearing at once of what other processes do: a bell that any of them can ring, and locks that lose their owners.

The bell is a semaphore whose data changes. A ring carries nothing and may be lost, so listeners also poll.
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

_RING_SECONDS = 2


class Switchboard:
    """Take `news` before looking at the world, and wait for it afterwards: then nothing in between is missed."""

    def __init__(self, transport: Transport, node_path: str, bell: str, seconds: float) -> None:
        self.news = anyio.Event()
        self._transport = transport
        self._path = transport.path(node_path)
        self._bell = bell
        self._seconds = seconds
        self._request_ids = itertools.count(1)
        self._attachment: Attachment | None = None
        self._ring_due = False
        self._watches: dict[str, int] = {}
        self._answers: dict[int, asyncio.Future[Any]] = {}

    def ring(self) -> None:
        self._ring_due = self._attachment is None
        if self._attachment:
            self._send_ring(self._attachment)

    async def ring_once(self) -> None:
        """For a process that does not `run` it. A failure only leaves the listeners to their next poll."""
        deadline = asyncio.get_running_loop().time() + _RING_SECONDS
        with contextlib.suppress(DatabaseError):
            async with self._session().attach(_RING_SECONDS) as attachment:
                self._send_ring(attachment)
                await attachment.expect("update_semaphore_result", deadline)
                await attachment.stop_session(deadline)

    async def held(self, locks: Iterable[str]) -> set[str]:
        """One attempt: those of the locks that have an owner now. When one of them changes hands, there is news."""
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
                log.debug("The stream of %s broke: %s", self._bell, error)
                with anyio.move_on_after(1):
                    await backoff.wait(error)

    def _session(self) -> CoordinationSession:
        return CoordinationSession(self._transport, self._path, self._seconds)

    async def _listen(self, attachment: Attachment) -> None:
        attachment.send(create_semaphore={"req_id": next(self._request_ids), "name": self._bell, "limit": 1})
        try:
            # The server pings three times in a session's time-out.
            while found := await attachment.next_message(attachment.heard_at + self._seconds):
                self._take(attachment, *found)
            raise timed_out("the coordination node has gone quiet")
        finally:
            self._attachment = None
            self._watches.clear()
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_result(None)

    def _take(self, attachment: Attachment, kind: str, message: Any) -> None:
        match kind:
            case "create_semaphore_result":  # Most often it says that the bell exists.
                self._attachment = attachment
                self._watch(attachment, self._bell, watch_data=True)
                if self._ring_due:
                    self.ring()
            case "describe_semaphore_result" if message.req_id == self._watches.get(self._bell):
                self._announce()  # Only now that the bell is watched again, or the next ring could be missed.
            case "describe_semaphore_result":
                if not message.watch_added:
                    self._watches = {name: each for name, each in self._watches.items() if each != message.req_id}
                if (answer := self._answers.get(message.req_id)) and not answer.done():
                    answer.set_result(message)
            case "describe_semaphore_changed":
                # A watch that a newer one has replaced ends with this message too, and is not among these.
                for name in [name for name, number in self._watches.items() if number == message.req_id]:
                    del self._watches[name]
                    if name == self._bell:
                        self._watch(attachment, name, watch_data=True)
                    else:
                        self._announce()

    def _watch(self, attachment: Attachment, name: str, **options: bool) -> int:
        number = self._watches[name] = next(self._request_ids)
        attachment.send(describe_semaphore={"req_id": number, "name": name, **options})
        return number

    def _send_ring(self, attachment: Attachment) -> None:
        update = {"req_id": next(self._request_ids), "name": self._bell, "data": secrets.token_bytes(8)}
        attachment.send(update_semaphore=update)

    def _announce(self) -> None:
        self.news.set()
        self.news = anyio.Event()


def _has_owner(answer: Any) -> bool:
    if answer is None:
        raise connection_lost("the stream to the coordination node broke")
    try:
        check(answer)
    except DatabaseError as error:
        if error.status != "NOT_FOUND":
            raise
    return bool(answer.semaphore_description.owners)
