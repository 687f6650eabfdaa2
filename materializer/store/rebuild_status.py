"""A view's latest rebuild, as the plain columns of the table `rebuilds` show it."""

import attrs

from materializer.planning.yql import Query
from materializer.store.control_tables import TEXT, ControlTables, read_if_present
from materializer.store.scripts import StoredDefinition

CHANGING_TABLES = ("swapping", "cleaning")
"""The phases in which a view may be without its feeds."""


@attrs.frozen
class RebuildStatus:
    """The state of a rebuild.

    Attributes:
        view: The view's name.
        phase: `queued`, `copying`, `indexing`, `verifying`, `ready`, `swapping` and then `done`. One that is given up
            is `cleaning`, and then `failed` or `cancelled`.
        priority: Higher ones leave the queue first.
        waiting: What holds it back or slows it, if anything.
        rows_done: The rows that the present phase has covered.
        rows_total: An estimate of all the rows of that phase.
        rate: Rows a second, in that phase.
        eta_seconds: An estimate of the time left in that phase.
        error: Why it failed.
        old_tables: The tables that swaps have put aside.
    """

    view: str
    phase: str
    priority: int
    waiting: str | None
    rows_done: int
    rows_total: int
    rate: float
    eta_seconds: float | None
    error: str | None
    old_tables: tuple[str, ...]

    @property
    def is_active(self) -> bool:
        """Whether it has yet to end."""
        return self.phase not in ("done", "failed", "cancelled")


async def read_rebuild(tables: ControlTables, view: str) -> RebuildStatus | None:
    query = Query(
        "SELECT phase, priority, waiting, rows_done, rows_total, rate, eta_seconds, error, old_tables"
        f" FROM {tables.quoted('rebuilds')} WHERE view_path = $view_path;",
        {"view_path": TEXT},
    )
    for row in await read_if_present(tables.db, query, {"view_path": tables.db.path(view)}):
        phase, priority, waiting, done, total, rate, eta, error, olds = row
        old_tables = tuple((olds or "").splitlines())
        return RebuildStatus(view, phase, priority, waiting, done or 0, total or 0, rate or 0, eta, error, old_tables)
    return None


@attrs.frozen
class _Spec:
    """The part of a rebuild's stored spec that says which definition it builds."""

    definition: StoredDefinition


@attrs.frozen
class RebuildSubject:
    """Which rebuild a view's latest is, and what it builds. The fields are some of those in the column `state`."""

    id: str
    phase: str
    order: _Spec

    @property
    def definition(self) -> StoredDefinition:
        return self.order.definition
