"""From changes in one table to the units that they may affect. Too many is harmless; too few is a bug."""

import functools
from collections.abc import Iterable, Sequence

import attrs

from materializer.batches import chunks
from materializer.database import Key, RecordDecoder, Records, Rows
from materializer.database.paging import fetch, is_too_much, numbered, page, project
from materializer.errors import DatabaseError
from materializer.health import Health
from materializer.planning import opaque
from materializer.planning.schema import FeedMode, Table
from materializer.planning.walks import FAN_OUT, Step, Walk
from materializer.store.context import Context
from materializer.tasks import Ticket, halves
from materializer.views.lanes import Cause
from materializer.views.meters import Meter
from materializer.views.queues import Errands
from materializer.views.running import RunningView

_WAITING_FAN_OUTS = 10_000


def _without_nulls(values: Iterable[Key]) -> list[Key]:
    return [value for value in values if None not in value]


@attrs.frozen(eq=False)
class Walker:
    """Follows one walk. `fan_outs` takes the values that lead to too many rows to follow on the spot."""

    health: Health
    view: RunningView
    walk: Walk
    fan_outs: Errands
    meter: Meter
    batch_size: int

    def may_join(self, key: Key) -> bool:
        return all(key[at] == value for at, value in self.walk.constants)

    async def hinting(self, keys: Sequence[Key]) -> Sequence[Key]:
        """Of these keys of changed rows, those to follow.

        With SKIP_DELETES, following a partner that has been deleted since would cost the view that partner's values.
        """
        walk = self.walk
        keys = [key for key in keys if self.may_join(key)] if walk.constants else keys
        if walk.is_main or not self.view.plan.partner_checks[walk.route]:
            return keys
        read, present = self.meter.timed("select", self.view.reader.sources), list[Key]()
        for some in chunks(list(dict.fromkeys(keys)), self.batch_size):
            look_up = functools.partial(fetch, read, walk.present, some)
            present += (await self.health.retry(look_up, self.view.name)).tuples()
        return present

    async def follow_keys(self, keys: Sequence[Key], ticket: Ticket, *, bulk: bool = False) -> None:
        """Reconciles what the rows with these keys are joined to now."""
        walk = self.walk
        if walk.current:
            await self._follow((walk.current, *walk.steps), keys, ticket, bulk)
        else:
            await self.follow_values(project(keys, walk.table.key, walk.columns or ()), ticket, bulk=bulk)

    async def follow_values(self, values: Sequence[Key], ticket: Ticket, *, bulk: bool = False) -> None:
        """The same for values of the walk's columns."""
        if self.walk.is_main:
            await self._follow((), values, ticket, bulk)
        else:
            with self.meter.step(len(values)):
                await self._follow(self.walk.steps, _without_nulls(values), ticket, bulk)

    async def _follow(self, steps: tuple[Step, ...], values: Sequence[Key], ticket: Ticket, bulk: bool) -> None:
        if not steps:
            return await self.view.lanes.submit(self.walk.route, values, ticket, Cause.BULK if bulk else Cause.LIVE)
        step, read = steps[0], self.meter.timed("select", self.view.reader.sources)
        pending = list(chunks(values, self.batch_size))

        async def look_up(some: Sequence[Key]) -> Rows | None:
            try:
                return await fetch(read, step.query, some)
            except DatabaseError as error:
                # The query has no expression in it, so a limit on memory is the one failure that data can cause.
                if is_too_much(error) or error.status == "PRECONDITION_FAILED":
                    return None
                raise

        while pending:
            some = pending.pop()
            rows = await self.health.retry(functools.partial(look_up, some), self.view.name)
            if rows is not None and len(rows) <= FAN_OUT:
                await self._follow(steps[1:], self._outputs(step, rows.tuples(step.output_positions)), ticket, bulk)
            elif len(some) > 1:
                pending += halves(some)
            elif bulk:
                await self._page_through(steps, some[0], ticket)
            else:
                await self.fan_outs.room(_WAITING_FAN_OUTS)
                job = functools.partial(self._fan_out, steps, some[0])
                self.fan_outs.add(
                    (self, step, some[0]), self.walk.part.joins[self.walk.alias].source.table, job, [ticket]
                )
        return None

    @staticmethod
    def _outputs(step: Step, values: Sequence[Key]) -> list[Key]:
        return list(dict.fromkeys(values if step.keeps_nulls else _without_nulls(values)))

    async def _fan_out(self, steps: tuple[Step, ...], value: Key) -> None:
        ticket = Ticket()
        await self._page_through(steps, value, ticket)
        await ticket.finish()

    async def _page_through(self, steps: tuple[Step, ...], value: Key, ticket: Ticket) -> None:
        step, read = steps[0], self.meter.timed("select", self.view.reader.sources)
        values, cursor = numbered("value", value), None
        while True:
            next_page = functools.partial(page, read, step.pager, cursor, FAN_OUT, values)
            rows, cursor = await self.health.retry(next_page, self.view.name)
            outputs = self._outputs(step, project(rows, step.pager.columns, step.outputs))
            await self._follow(steps[1:], outputs, ticket, True)
            if cursor is None:
                return


class Resolver:
    """`columns` are the non-key columns that it needs from a record's images."""

    def __init__(
        self, context: Context, health: Health, table: Table, name: str, views: Iterable[RunningView], fan_outs: Errands
    ) -> None:
        def meter(view: RunningView, walk: Walk) -> Meter:
            kind = "grabKeys" if walk.steps else "transform"
            return Meter(context.metrics, health, view.name, walk.part.part.alias, kind, name)

        self.table = table
        self.name = name
        self.walkers = [
            Walker(health, view, walk, fan_outs, meter(view, walk), context.settings.select_batch)
            for view in views
            for walk in view.plan.walks
            if walk.table.path == table.path
        ]
        self.columns = tuple(dict.fromkeys(name for each in self.walkers for name in each.walk.image_columns))

    def decoder(self, mode: FeedMode) -> RecordDecoder:
        """Decodes what `resolve` needs from a feed of this mode, and drops the records that can change no view."""
        watched = None
        parts = (part.part for walker in self.walkers for part in walker.view.plan.parts)
        # Such an expression can give a new value though no column that it names has changed.
        unsteady = any(opaque.is_volatile(e) or opaque.has_subquery(e) for part in parts for e in part.opaques())
        if mode.has_old_image and mode.has_new_image and not unsteady:
            watched = {name for walker in self.walkers for name in walker.walk.used_columns}
        skips_deletes = any(walker.view.plan.keeps_rows for walker in self.walkers)
        return RecordDecoder(self.table, self.columns, watched=watched, tell_deletes=skips_deletes)

    async def sweep(self, reason: str) -> None:
        for view in dict.fromkeys(walker.view for walker in self.walkers):
            await view.scanner.sweep(reason)

    async def resolve(self, records: Records, mode: FeedMode, ticket: Ticket) -> None:
        """Returns once every unit is queued and every sweep is stored."""
        if records.dropped or any(records.erased):
            # What does not matter to this plan may matter to a later owner's. A write would check the fence anyway.
            written = {walker.view for walker in self.walkers if walker.walk.is_main and records.keys}
            written = {view for view in written if not view.plan.keeps_rows}
            for view in {walker.view for walker in self.walkers} - written:
                await view.lanes.check_fence(ticket)
        for walker in self.walkers:
            hints = records.without_deletes() if walker.view.plan.keeps_rows else records
            walk, joining = walker.walk, await walker.hinting(hints.keys)
            if not joining:
                continue
            if walk.columns is None:
                await walker.view.scanner.sweep(f"{self.name} has changed, and is joined only on constants")
            elif not walk.image_columns:
                await walker.follow_keys(joining, ticket)
            else:
                if not mode.has_old_image:
                    reason = f"{self.name} has changed, and its feed has no old images"
                    await walker.view.scanner.sweep(reason, lazy=True)
                if not mode.has_new_image:
                    await walker.follow_keys(list(dict.fromkeys(joining)), ticket)
                followed = set(joining)
                rows = [key + image for key, image in self.images(hints) if image and key in followed]
                await walker.follow_values(project(rows, self.table.key + self.columns, walk.columns), ticket)

    @staticmethod
    def images(records: Records) -> list[tuple[Key, Key | None]]:
        """A row's old partners are as stale as its new ones."""
        return [pair for side in (records.old, records.new) for pair in zip(records.keys, side, strict=True)]
