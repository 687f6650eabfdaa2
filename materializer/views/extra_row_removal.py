"""Deleting the extra rows that a search or a repair has named, where no unit may lead to them."""

from collections.abc import Sequence
from typing import Protocol

from materializer.batches import Bisection
from materializer.database import Key, TransientError
from materializer.errors import DatabaseError
from materializer.health import Health
from materializer.store.fences import Fence
from materializer.store.generations import Generation
from materializer.tasks import Completion
from materializer.view_kinds.protocol import ViewReader
from materializer.view_kinds.view_keys import extra_keys
from materializer.views.lanes import Lanes
from materializer.views.queues import LongTasks


class ExtraRowRemover(Protocol):
    """The way to delete extra rows in one mode, with no newer write overwritten."""

    async def run(self) -> None:
        """Does in the background whatever `remove` needs."""

    async def remove(self, keys: Sequence[Key]) -> None:
        """Deletes the rows with those of these keys that the query does not give."""


class ExclusiveRemover:
    """The remover for a view whose lanes are all in this process.

    The work is done in `run`: a caller that gives up must not let the lanes pass a delete that may yet land.
    """

    def __init__(self, view: ViewReader, lanes: Lanes, fence: Fence, health: Health) -> None:
        self._view = view
        self._lanes = lanes
        self._fence = fence
        self._health = health
        self._removals = LongTasks()

    async def run(self) -> None:
        await self._removals.work()

    async def remove(self, keys: Sequence[Key]) -> None:
        if not keys or self._view.plan.keeps_rows:
            return
        errors: list[DatabaseError] = []
        completion = Completion()
        self._removals.add(completion, "", lambda: self._remove(keys, errors), [completion])
        await completion.finish()
        if errors:
            raise errors[0]

    async def _remove(self, keys: Sequence[Key], errors: list[DatabaseError]) -> None:
        """The query may take long, so the lanes run on meanwhile, and a key that one of them writes is spared."""
        plan = self._view.plan
        writer = self._lanes.writer
        async with self._lanes.held():
            unwritten = writer.watch(keys)
        try:
            extra = await self._health.retry(lambda: extra_keys(self._view, keys), plan.name)
        except DatabaseError as error:
            errors.append(error)
        else:
            async with self._lanes.held():
                extra = [key for key in extra if key in unwritten]
                await self._health.retry(lambda: writer.delete_extra(extra, self._fence), plan.name)
            await writer.take_written(self._fence)()
            if extra:
                writer.note_freed()
        writer.watch(())


class SharedRemover:
    """The remover for shared mode. No process holds all lanes, so a row is checked and deleted in one transaction."""

    def __init__(self, view: ViewReader, generation: Generation, health: Health) -> None:
        self._view = view
        self._generation = generation
        self._health = health

    async def run(self) -> None:
        """Does nothing, since a removal needs no task of its own."""

    async def remove(self, keys: Sequence[Key]) -> None:
        view = self._view
        if not keys or view.plan.keeps_rows:
            return
        # A first look, outside the transaction, sets aside the keys whose rows would fail it.
        extra = await self._health.retry(lambda: extra_keys(view, keys), view.plan.name)
        batches = Bisection([extra] if extra else [])
        with self._health.failures(view.plan.name) as failures:
            for some in batches:
                try:
                    await self._remove(some)
                except TransientError as error:
                    batches.split(some)
                    await failures.pause_after(error)

    async def _remove(self, keys: Sequence[Key]) -> None:
        async with self._view.table_db.transaction() as transaction:
            await self._generation.confirm(transaction)
            extra = await extra_keys(self._view.within(transaction), keys)
            await transaction.commit(self._view.plan.delete, {"extra": extra})
