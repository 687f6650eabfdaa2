"""The phases up to the swap. They run beside the handler, and each is safe to begin again."""

import functools
import time
from collections.abc import Awaitable, Callable, Mapping

import anyio
import attrs

from materializer.database import DDL_SECONDS, TransientError
from materializer.errors import ConfigError, DatabaseError, counted
from materializer.feeds.barriers import consumers_pass_now
from materializer.jobs.handler import RunningHandler
from materializer.jobs.reporter import consumed_inputs
from materializer.language.syntax import Definitions
from materializer.planning.ownership import Ownership
from materializer.planning.schema import Index
from materializer.rebuild import checks, live_table, swap
from materializer.rebuild.live_table import Described
from materializer.rebuild.preparation import running_view
from materializer.rebuild.run import Journal
from materializer.rebuild.state import ATTRIBUTE, Phase
from materializer.store.fences import Restart
from materializer.store.views import Scans, ViewStore
from materializer.tasks import polling
from materializer.verify.comparison import Comparer
from materializer.verify.differences import difference
from materializer.verify.verifier import Hooks, Scope, Tally, Verifier
from materializer.views.running import RunningView

_SAVE_SECONDS = 1


class _Wrong(Exception):
    """The shadow must not be swapped in."""


class Builder:
    """`read` is the number of keys that the verification has been through. Without a `handler`, no feed is read."""

    def __init__(
        self, journal: Journal, definitions: Definitions, shadow: RunningView | None, handler: RunningHandler | None
    ) -> None:
        self.read = journal.rebuild.tally.read
        self._journal = journal
        self._definitions = definitions
        self._shadow = shadow
        self._handler = handler
        self._order = journal.rebuild.order
        self._db = journal.db

    @property
    def has_shadow(self) -> bool:
        return self._shadow is not None

    @property
    def shadow(self) -> RunningView:
        assert self._shadow
        return self._shadow

    async def run(self) -> None:
        """Ends by raising Restart: the handler takes up a shadow, and lets go of one, only at a start."""
        journal = self._journal
        steps: dict[Phase, Callable[[], Awaitable[None]]] = {
            Phase.QUEUED: self._create,
            Phase.COPYING: self._copy,
            Phase.INDEXING: self._index,
            Phase.VERIFYING: self._verify,
            Phase.READY: self._get_ready_to_swap,
        }
        while step := steps.get(journal.rebuild.phase):
            await journal.health.retry(journal.take_turn, journal.view.name)
            await journal.governor()
            try:
                await journal.health.retry(step, journal.view.name)
            except (_Wrong, ConfigError, DatabaseError) as error:
                await journal.give_up(str(error))
        raise Restart(f"the rebuild of {journal.view.name} is {journal.rebuild.phase}")

    async def _create(self) -> None:
        journal, order = self._journal, self._order
        if order.create and not await self._db.describe_table(order.shadow):
            await self._ddl(order.create, lambda: self._db.describe_table(order.shadow))
        await live_table.set_ttl(self._db, order.shadow, None)
        # Already now: the rows must not be open to more readers, and a refusal should come before the work.
        await self._db.copy_access(journal.view.name, order.shadow)
        # Only now, when the table may no longer be ours, does this need the right that the swap will need.
        await self._db.set_attributes(order.shadow, {ATTRIBUTE: journal.rebuild.id})
        store, scans = ViewStore(journal.context, self._db, order.shadow), Scans().asking("it has missed changes")
        await journal.save(journal.rebuild.entering(Phase.COPYING), *[store.setting(scans=scans)] * order.is_rollback)
        raise Restart(f"{journal.view.name} gets a shadow table")

    async def _ddl(self, statement: str, is_done: Callable[[], Awaitable[object]]) -> None:
        try:
            await self._db.ddl(statement, timeout=DDL_SECONDS)
        except DatabaseError as error:
            # An earlier attempt may have landed late.
            if isinstance(error, TransientError) or not await is_done():
                raise

    async def _copy(self) -> None:
        await self.shadow.scanner.finish_waiting()
        await self._check_parked()
        await self._journal.enter(Phase.INDEXING)

    async def _index(self) -> None:
        await self._build(self._order.indexes)
        await self._journal.enter(Phase.VERIFYING)

    async def _build(self, indexes: Mapping[str, str]) -> None:
        """An index that an earlier owner began vanishes again if its build fails."""

        async def find(name: str) -> Index | None:
            table = (await Described.of(self._db, self._order.shadow)).table
            return next((index for index in table.indexes if index.name == name), None)

        for name, statement in indexes.items():
            async for _ in polling(longest=2):
                if (index := await find(name)) is None:
                    await self._journal.governor()
                    await self._ddl(statement, functools.partial(find, name))
                elif index.ready:
                    break

    async def _catch_up(self) -> None:
        if self._handler is None:
            await self.shadow.scanner.finish_waiting()
            return await self.shadow.retries.retry_all()
        context, choice = self._journal.context, self._handler.choice
        await consumers_pass_now(
            context, consumed_inputs(context, choice.inspection.definitions, choice.handler.name).items()
        )
        return await self._handler.settle([self.shadow])

    async def _check_parked(self) -> None:
        table = self.shadow.parking.table
        if await table.page("", 1):
            await self._catch_up()  # A key may be parked only in passing.
            await self.shadow.retries.retry_all()
            if parked := await table.listed(checks.EXAMPLES):
                examples = "".join(f"\n  main key {key}" for key in parked)
                raise _Wrong(f"{counted(await table.count(), 'key')} cannot be written to the new table:{examples}")

    async def _verify(self) -> None:
        journal, shadow, saved_at = self._journal, self.shadow, time.monotonic()
        if self._order.checks_collisions and not journal.rebuild.tally.read:
            await checks.check_collisions(journal.view.name, shadow.reader)

        async def save(tally: Tally) -> None:
            nonlocal saved_at
            if time.monotonic() - saved_at > _SAVE_SECONDS:
                saved_at = time.monotonic()
                await journal.save(attrs.evolve(journal.rebuild, tally=tally))

        # Where no main key owns a row, writes leave extra rows behind in any table, and only a repair removes them.
        leaks = any(route.ownership is Ownership.UNKNOWN for route in shadow.plan.routes)
        mendable = {"extra", "missing", "stale"} if self._handler is None else {"extra"} if leaks else set()
        hooks = Hooks(self._catch_up, shadow.repair if mendable else None, save, self._note_read, journal.governor)
        comparer = Comparer(shadow.reader)
        tally = await Verifier(comparer, Scope(), hooks, journal.rebuild.tally).run()
        if sum(tally.found.values()) > tally.repaired or tally.found.keys() - mendable:
            counts = ", ".join(f"{count} {kind}" for kind, count in tally.found.items())
            examples = "".join(f"\n  {difference(comparer, each)}" for each in tally.examples)
            raise _Wrong(f"the new table differs from its query: {counts}{examples}")
        await journal.enter(Phase.READY)

    def _note_read(self, read: int) -> None:
        self.read = read

    async def _check_again(self) -> None:
        journal, live = self._journal, await Described.of(self._db, self._journal.view.name)
        context, plan = journal.context, self.shadow.plan
        running = await running_view(context, self._db, journal.view.name)
        await checks.check_nothing_is_lost(self._db, live.table, live.layout, running, plan.view)
        await checks.check_dependents(context, self._definitions, running, live.table, plan.target)
        if self._order.checks_collisions:
            await checks.check_collisions(journal.view.name, self.shadow.reader)

    async def _get_ready_to_swap(self) -> None:
        """All that is slow happens here, while both tables are still maintained. After a wait, it begins again."""
        journal, order, name = self._journal, self._order, self._journal.view.name
        async for _ in polling(longest=2):
            if not (await Described.of(self._db, name)).is_locked:
                break
        await self._check_again()
        await self._catch_up()
        await self._check_parked()
        live, shadow = await Described.of(self._db, name), await Described.of(self._db, order.shadow)
        indexes = live_table.wanted_indexes(order, name, live, shadow.table)
        if indexes.keys() - {index.name for index in shadow.table.indexes if index.ready}:
            return await self._build(indexes)
        await journal.health.retry(journal.take_turn, name)
        if journal.waiting or journal.control.cancel or live.is_locked:
            return await anyio.sleep(0.1)
        feeds = await swap.saved_feeds(self._db, name)
        if feeds and not journal.control.recreate_feeds:
            raise _Wrong(f"{name} has been given the changefeed {feeds[0].name}: start again with --recreate-feeds")
        await live_table.copy_settings(self._db, journal.rebuild, live, shadow)
        return await journal.save(attrs.evolve(journal.rebuild.entering(Phase.SWAPPING), feeds=feeds))
