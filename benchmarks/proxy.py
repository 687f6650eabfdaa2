"""A TCP proxy on loopback that delays what passes, in a process of its own so that no busy neighbour adds to that.

It prints its port. Each line then sets the server's port and the round trip, and is answered with the bytes so far.
"""

import asyncio
import collections
import json
import selectors

from benchmarks.probes import commands

HOST = "127.0.0.1"


class End(asyncio.Protocol):
    """One socket of a relayed connection. All that it receives is in flight at once, so throughput has no limit."""

    def __init__(self, proxy: "Proxy", other: "End | None" = None) -> None:
        self._proxy = proxy
        self._other = other
        self._loop = asyncio.get_running_loop()
        self._in_flight: collections.deque[tuple[float, bytes | None]] = collections.deque()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        if self._other is None:
            transport.pause_reading()
            self._connecting = self._loop.create_task(self._connect())

    async def _connect(self) -> None:
        try:
            _, self._other = await self._loop.create_connection(
                lambda: End(self._proxy, self), HOST, self._proxy.target
            )
        except OSError:
            self.transport.abort()
        else:
            self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        self._proxy.bytes += len(data)
        self._send(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._other is not None:
            self._send(None)

    def _send(self, data: bytes | None) -> None:
        self._in_flight.append((self._loop.time() + self._proxy.round_trip / 2, data))
        if len(self._in_flight) == 1:
            self._deliver()

    def _deliver(self) -> None:
        """There is one timer, for the oldest, since timers of one instant fire in no set order."""
        while self._in_flight and self._in_flight[0][0] <= self._loop.time():
            if (data := self._in_flight.popleft()[1]) is None:
                self._other.transport.close()
            elif not self._other.transport.is_closing():
                self._other.transport.write(data)
        if self._in_flight:
            self._loop.call_at(self._in_flight[0][0], self._deliver)


class Proxy:
    def __init__(self, target: int = 0, round_trip: float = 0) -> None:
        self.target = target
        self.round_trip = round_trip
        self.bytes = 0

    async def listen(self) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(lambda: End(self), HOST, 0)


async def serve() -> None:
    proxy = Proxy()
    async with await proxy.listen() as listener:
        print(listener.sockets[0].getsockname()[1], flush=True)
        async for line in commands():
            proxy.target, proxy.round_trip = json.loads(line)
            print(proxy.bytes, flush=True)


if __name__ == "__main__":
    # epoll would round each delay up to a whole millisecond.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(serve())
