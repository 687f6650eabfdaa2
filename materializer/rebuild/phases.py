"""The phases up to the swap. They run beside the handler, and each is safe to begin again."""

import functools
import time
from collections.abc import Awaitable, Callable, Mapping

import anyio
import attrs

from materializer.database import DDL_SECONDS, TransientError
from materializer.definitions.lookup import consumed_inputs
from materializer.errors import ConfigError, DatabaseError, counted
from materializer.planning.schema import Index
from materializer.rebuild import checks, live_table, swap
from materializer.rebuild.host import HandlerHost, LiveHandler
from materializer.rebuild.live_table import DescribedTable
from materializer.rebuild.preparation import running_view
from materializer.rebuild.run import RebuildRun
from materializer.rebuild.state import ATTRIBUTE, Phase
from materializer.restarts import Restart
from materializer.store.scans import Scans
from materializer.store.views import ViewStore
from materializer.tasks import Polling
from materializer.verify.comparison import Comparer
from materializer.verify.differences import difference
from materializer.verify.verifier import Verifier, VerifyHooks, VerifyProgress, VerifyScope
from materializer.views.running import OwnedView

_SAVE_SECONDS = 1


class _Wrong(Exception):
    """The shadow must not be swapped in."""


class ShadowBuilder:
    """`read` is the number of keys that the verification has been through. Without a `handler`, no feed is read."""

    def __init__(
        self, host: HandlerHost, run: RebuildRun, shadow: OwnedView | None, handler: LiveHandler | None
    ) -> None:
        self.read = run.rebuild.tally.read
        self._run = run
        self._host = host
        self._definitions = handler.plan.definitions if handler else host.definitions
        self._shadow = shadow
        self._handler = handler
        self._order = run.rebuild.order
        self._db = run.db

    @property
    def has_shadow(self) -> bool:
        return self._shadow is not None

    @property
    def shadow(self) -> OwnedView:
        assert self._shadow
        return self._shadow

    async def run(self) -> None:
        """Ends by raising Restart: the handler takes up a shadow, and lets go of one, only at a start."""
        run = self._run
        steps: dict[Phase, Callable[[], Awaitable[None]]] = {
            Phase.QUEUED: self._create,
            Phase.COPYING: self._copy,
            Phase.INDEXING: self._index,
            Phase.VERIFYING: self._verify,
            Phase.READY: self._get_ready_to_swap,
        }
        while step := steps.get(run.rebuild.phase):
            await run.health.retry(run.take_turn, run.view.name)
            await run.allowed_rate()
            try:
                await run.health.retry(step, run.view.name)
            except (_Wrong, ConfigError, DatabaseError) as error:
                await run.give_up(str(error))
        raise Restart(f"the rebuild of {run.view.name} is {run.rebuild.phase}")

    async def _create(self) -> None:
        run, order = self._run, self._order
        if order.create and not await self._db.describe_table(order.shadow):
            await self._ddl(order.create, lambda: self._db.describe_table(order.shadow))
        await live_table.set_ttl(self._db, order.shadow, None)
        # Already now: the rows must not be open to more readers, and a refusal should come before the work.
        await self._db.copy_access(run.view.name, order.shadow)
        # Only now, when the table may no longer be ours, does this need the right that the swap will need.
        await self._db.set_attributes(order.shadow, {ATTRIBUTE: run.rebuild.id})
        store, scans = ViewStore(run.tables, order.shadow), Scans().asking("it has missed changes")
        await run.save(run.rebuild.entering(Phase.COPYING), *[store.setting(scans=scans)] * order.is_rollback)
        raise Restart(f"{run.view.name} gets a shadow table")

    async def _ddl(self, statement: str, is_done: Callable[[], Awaitable[object]]) -> None:
        try:
            await self._db.ddl(statement, timeout=DDL_SECONDS)
        except DatabaseError as error:
            # An earlier attempt may have landed late.
            if isinstance(error, TransientError) or not await is_done():
                raise

    async def _copy(self) -> None:
        await self.shadow.scans.finish_waiting()
        await self._check_parked()
        await self._run.enter(Phase.INDEXING)

    async def _index(self) -> None:
        await self._build(self._order.indexes)
        await self._run.enter(Phase.VERIFYING)

    async def _build(self, indexes: Mapping[str, str]) -> None:
        """An index that an earlier owner began vanishes again if its build fails."""

        async def find(name: str) -> Index | None:
            table = (await DescribedTable.of(self._db, self._order.shadow)).table
            return next((index for index in table.indexes if index.name == name), None)

        for name, statement in indexes.items():
            async for _ in Polling(longest=2):
                if (index := await find(name)) is None:
                    await self._run.allowed_rate()
                    await self._ddl(statement, functools.partial(find, name))
                elif index.ready:
                    break

    async def _catch_up(self) -> None:
        if self._handler is None:
            await self.shadow.scans.finish_waiting()
            return await self.shadow.retries.retry_all()
        inputs = consumed_inputs(self._handler.plan.handler, self._host.views.settings.dict_consumer)
        await self._host.barriers.consumers_pass_now(inputs.items())
        return await self._handler.finish_deferred_work([self.shadow])

    async def _check_parked(self) -> None:
        table = self.shadow.parking.table
        if await table.has_more_than(0):
            await self._catch_up()  # A key may be parked only in passing.
            await self.shadow.retries.retry_all()
            if parked := await table.listed(checks.EXAMPLES):
                examples = "".join(f"\n  main key {key}" for key in parked)
                raise _Wrong(f"{counted(await table.count(), 'key')} cannot be written to the new table:{examples}")

    async def _verify(self) -> None:
        run, shadow, saved_at = self._run, self.shadow, time.monotonic()
        if self._order.checks_collisions and not run.rebuild.tally.read:
            await checks.check_collisions(run.view.name, shadow.reader)

        async def save(tally: VerifyProgress) -> None:
            nonlocal saved_at
            if time.monotonic() - saved_at > _SAVE_SECONDS:
                saved_at = time.monotonic()
                await run.save(attrs.evolve(run.rebuild, tally=tally))

        # Where no unit owns a row, writes leave extra rows behind in any table, and only a repair removes them.
        leaks = shadow.plan.traits.leaves_extra_rows
        mendable = {"extra", "missing", "stale"} if self._handler is None else {"extra"} if leaks else set()
        hooks = VerifyHooks(
            self._catch_up, shadow.repair if mendable else None, save, self._note_read, run.allowed_rate
        )
        comparer = Comparer(shadow.reader)
        tally = await Verifier(comparer, VerifyScope(), hooks, run.rebuild.tally).run()
        if sum(tally.found.values()) > tally.repaired or tally.found.keys() - mendable:
            counts = ", ".join(f"{count} {kind}" for kind, count in tally.found.items())
            examples = "".join(f"\n  {difference(comparer, each)}" for each in tally.examples)
            raise _Wrong(f"the new table differs from its query: {counts}{examples}")
        await run.enter(Phase.READY)

    def _note_read(self, read: int) -> None:
        self.read = read

    async def _check_again(self) -> None:
        run, live = self._run, await DescribedTable.of(self._db, self._run.view.name)
        plan = self.shadow.plan
        running = await running_view(run.tables, run.view.name)
        await checks.check_nothing_is_lost(self._db, live.table, live.layout, running, plan.view)
        await checks.check_dependents(
            self._host.views.store, self._host.inspector, self._definitions, running, live.table, plan.target
        )
        if self._order.checks_collisions:
            await checks.check_collisions(run.view.name, self.shadow.reader)

    async def _get_ready_to_swap(self) -> None:
        """All that is slow happens here, while both tables are still maintained. After a wait, it begins again."""
        run, order, name = self._run, self._order, self._run.view.name
        async for _ in Polling(longest=2):
            if not (await DescribedTable.of(self._db, name)).is_locked:
                break
        await self._check_again()
        await self._catch_up()
        await self._check_parked()
        live, shadow = await DescribedTable.of(self._db, name), await DescribedTable.of(self._db, order.shadow)
        indexes = live_table.wanted_indexes(order, name, live, shadow.table)
        if indexes.keys() - {index.name for index in shadow.table.indexes if index.ready}:
            return await self._build(indexes)
        await run.health.retry(run.take_turn, name)
        if run.waiting or run.control.cancel or live.is_locked:
            return await anyio.sleep(0.1)
        feeds = await swap.saved_feeds(self._db, name)
        if feeds and not run.control.recreate_feeds:
            raise _Wrong(f"{name} has been given the changefeed {feeds[0].name}: start again with --recreate-feeds")
        await live_table.copy_settings(self._db, run.rebuild, live, shadow)
        return await run.save(attrs.evolve(run.rebuild.entering(Phase.SWAPPING), feeds=feeds))
