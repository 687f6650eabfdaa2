"""Reading the members of groups or partitions in their order. Each call is one attempt."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from materializer.database import Key, ResultTooLarge, Rows, TransientError
from materializer.database.paging import by_nulls, fetch, nulls_of, numbered, page_rows
from materializer.database.row_faults import is_too_large
from materializer.errors import DatabaseError
from materializer.planning.groups.ordered_members import OrderedMembers
from materializer.view_kinds.protocol import ViewReader

PAGE = 4000
_SEEKS_IN_A_QUERY = (16, 4, 1)
"""Each number has a query of its own, which the server must compile."""


class Taker(Protocol):
    """Whoever takes one selector's members, a page at a time."""

    def take(self, members: Sequence[Key], size: int) -> bool:
        """Says whether it wants more. `size` is their bytes."""


AnyTaker = TypeVar("AnyTaker", bound=Taker)


async def members_of_several(
    view: ViewReader, plan: OrderedMembers, selectors: Sequence[Key]
) -> dict[Key, list[Key]] | None:
    """By selector, with one query. None if they are too many."""
    try:
        rows = await fetch(view.sources, plan.of_several, selectors, bounded=True)
    except DatabaseError as error:
        if is_too_large(error):
            return None
        raise
    if len(rows) > plan.most_rows:
        return None
    members: dict[Key, list[Key]] = {selector: [] for selector in selectors}
    for row in rows.tuples():
        members[row[: len(plan.selector)]].append(row)
    return members


async def first_members(view: ViewReader, plan: OrderedMembers, selectors: Sequence[Key], most: int) -> dict[Key, Rows]:
    """So many of each selector, whatever it has. It may raise ResultTooLarge."""
    firsts: dict[Key, Rows] = {}
    for nulls, waiting in by_nulls(selectors).items():
        while waiting:
            count = next(each for each in _SEEKS_IN_A_QUERY if each <= len(waiting))
            some, waiting[:count] = waiting[:count], []
            values: dict[str, object] = {"limit": most}
            for number, selector in enumerate(some):
                values |= numbered(f"value{number}_", selector)
            firsts |= zip(some, await view.sources(plan.firsts(nulls, count).bounded, values), strict=True)
    return firsts


async def read_members(
    view: ViewReader,
    plan: OrderedMembers,
    selector: Key,
    new_taker: Callable[[], AnyTaker],
    first_page: int | None = PAGE,
) -> AnyTaker:
    """A taker that has had the selector's members as they were at one moment, for as long as it wanted more.

    A `first_page` needs no snapshot, and is read again if it does not suffice. Give None where it would not.
    """
    pager = plan.pages(nulls_of(selector))
    positions = [pager.columns.index(name) for name in plan.columns]
    values = numbered("value", selector)
    size = view.batch_size(pager)

    if first_page:
        taker = new_taker()
        rows, cursor = await page_rows(view.sources, pager, None, size.within(first_page), values)
        size.note(len(rows), rows)
        if not taker.take(rows.tuples(positions), rows.byte_size()) or cursor is None:
            return taker

    taker = new_taker()
    cursor = None
    async with view.snapshot() as snapshot:
        while True:
            limit = size.within(PAGE)
            try:
                rows, cursor = await page_rows(snapshot.sources, pager, cursor, limit, values, whole=True)
            except ResultTooLarge as error:
                size.note_too_large(limit, error)
                raise TransientError(str(error), error.status) from error
            if not taker.take(rows.tuples(positions), rows.byte_size()) or cursor is None:
                return taker
