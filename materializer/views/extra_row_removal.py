"""Deleting view rows that the query does not give and that no main key may lead to."""

from collections.abc import Sequence

from materializer.database import Key
from materializer.errors import DatabaseError
from materializer.store.fences import Fence
from materializer.tasks import Ticket
from materializer.view_kinds.joined.diff import ViewReader
from materializer.view_kinds.view_keys import not_given
from materializer.views.lanes import Lanes
from materializer.views.queues import Errands


class Leftovers:
    """The work is done in `run`: a caller that gives up must not let the lanes pass a delete that may yet land."""

    def __init__(self, view: ViewReader, lanes: Lanes, fence: Fence) -> None:
        self._view = view
        self._lanes = lanes
        self._fence = fence
        self._errands = Errands()

    async def run(self) -> None:
        await self._errands.work()

    async def remove(self, keys: Sequence[Key]) -> None:
        """Deletes those of the keys that the query does not give."""
        errors: list[DatabaseError] = []
        if keys and not self._view.plan.keeps_rows:
            ticket = Ticket()
            self._errands.add(ticket, "", lambda: self._remove(keys, errors), [ticket])
            await ticket.finish()
        if errors:
            raise errors[0]

    async def _remove(self, keys: Sequence[Key], errors: list[DatabaseError]) -> None:
        """The query may take long, so the lanes run on meanwhile, and a key that one of them writes is spared."""
        lanes, view, name = self._lanes, self._view, self._view.plan.name
        untouched = set(keys)
        async with lanes.held():
            lanes.writer.watched = untouched
        try:
            extra = await lanes.health.retry(lambda: not_given(view, keys, trust_holders=True), name)
        except DatabaseError as error:
            errors.append(error)
        else:
            async with lanes.held():
                values = {"stale": [key for key in extra if key in untouched]}
                await lanes.health.retry(lambda: self._fence.write([view.plan.delete], values), name)
            if values["stale"]:
                lanes.writer.note_freed()
        lanes.writer.watched = set()
