"""A pass over all the view keys that a query gives, a page at a time.

No query may join a whole table: before 25.4, YDB stores a join's left side whole, and fails beyond 48 MB.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from materializer.database import BRIEFLY, Key, retry
from materializer.view_kinds.protocol import Route, ViewReader

GIVEN_PAGE = 4000


class GivenKey(NamedTuple):
    """A view key, and the unit that gives it."""

    key: Key
    route: Route
    unit: Key


class GivenKeys:
    """One pass over these routes. A page that fails can be asked for again. Each comes from a snapshot of its own."""

    def __init__(self, view: ViewReader, routes: Sequence[Route]) -> None:
        self.rows_read = 0
        self._view = view
        self._stages = [(route, source) for route in routes for source in route.unit_sources]
        self._cursor: Key | None = None

    @property
    def finished(self) -> bool:
        return not self._stages

    async def next_page(self, most: int = GIVEN_PAGE) -> list[GivenKey]:
        """The next keys. It rides out a passing fault where it can, so that a long pass need not begin again."""
        route, source = self._stages[0]
        attempt = functools.partial(source.given_keys, self._view, self._cursor, most)
        found = await (attempt() if self._view.in_transaction else retry(attempt, BRIEFLY))
        self.rows_read += found.rows_read
        self._cursor = found.following
        if found.following is None:
            del self._stages[0]
        return [GivenKey(key, route, unit) for key, unit in found.keys_and_units]
