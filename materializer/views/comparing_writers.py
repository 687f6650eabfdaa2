"""Writers that read the stored rows first, so that a row which has not changed is not written."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, cast

import attrs

from materializer.database import Key
from materializer.database.paging import fetch_in_parts
from materializer.tasks import gather
from materializer.view_kinds.protocol import FEW_UNITS, Diff, Route, ViewReader
from materializer.views.writer import Attempt, ViewChanges, Writer


class ComparingWriter(Writer):
    """What they have in common."""

    async def _diff(self, view: ViewReader, route: Route, units: Sequence[Key]) -> Diff:
        """Reads the stored rows beside the sources if their keys are known, which saves a change one round trip."""
        keys = route.keys_owned_by(units) if len(units) <= FEW_UNITS else None
        if keys is None:
            return await super()._diff(view, route, units)
        reads: list[Awaitable[Any]] = [super()._diff(view, route, units), self._read_stored(view, keys)]
        diff, stored = await gather(reads)
        return attrs.evolve(cast(Diff, diff), stored=stored)

    async def _stored(self, view: ViewReader, diff: Diff, changes: ViewChanges) -> Mapping[Key, Key]:
        """The rows that the table has under the keys of these changes."""
        if diff.stored is not None:
            return diff.stored
        given = (key for rows in (changes.rows, *changes.updates.values()) for key in view.keys_of(rows))
        return await self._read_stored(view, list(dict.fromkeys([*given, *changes.extra])))

    async def _read_stored(self, view: ViewReader, keys: Sequence[Key]) -> dict[Key, Key]:
        query = self._plan.stored_rows
        width = len(self._plan.key_positions)
        parts = fetch_in_parts(view.table, query, keys, view.batch_size(query))
        return {row[:width]: row async for part in parts for row in part.tuples()}


class SparingWriter(ComparingWriter):
    """The writer of a view that `writes_only_differences`."""

    async def _changes(self, view: ViewReader, attempt: Attempt, diff: Diff) -> ViewChanges:
        changes = await super()._changes(view, attempt, diff)
        if attempt.after_conflict:  # A row may be emptied of its unique values, and must then be written again.
            return changes
        stored = await self._stored(view, diff, changes)
        given = changes.rows.tuples()
        width = len(self._plan.key_positions)
        self._unwritten.difference_update(row[:width] for row in given)
        rows = changes.rows.take(at for at, row in enumerate(given) if stored.get(row[:width]) != row)
        return attrs.evolve(changes, rows=rows, extra=[key for key in changes.extra if key in stored])
