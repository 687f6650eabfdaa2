"""Reconciling in shared mode: each batch is one serializable transaction, so that any process may write any unit."""

from collections.abc import Mapping, Sequence

from materializer.database import Key
from materializer.errors import DatabaseError
from materializer.planning.yql import Query
from materializer.store.control_tables import together
from materializer.store.fences import Fence
from materializer.store.generations import Generation
from materializer.view_kinds.protocol import Route, ServerWrite, TooManyRows, ViewReader
from materializer.views.host import ViewHost
from materializer.views.parking import Parking
from materializer.views.writer import Attempt, Writer


class SharedWriter(Writer):
    """The writer of one view in shared mode. Where the route can, no row crosses the wire.

    Other processes park units too, so each transaction also looks whether the view has any.
    """

    def __init__(
        self,
        host: ViewHost,
        view: ViewReader,
        parking: Parking,
        generation: Generation,
        redefined: frozenset[str] = frozenset(),
    ) -> None:
        super().__init__(host, view, parking, redefined)
        self._generation = generation
        self._had_parked_units = False

    async def reconcile(self, route: Route, units: Sequence[Key], fence: Fence, *, keeps_values: bool = False) -> None:
        async def reconcile(attempt: Attempt) -> None:
            needs_the_rows = attempt.after_conflict or attempt.keeps_values
            writes = None if needs_the_rows else await route.server_writes(self.view, units)
            if writes is None:
                await self._reconcile_on_the_client(attempt)
            else:
                for write in writes:
                    await self._reconcile_on_the_server(route, write)

        with self._meters[route].step(len(units)):
            await self._minding_unique_indexes(reconcile, Attempt(route, units, units, keeps_values))

    async def check_queries(self, route: Route, fence: Fence) -> None:
        await super().check_queries(route, fence)
        for write in await route.server_writes(self.view, []) or ():
            await fence.write([write.query], write.values)

    async def _reconcile_on_the_client(self, attempt: Attempt) -> None:
        """Does as the exclusive writer does, but with the reads and the writes in one transaction."""
        async with self._room_for(attempt.route, attempt.units), self.view.table_db.transaction() as transaction:
            view = self.view.within(transaction)

            async def send(statements: Sequence[Query], values: Mapping[str, object]) -> None:
                for statement in statements:
                    await view.table(statement, values)

            try:
                diff = await attempt.route.diff(view, attempt.units, to_write=True)
            except TooManyRows as many:
                if len(attempt.units) == 1:  # Slices would be several transactions.
                    raise DatabaseError("its rows are too many for one transaction", "TOO_LARGE") from many
                raise TooManyRows from many
            changes = await self._write(view, attempt, diff, send)
            await self._generation.commit(transaction)
        self._note_written(attempt, changes)

    async def _reconcile_on_the_server(self, route: Route, write: ServerWrite) -> None:
        """Unparks the units too, but only once the view is known to have parked ones."""
        unpark = self._had_parked_units
        has_parked_units = await self._transact(route, write, unpark=unpark)
        if has_parked_units and not unpark:
            await self._transact(route, write, unpark=True)
        if has_parked_units and self._plan.unique_indexes:
            self.note_freed()

    async def _transact(self, route: Route, write: ServerWrite, *, unpark: bool) -> bool:
        """Runs one transaction, and says whether the view had parked units."""
        writes = [self.parking.table.looking_for_any(), (write.query, write.values)]
        if unpark:
            writes.append(self.parking.unparking(route, write.units))
        statements, values = together(writes)
        with self._meters[route].statement("upsert", self._generation.guarded(statements)):
            [parked] = await self._generation.write(statements, values)
        self._had_parked_units = len(parked) > 0
        return self._had_parked_units
