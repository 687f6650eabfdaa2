"""The writers of helper tables. They write only the rows that change, each with what the next step must know of it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs

from materializer.batches import chunks
from materializer.database import Key, Rows
from materializer.database.parameters import rows_of
from materializer.planning.groups.totals import JOINED
from materializer.store.control_tables import Write, together
from materializer.store.fences import Fence
from materializer.view_kinds.protocol import Diff, Route, ViewReader
from materializer.views.comparing_writers import ComparingWriter
from materializer.views.host import ViewHost
from materializer.views.outbox import Outbox, RowChange
from materializer.views.parking import Parking
from materializer.views.writer import WRITE_BYTES, Attempt, HandOn, ViewChanges

WriteRecord = Callable[[Write], Awaitable[None]]
"""Runs a statement behind the fence of the view's records."""


class HelperWriter(ComparingWriter):
    """The writer of one helper table.

    Parked units are stored beside the view, which may be in another database. So they go through `write_record`.
    """

    def __init__(
        self, host: ViewHost, view: ViewReader, parking: Parking, outbox: Outbox[Any], write_record: WriteRecord
    ) -> None:
        super().__init__(host, view, parking)
        self._outbox = outbox
        self._write_record = write_record
        self._marks: dict[Fence, list[Any]] = {}
        self._joined_at = next((at for at, column in enumerate(view.plan.columns) if column.name == JOINED), None)

    def take_written(self, fence: Fence) -> HandOn:
        marks = self._marks.pop(fence, [])
        return lambda: self._outbox.hand_on(marks)

    async def park(self, route: Route, errors: Mapping[Key, str], fence: Fence) -> None:
        await fence.exclude_late_writes()
        await self._write_record(self.parking.parking(route, errors))

    async def delete_extra(self, keys: Sequence[Key], fence: Fence) -> None:
        await fence.exclude_late_writes()
        attempt = Attempt(self.view.routes[0], (), (), keeps_values=False)
        await self._apply(self.view, attempt, Diff(Rows((), []), keys), fence)

    async def _apply(self, view: ViewReader, attempt: Attempt, diff: Diff, fence: Fence) -> None:
        has_unjoined = self._joined_at is not None and (False,) in diff.rows.tuples([self._joined_at])
        changes = await self._changes(view, attrs.evolve(attempt, keeps_values=True) if has_unjoined else attempt, diff)
        stored = await self._stored(view, diff, changes)
        rows = Rows.concat([changes.rows, *self._with_kept_values(attempt, changes, stored)])
        given = rows.tuples()
        width = len(self._plan.key_positions)
        self._unwritten.difference_update(row[:width] for row in given)
        changed = [at for at, row in enumerate(given) if stored.get(row[:width]) != row]
        upserts = [RowChange(given[at][:width], stored.get(given[at][:width]), given[at]) for at in changed]
        # A group that deltas have come for had totals, even if somebody has deleted them.
        gone = (key for key in dict.fromkeys(changes.extra) if key in stored or diff.along)
        deletes = [RowChange(key, stored.get(key), None) for key in gone]
        send = self._sender(attempt.route, fence)
        for writes, row_changes in self._transactions(rows.take(changed), upserts, deletes, diff):
            for_next_step, marks = self._outbox.storing(row_changes)
            self._marks.setdefault(fence, []).extend(marks)  # Before it is sent: it may land whatever it answers.
            await send(*together([*writes, *for_next_step]))
        if changes.mended:
            await self._write_record(self.parking.unparking(attempt.route, changes.mended))
        self._note_written(attempt, changes)

    def _with_kept_values(self, attempt: Attempt, changes: ViewChanges, stored: Mapping[Key, Key]) -> list[Rows]:
        """The rows that may keep a deleted partner's values, whole.

        As in any view, a change keeps none. But a member does not stop counting for the loss of an inner partner.
        """
        columns = self._plan.columns
        width = len(self._plan.key_positions)

        def whole(row: Key, kept: frozenset[str]) -> Key:
            old = stored.get(row[:width], row)
            at = self._joined_at
            if not attempt.keeps_values and not (at is not None and old[at] and JOINED in kept):
                return row
            return tuple((old if column.name in kept else row)[at] for at, column in enumerate(columns))

        return [rows_of(columns, (whole(row, kept) for row in rows.tuples())) for kept, rows in changes.updates.items()]

    def _transactions(
        self, rows: Rows, upserts: Sequence[RowChange], deletes: Sequence[RowChange], diff: Diff
    ) -> list[tuple[list[Write], list[RowChange]]]:
        """The statements of each, with the changes that they make. There is always one, to check the fence."""
        plan = self._plan
        pieces: list[tuple[Write, Sequence[RowChange]]] = []
        done = 0
        for some in rows.slices(self._rows_per_write, WRITE_BYTES):
            pieces.append(((plan.upsert, {"rows": some}), upserts[done : done + len(some)]))
            done += len(some)
        gone = list(chunks(deletes, self._rows_per_write))
        if diff.along or (len(pieces) <= 1 and len(gone) <= 1):
            writes: list[Write] = [(plan.delete, {"extra": [each.key for each in deletes]})] if deletes else []
            writes += [(plan.upsert, {"rows": rows})] if upserts else []
            return [([*writes, *diff.along], [*deletes, *upserts])]
        pieces += [((plan.delete, {"extra": [each.key for each in some]}), some) for some in gone]
        return [([write], list(some)) for write, some in pieces]


class TotalsWriter(HelperWriter):
    """The writer of a level's totals. `hold_members` keeps the members still, for a group too large for a snapshot."""

    hold_members: Callable[[], AbstractAsyncContextManager[None]]

    async def reconcile_slice(
        self, route: Route, unit: Key, cursor: Key | None, fence: Fence, *, unpark: bool, keeps_values: bool = False
    ) -> Key | None:
        async with self.hold_members():
            return await super().reconcile_slice(route, unit, cursor, fence, unpark=unpark, keeps_values=keeps_values)
