"""The second way to write a batch: one serializable transaction, with no rows crossing the wire."""

import collections
from collections.abc import Mapping, Sequence

import attrs

from materializer.database import Key, TransientError
from materializer.database.paging import nulls_of, reader, without_nulls
from materializer.errors import DatabaseError
from materializer.health import Health
from materializer.planning.access import Nulls
from materializer.planning.ownership import Ownership
from materializer.planning.routes import Route
from materializer.planning.transactions import owned_parameter, reconciling
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.fences import Fence
from materializer.store.generations import Generation
from materializer.store.parked import Parking
from materializer.store.schema import TEXT
from materializer.tasks import halves
from materializer.view_kinds.joined.diff import TooManyRows, ViewReader, locate, survey
from materializer.view_kinds.view_keys import not_given
from materializer.views.writer import Work, Writer


def _by_nulls(keys: Sequence[Key]) -> dict[Nulls, list[Key]]:
    groups: dict[Nulls, list[Key]] = collections.defaultdict(list)
    for key in keys:
        groups[nulls_of(key)].append(key)
    return groups


class SharedWriter(Writer):
    """Other processes park keys too, so each transaction also looks whether the view has any."""

    def __init__(self, context: Context, health: Health, view: ViewReader, parking: Parking) -> None:
        super().__init__(context, health, view, parking)
        parking.overflowed = True  # Memory cannot tell what is parked.
        self._any_parked = False
        self._queries: dict[tuple[Route, Nulls, tuple[Nulls, ...]], Query] = {}
        table = context.control_table(view.db, "parked")
        self._look = Query(f"SELECT id FROM {table} WHERE view_path = $view_path LIMIT 1;", {"view_path": TEXT})

    def _query(self, route: Route, nulls: Nulls, locators: tuple[Nulls, ...]) -> Query:
        if (route, nulls, locators) not in self._queries:
            self._queries[route, nulls, locators] = reconciling(self._view.plan, route, nulls, locators)
        return self._queries[route, nulls, locators]

    async def reconcile(self, route: Route, units: Sequence[Key], fence: Fence, *, sparing: bool = False) -> None:
        async def attempt(work: Work) -> None:
            # These need a look at the rows between reading and writing.
            if work.careful or route.holders or sparing:
                assert isinstance(fence, Generation)
                await self._reconcile_on_the_client(work, fence)
            else:
                await self._reconcile_on_the_server(route, units, fence)

        with self._meters[route].step(len(units)):
            await self._minding_unique_indexes(attempt, Work(route, units, units, sparing))

    async def _reconcile_on_the_client(self, work: Work, generation: Generation) -> None:
        """As a lane does, but with the reads and the writes in one transaction."""
        route, seconds = work.route, self._context.settings.query_seconds
        is_wide = self._view.batch_size(route.rows).is_wide(len(work.units))
        async with self._room_for_rows(is_wide), self._context.db.transaction() as transaction:
            read = reader(transaction, seconds)

            async def send(statements: Sequence[Query], values: Mapping[str, object]) -> None:
                for statement in statements:
                    await read(statement, values)

            view = attrs.evolve(self._view, sources=read, table=read, in_transaction=True)
            try:
                found = await survey(view, route, work.units)
            except TooManyRows as many:
                if len(work.units) == 1:  # Slices would be several transactions.
                    raise DatabaseError("its rows are too many for one transaction", "TOO_LARGE") from many
                raise TooManyRows(route, ()) from many
            changes = await self._write(view, work, found, send)
            await generation.commit(transaction)
        self._note_written(work, changes)

    async def _reconcile_on_the_server(self, route: Route, units: Sequence[Key], fence: Fence) -> None:
        for nulls, some in _by_nulls(units).items():
            owned = await self._owned(route, some)
            values: dict[str, object] = {owned_parameter(pattern): each for pattern, each in owned.items()}
            values["keys"] = list(map(without_nulls, some)) if any(nulls) else some
            query = self._query(route, nulls, tuple(sorted(owned)))
            unpark = self._any_parked
            any_parked = await self._transact(route, some, query, values, fence, unpark=unpark)
            if any_parked and not unpark:
                await self._transact(route, some, query, values, fence, unpark=True)
            if any_parked and self._plan.unique_indexes:
                self.note_freed()

    async def _owned(self, route: Route, units: Sequence[Key]) -> Mapping[Nulls, Sequence[Key]]:
        """The locator's values of the rows that may be deleted, by their pattern of NULLs."""
        if self._plan.keeps_rows:
            return {}
        located = await locate(self._view, route, units)
        if route.ownership is Ownership.COMPUTED:
            return {(): located}
        return {pattern: list(map(without_nulls, each)) for pattern, each in _by_nulls(located).items()}

    async def _transact(
        self, route: Route, units: Sequence[Key], query: Query, values: dict[str, object], fence: Fence, *, unpark: bool
    ) -> bool:
        """Whether the view had parked keys."""
        statements = [self._look, query, *[self._parking.table.unpark] * unpark]
        values = values | self._parking.unparking(route, units if unpark else ())
        with self._meters[route].statement("upsert", fence.guarded(statements)):
            [parked] = await fence.write(statements, values)
        self._any_parked = any_parked = bool(len(parked))
        return any_parked

    async def probe(self, route: Route, fence: Fence) -> None:
        await super().probe(route, fence)
        if route.unit:
            width = len(route.members[0].claim.locator)
            locators = {Ownership.COMPUTED: ((),), Ownership.UNKNOWN: ()}.get(route.ownership, ((False,) * width,))
            await fence.write([self._query(route, (False,) * len(route.unit), locators)], {"keys": [], "owned": []})


class SharedLeftovers:
    """No process can hold all the lanes, so a row is checked and deleted in one transaction."""

    def __init__(self, context: Context, health: Health, view: ViewReader, generation: Generation) -> None:
        self._context = context
        self._health = health
        self._view = view
        self._generation = generation

    async def run(self) -> None:
        """A removal needs no task of its own."""

    async def remove(self, keys: Sequence[Key]) -> None:
        view = self._view
        if view.plan.keeps_rows:
            return
        # A first look, outside the transaction, sets aside the keys whose rows would fail it.
        extra = (
            await self._health.retry(lambda: not_given(view, keys, trust_holders=True), view.plan.name) if keys else []
        )
        pending: list[Sequence[Key]] = [extra] if extra else []
        with self._health.trouble(view.plan.name) as trouble:
            while pending:
                some = pending.pop()
                try:
                    await self._remove(some)
                except TransientError as error:
                    pending += halves(some)
                    await trouble.pause(error)

    async def _remove(self, keys: Sequence[Key]) -> None:
        async with self._context.db.transaction() as transaction:
            await self._generation.confirm(transaction)
            read = reader(transaction, self._context.settings.query_seconds)
            within = attrs.evolve(self._view, sources=read, table=read, in_transaction=True)
            await transaction.commit(
                self._view.plan.delete, {"stale": await not_given(within, keys, trust_holders=True)}
            )
