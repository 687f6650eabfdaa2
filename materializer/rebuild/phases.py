"""The phases up to the swap. They run beside the handler, and each is safe to begin again."""

import functools
import time
from collections.abc import Awaitable, Callable, Mapping

import anyio
import attrs

from materializer.database import DDL_SECONDS, TransientError
from materializer.definitions.lookup import consumed_inputs
from materializer.errors import ConfigError, DatabaseError, counted
from materializer.planning.schema import REBUILD_ATTRIBUTE, Index
from materializer.rebuild import checks, live_table
from materializer.rebuild.host import HandlerHost, LiveHandler
from materializer.rebuild.live_table import DescribedTable
from materializer.rebuild.run import RebuildRun
from materializer.rebuild.saved_feeds import feeds_at_stake, saved_feeds
from materializer.rebuild.state import Phase
from materializer.restarts import Restart
from materializer.store.scans import Scans
from materializer.store.views import ViewStore
from materializer.tasks import Polling
from materializer.verify.differences import difference
from materializer.verify.verifier import VerifyHooks, VerifyProgress, VerifyScope, verify_steps
from materializer.view_kinds.protocol import ViewReader
from materializer.views.running import OwnedView

_SAVE_SECONDS = 1
_RETRY_SWAP_SECONDS = 0.1


class _UnfitShadow(Exception):
    """A reason why the shadow must not be swapped in."""


def repairable_kinds(*, reads_feeds: bool, leaves_extra_rows: bool) -> frozenset[str]:
    """The kinds of difference that are no fault in a shadow, and that its verification repairs."""
    if not reads_feeds:
        return frozenset({"extra", "missing", "stale"})
    # Where no unit owns a row, writes leave extra rows behind in any table, and only a repair removes them.
    if leaves_extra_rows:
        return frozenset({"extra"})
    return frozenset()


def has_passed(result: VerifyProgress, repairable: frozenset[str]) -> bool:
    """Whether all that a verification has found was of a repairable kind, and was repaired."""
    return sum(result.found.values()) <= result.repaired and repairable.issuperset(result.found)


def _differences_text(result: VerifyProgress, view: ViewReader) -> str:
    counts = ", ".join(f"{count} {kind}" for kind, count in result.found.items())
    examples = "".join(f"\n  {difference(view, each)}" for each in result.examples)
    return f"the new table differs from its query: {counts}{examples}"


class ShadowBuilder:
    """The work of one rebuild up to its swap, with a method for each phase.

    There is no `shadow` until the table is created. Without a `handler`, no feed is read.
    """

    def __init__(
        self, host: HandlerHost, run: RebuildRun, shadow: OwnedView | None, handler: LiveHandler | None
    ) -> None:
        self.keys_verified = run.rebuild.verify_progress.read
        self._run = run
        self._host = host
        self._definitions = handler.plan.definitions if handler else host.definitions
        self._shadow = shadow
        self._handler = handler
        self._spec = run.rebuild.spec
        self._db = run.db

    @property
    def has_shadow(self) -> bool:
        return self._shadow is not None

    @property
    def shadow(self) -> OwnedView:
        assert self._shadow
        return self._shadow

    async def run(self) -> None:
        """Goes through the phases, and raises Restart: a handler takes up or lets go of a shadow only at a start."""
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
            except (_UnfitShadow, ConfigError, DatabaseError) as error:
                await run.give_up(str(error))
        raise Restart(f"the rebuild of {run.view.name} is {run.rebuild.phase}")

    async def _create(self) -> None:
        run = self._run
        spec = self._spec
        if spec.create and not await self._db.describe_table(spec.shadow):
            await self._ddl(spec.create, lambda: self._db.describe_table(spec.shadow))
        await live_table.set_ttl(self._db, spec.shadow, None)
        # Already now: the rows must not be open to more readers, and a refusal should come before the work.
        await self._db.copy_access(run.view.name, spec.shadow)
        # Only now, when the table may no longer be ours, does this need the right that the swap will need.
        await self._db.set_attributes(spec.shadow, {REBUILD_ATTRIBUTE: run.rebuild.id})
        writes = []
        if spec.is_rollback:
            writes.append(ViewStore(run.tables, spec.shadow).setting(scans=Scans().asking("it has missed changes")))
        await run.save(run.rebuild.entering(Phase.COPYING), *writes)
        raise Restart(f"{run.view.name} gets a shadow table")

    async def _ddl(self, statement: str, is_done: Callable[[], Awaitable[object]]) -> None:
        try:
            await self._db.ddl(statement, timeout=DDL_SECONDS)
        except DatabaseError as error:
            # An earlier attempt may have landed late.
            if isinstance(error, TransientError) or not await is_done():
                raise

    async def _copy(self) -> None:
        await self.shadow.finish_scans()
        await self._check_parked()
        await self._run.enter(Phase.INDEXING)

    async def _index(self) -> None:
        await self._build_indexes(self._spec.indexes)
        await self._run.enter(Phase.VERIFYING)

    async def _build_indexes(self, indexes: Mapping[str, str]) -> None:
        """Returns once these indexes are ready. One that an earlier owner began vanishes again if its build fails."""

        async def find(name: str) -> Index | None:
            table = (await DescribedTable.of(self._db, self._spec.shadow)).table
            return next((index for index in table.indexes if index.name == name), None)

        for name, statement in indexes.items():
            async for _ in Polling(longest=2):
                if (index := await find(name)) is None:
                    await self._run.allowed_rate()
                    await self._ddl(statement, functools.partial(find, name))
                elif index.ready:
                    break

    async def _catch_up(self) -> None:
        """Returns once the shadow has the changes made so far, or without feeds, once it has no work left."""
        if self._handler is None:
            await self.shadow.finish_scans()
            await self.shadow.retry_parked()
            return
        inputs = consumed_inputs(self._handler.plan.handler, self._host.views.settings.dict_consumer)
        await self._host.barriers.consumers_pass_now(inputs.items())
        await self._handler.finish_deferred_work([self.shadow])

    async def _check_parked(self) -> None:
        table = self.shadow.parking.table
        if await table.has_more_than(0):
            await self._catch_up()  # A unit may be parked only in passing.
            await self.shadow.retry_parked()
            if parked := await table.listed(checks.EXAMPLES):
                examples = "".join(f"\n  unit {key}" for key in parked)
                raise _UnfitShadow(
                    f"{counted(await table.count(), 'key')} cannot be written to the new table:{examples}"
                )

    async def _verify(self) -> None:
        run = self._run
        shadow = self.shadow
        saved_at = time.monotonic()
        if self._spec.checks_collisions and not run.rebuild.verify_progress.read:
            await checks.check_collisions(run.view.name, shadow.reader)

        async def save(progress: VerifyProgress) -> None:
            nonlocal saved_at
            if time.monotonic() - saved_at > _SAVE_SECONDS:
                saved_at = time.monotonic()
                await run.save(attrs.evolve(run.rebuild, tally=progress))

        repairable = repairable_kinds(
            reads_feeds=self._handler is not None, leaves_extra_rows=shadow.plan.traits.leaves_extra_rows
        )
        hooks = VerifyHooks(
            let_changes_land=self._catch_up,
            repair=shadow.repair if repairable else None,
            save=save,
            progress=self._note_read,
            rate_source=run.allowed_rate,
        )
        result = await verify_steps(shadow.reader, VerifyScope(), hooks, run.rebuild.verify_progress)
        if not has_passed(result, repairable):
            raise _UnfitShadow(_differences_text(result, shadow.reader))
        await run.enter(Phase.READY)

    def _note_read(self, read: int) -> None:
        self.keys_verified = read

    async def _repeat_checks(self) -> None:
        """Looks again for what would have refused the rebuild at its start, since the tables may have changed."""
        run = self._run
        live = await DescribedTable.of(self._db, run.view.name)
        plan = self.shadow.plan
        built = await checks.built_view(run.tables, run.view.name)
        at_stake = live_table.without_removed_outputs(self._spec, live.table, plan.target)
        await checks.check_nothing_is_lost(self._db, at_stake, live.layout, built, plan.view)
        store = self._host.views.store
        # A later deploy may have fitted more views, and an owner of the first release stores the spec without them.
        fitted = (*self._spec.fitted, *await checks.awaiting_adoption(store))
        await checks.check_dependents(
            store, self._host.inspector, self._definitions, built, live.table, plan.target, fitted
        )
        if self._spec.checks_collisions:
            await checks.check_collisions(run.view.name, self.shadow.reader)

    async def _get_ready_to_swap(self) -> None:
        """Does all that is slow about a swap while both tables are still maintained, and enters SWAPPING.

        If it has had to wait, it returns in the same phase, and so is begun again.
        """
        run = self._run
        name = run.view.name
        async for _ in Polling(longest=2):
            if not (await DescribedTable.of(self._db, name)).is_locked:
                break
        await self._repeat_checks()
        await self._catch_up()
        await self._check_parked()
        live = await DescribedTable.of(self._db, name)
        shadow = await DescribedTable.of(self._db, self._spec.shadow)
        indexes = live_table.indexes_to_build(self._spec, name, live, shadow.table)
        if indexes.keys() - {index.name for index in shadow.table.indexes if index.ready}:
            await self._build_indexes(indexes)
            return
        await run.health.retry(run.take_turn, name)
        if run.waiting or run.options.cancel or live.is_locked:
            await anyio.sleep(_RETRY_SWAP_SECONDS)
            return
        feeds = await saved_feeds(self._db, name)
        # The table is described after its feeds were saved, so that none is saved unchecked.
        others = await feeds_at_stake(self._db, (await DescribedTable.of(self._db, name)).table)
        if others and not run.options.recreate_feeds:
            raise _UnfitShadow(f"{name} has been given the changefeed {others[0]}: start again with --recreate-feeds")
        await live_table.copy_settings(self._db, run.rebuild, live, shadow)
        await run.save(attrs.evolve(run.rebuild.entering(Phase.SWAPPING), feeds=feeds))
