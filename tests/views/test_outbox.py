"""A drain waits for all that was stored before it, however that comes to be handed on."""

import asyncio

from materializer.views.outbox import Outbox
from tests.world import until


class Recording(Outbox):
    """It holds the work of each mark until the test lets go."""

    def __init__(self, stored):
        super().__init__()
        self.held = {}
        self._stored = stored

    def storing(self, changes):
        return [], list(changes)

    async def _pass(self, marks, completion):
        for mark in marks:
            completion.hold()
            self.held[mark] = completion

    async def _hand_on_stored(self):
        await self.hand_on(self._stored)


async def test_a_drain_that_comes_first_waits_for_what_an_earlier_owner_left():
    outbox = Recording(["left"])
    async with asyncio.TaskGroup() as group:
        drained = group.create_task(outbox.drain())
        group.create_task(outbox.run())
        await until(lambda: outbox.held)
        await outbox.hand_on(["later"])
        assert not drained.done()
        outbox.held["left"].release()


async def test_a_drain_waits_for_a_write_that_waits_for_room():
    outbox = Recording([])
    await outbox.run()
    async with asyncio.TaskGroup() as group:
        for mark in range(40):
            group.create_task(outbox.hand_on([mark]))
        drained = group.create_task(outbox.drain())
        await until(lambda: outbox.held)
        assert len(outbox.held) < 40
        for mark in range(40):
            await until(lambda mark=mark: mark in outbox.held)
            assert not drained.done()
            outbox.held[mark].release()
