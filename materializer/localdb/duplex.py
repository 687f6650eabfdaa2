"""What the topic and coordination streams share."""

import abc
import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Generic, TypeVar

from materializer.localdb.status import YdbError

Incoming = TypeVar("Incoming")
Outgoing = TypeVar("Outgoing")


class Duplex(abc.ABC, Generic[Incoming, Outgoing]):
    """The server's end of a bidirectional stream. Subclasses are plain state machines that never await."""

    def __init__(self) -> None:
        self.closed = False
        self._error: Exception | None = None
        self._outbox: deque[Outgoing] = deque()
        self._inbox: deque[Incoming] = deque()
        self._silences = 0
        self._woken = asyncio.Event()

    @abc.abstractmethod
    def handle(self, request: Incoming) -> None:
        """Act on a message from the client. Raising a `YdbError` ends the stream with it."""

    @abc.abstractmethod
    def on_close(self) -> None:
        """Give up whatever the stream holds. Called once, as soon as it ends for any reason."""

    def produce(self) -> Outgoing | None:
        """A message to send while none is queued. It is made only when the client can take it."""
        return None

    def send(self, reply: Outgoing) -> None:
        if not self.closed:
            self._outbox.append(reply)
            self.wake()

    def wake(self) -> None:
        self._woken.set()

    def close(self, error: Exception | None = None) -> None:
        """End the stream after the messages that are queued."""
        if not self.closed:
            self.closed = True
            self._error = error
            self.on_close()
            self.wake()

    def silence(self) -> None:
        """Let nothing through in either direction, like a stalled connection, until `unsilence`.

        The server cannot tell, so it goes on making messages for as long as the client's credit lasts.
        """
        self._silences += 1

    def unsilence(self) -> None:
        self._silences -= 1
        self._handle_inbox()
        self.wake()

    async def run(self, requests: AsyncIterator[Incoming]) -> AsyncGenerator[Outgoing, None]:
        listener = asyncio.create_task(self._listen(requests))
        try:
            while True:
                self._woken.clear()
                if self._silences:
                    while not self.closed and (reply := self.produce()) is not None:
                        self._outbox.append(reply)
                    await self._woken.wait()
                elif self._outbox:
                    yield self._outbox.popleft()
                elif self.closed:
                    break
                elif (reply := self.produce()) is not None:
                    yield reply
                else:
                    await self._woken.wait()
        finally:
            self.close()
            listener.cancel()
            await asyncio.gather(listener, return_exceptions=True)
        if self._error is not None:
            raise self._error

    async def _listen(self, requests: AsyncIterator[Incoming]) -> None:
        try:
            async for request in requests:
                self._inbox.append(request)
                self._handle_inbox()
        except Exception as error:
            self.close(error)
        else:
            self.close()  # YDB ends a stream whose client has finished writing.

    def _handle_inbox(self) -> None:
        while self._inbox and not self._silences and not self.closed:
            try:
                self.handle(self._inbox.popleft())
            except YdbError as error:
                self.close(error)
