"""`Walker`: following one walk from changed rows to units, and handing those to the lanes."""

import copy
import functools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Self, TypeVar

from materializer.batches import Bisection, chunks
from materializer.database import Key, Rows
from materializer.database.paging import Pages, fetch, numbered, page, project
from materializer.database.row_faults import is_too_much, may_be_a_rows_fault
from materializer.errors import DatabaseError
from materializer.planning.walks import Step, Walk
from materializer.tasks import Completion
from materializer.views.host import ViewHost
from materializer.views.lane import Trigger
from materializer.views.meters import Meter
from materializer.views.queues import LongTasks
from materializer.views.steps import RunningStep

T = TypeVar("T")

NoteFailure = Callable[[str, DatabaseError], None]
"""Is told of a view's error. It may raise Restart, so that the handler goes on without that view."""
NoteKeys = Callable[[Sequence[Key] | None], None]
"""Is told all the keys that some units can own, or None if it would take a query to find them."""

_WAITING_FAN_OUTS = 10_000


def _without_nulls(values: Iterable[Key]) -> list[Key]:
    return [value for value in values if None not in value]


def _distinct_outputs(step: Step, values: Sequence[Key]) -> list[Key]:
    return list(dict.fromkeys(values if step.keeps_nulls else _without_nulls(values)))


class Walker:
    """The worker on one walk of one step. `fan_outs` takes the values with too many rows to follow on the spot."""

    def __init__(
        self,
        host: ViewHost,
        view: RunningStep,
        walk: Walk,
        input_name: str,
        fan_outs: LongTasks,
        note_failure: NoteFailure,
    ) -> None:
        self._note_failure = note_failure
        self.view = view
        self.walk = walk
        self._route = next(route for route in view.reader.routes if route.name == walk.route)
        self._health = host.health
        self._batch_size = host.settings.select_batch
        self._fan_outs = fan_outs
        self._meter = Meter(host.health, view.name, walk.part, "grabKeys" if walk.steps else "transform", input_name)
        self._read = self._meter.timed("select", view.reader.sources)
        self._note_keys: NoteKeys | None = None

    def telling(self, note_keys: NoteKeys) -> Self:
        """The same walker, for a caller that must know which of the step's rows its hints concern."""
        walker = copy.copy(self)
        walker._note_keys = note_keys
        return walker

    async def keys_to_follow(self, keys: Sequence[Key]) -> Sequence[Key]:
        """Those of these keys of changed rows that can matter.

        With SKIP_DELETES, following a partner that has been deleted since would cost the view that partner's values.
        """
        if self.view.needs_no_hints():
            return []
        walk = self.walk
        if walk.constants:
            keys = [key for key in keys if all(key[at] == value for at, value in walk.constants)]
        if walk.starts_at_units or not self._route.keeps_values:
            return keys
        present: list[Key] = []
        for some in chunks(list(dict.fromkeys(keys)), self._batch_size):
            look_up = functools.partial(fetch, self._read, walk.present, some)
            present += (await self._retry(look_up)).tuples()
        return present

    async def follow_keys(self, keys: Sequence[Key], completion: Completion, trigger: Trigger = Trigger.LIVE) -> None:
        """Queues the units that the rows with these keys are joined to now."""
        walk = self.walk
        if walk.current:
            await self._follow((walk.current, *walk.steps), keys, completion, trigger)
        else:
            await self.follow_values(project(keys, walk.table.key, walk.columns or ()), completion, trigger)

    async def follow_values(
        self, values: Sequence[Key], completion: Completion, trigger: Trigger = Trigger.LIVE
    ) -> None:
        """The same for values of the walk's columns."""
        if self.walk.starts_at_units:
            await self._follow((), values, completion, trigger)
        else:
            with self._meter.step(len(values)):
                await self._follow(self.walk.steps, _without_nulls(values), completion, trigger)

    async def _follow(
        self, steps: Sequence[Step], values: Sequence[Key], completion: Completion, trigger: Trigger
    ) -> None:
        if not steps:
            if self._note_keys:
                self._note_keys(self._route.keys_owned_by(values))
            await self.view.lanes.submit(self._route, values, completion, trigger)
            return
        step = steps[0]
        batches = Bisection(chunks(values, self._batch_size if step.query else 1))
        for some in batches:
            rows = await self._retry(functools.partial(self._look_up, step, some))
            if rows is not None:
                outputs = _distinct_outputs(step, rows.tuples(step.output_positions))
                await self._follow(steps[1:], outputs, completion, trigger)
            elif len(some) > 1:
                batches.split(some)
            elif trigger is Trigger.LIVE:
                await self._fan_outs.room(_WAITING_FAN_OUTS)
                fan_out = functools.partial(self._fan_out, steps, some[0])
                self._fan_outs.add((self, step, some[0]), self.walk.source.table, fan_out, [completion])
            else:
                await self._follow_in_pages(steps, some[0], completion)

    async def _retry(self, look_up: Callable[[], Awaitable[T]]) -> T:
        """Makes a look-up. A refusal counts against this view, though the task may be that of a feed for many."""
        try:
            return await self._health.retry(look_up, self.view.name)
        except DatabaseError as error:
            if not may_be_a_rows_fault(error):
                self._note_failure(self.view.name, error)
            raise

    async def _look_up(self, step: Step, values: Sequence[Key]) -> Rows | None:
        """One attempt to read the rows with these values. None if they are too many, or can only be paged."""
        if step.query is None:
            return None
        try:
            rows = await fetch(self._read, step.query, values)
        except DatabaseError as error:
            # The query has no expression in it, so a limit on memory is the one failure that data can cause.
            if is_too_much(error) or error.status == "PRECONDITION_FAILED":
                return None
            raise
        return rows if len(rows) <= step.fan_out else None

    async def _fan_out(self, steps: Sequence[Step], value: Key) -> None:
        completion = Completion()
        await self._follow_in_pages(steps, value, completion)
        await completion.finish()

    async def _follow_in_pages(self, steps: Sequence[Step], value: Key, completion: Completion) -> None:
        step = steps[0]

        async def next_page(cursor: Key | None) -> tuple[list[Key], Key | None]:
            attempt = functools.partial(page, self._read, step.pager, cursor, step.fan_out, numbered("value", value))
            return await self._retry(attempt)

        async for rows in Pages(next_page):
            outputs = _distinct_outputs(step, project(rows, step.pager.columns, step.outputs))
            await self._follow(steps[1:], outputs, completion, Trigger.BULK)
