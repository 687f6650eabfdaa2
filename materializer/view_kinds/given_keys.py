"""A pass over all the view keys that a query gives, a page of main keys at a time.

No query may join a whole table: before 25.4, YDB stores a join's left side whole, and fails beyond 48 MB.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from materializer.database import BRIEFLY, Key, Rows, TransientError, retry
from materializer.database.paging import fetch, is_too_much, page, project
from materializer.errors import DatabaseError
from materializer.planning.access import Pager
from materializer.planning.routes import Member, Route
from materializer.view_kinds.joined.diff import ViewReader, survey_slice

PAGE = 4000


class Given(NamedTuple):
    """A view key, and the unit that gives it."""

    key: Key
    route: Route
    unit: Key


class GivenKeys:
    """One pass over these routes. A page that fails can be asked for again. Each comes from a snapshot of its own."""

    def __init__(self, view: ViewReader, routes: Sequence[Route]) -> None:
        self.main_keys_read = 0
        self._view = view
        self._stages = [(route, member) for route in routes for member in route.members]
        self._cursor: Key | None = None

    @property
    def finished(self) -> bool:
        return not self._stages

    async def next_page(self, most: int = PAGE) -> list[Given]:
        """It rides out a hiccup where it can, so that a caller need not begin a long pass again."""
        attempt = functools.partial(self._next_page, most)
        return await (attempt() if self._view.in_transaction else retry(attempt, BRIEFLY))

    async def _next_page(self, most: int) -> list[Given]:
        view = self._view
        route, member = self._stages[0]
        query = route.keys_and_units[member]
        size = view.batch_size(query)
        main_keys, following = await page(
            view.sources, Pager.of(member.part.main.table), self._cursor, size.within(most)
        )
        try:
            rows = await fetch(view.sources, query, main_keys, bounded=len(main_keys) > 1)
            size.note(len(main_keys), rows)
            given = self._decoded(route, rows)
        except DatabaseError as error:
            if not is_too_much(error):
                raise
            if len(main_keys) > 1:
                size.note_too_large(len(main_keys), error)
                raise TransientError(str(error), error.status) from error
            if not route.slices or view.in_transaction:
                raise
            given = await self._in_slices(route, member, main_keys)
        self.main_keys_read += len(main_keys)
        self._cursor = following
        if following is None:
            del self._stages[0]
        return given

    def _decoded(self, route: Route, rows: Rows) -> list[Given]:
        width = len(self._view.plan.key_positions)
        return [Given(row[:width], route, row[width:]) for row in rows.tuples()]

    async def _in_slices(self, route: Route, member: Member, main_keys: Sequence[Key]) -> list[Given]:
        [unit] = project(main_keys, member.part.main.table.key, member.claim.unit)
        keys: dict[Key, None] = {}  # Slices overlap.
        cursor = None
        while True:
            found, cursor = await survey_slice(self._view, route, unit, cursor)
            keys |= dict.fromkeys(found.keys or ())
            if cursor is None:
                return [Given(key, route, unit) for key in keys]
