"""A fresh server with the pods of one side."""

import contextlib
from collections.abc import AsyncIterator

from benchmarks.rig import Rig, connect
from benchmarks.sides import Side
from benchmarks.trial import Peer, peer

CDC_DELAY = 0.05
"""With no delay, the feed would do a wait's work before the wait had begun."""


class Site:
    def __init__(self, side: Side, server: Peer, rig: Rig, stack: contextlib.AsyncExitStack) -> None:
        self.side = side
        self.server = server
        self.rig = rig
        self._stack = stack

    async def new_pod(self, definitions: str, settings: dict[str, object]) -> Peer:
        pod = await self._stack.enter_async_context(peer("pod", self.rig.url, side=self.side))
        await pod.call("configure", definitions, settings)
        return pod

    async def new_owner(self, definitions: str, settings: dict[str, object]) -> Peer:
        """A pod that has set the views up, filled them, and holds every lock."""
        pod = await self.new_pod(definitions, settings)
        for command in "setup", "start", "caught_up":
            await pod.call(command)
        return pod


@contextlib.asynccontextmanager
async def open_site(side: Side) -> AsyncIterator[Site]:
    async with contextlib.AsyncExitStack() as stack:
        server = await stack.enter_async_context(peer("server", CDC_DELAY))
        yield Site(side, server, await stack.enter_async_context(connect(await server.line())), stack)
