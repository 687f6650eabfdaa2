"""`ServerSummaries`: what the members of a range of groups come to, by the server's own arithmetic.

That can overflow where ours does not. So such a summary may confirm a total, and is never written.
"""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

from materializer.database import Key, Rows
from materializer.database.paging import Pages, Read, nulls_of, numbered, sieve_page
from materializer.planning.access import Nulls, Pager
from materializer.planning.groups.sieves import summing_sieve
from materializer.planning.sieves import Sieve
from materializer.view_kinds.groups.reading import GroupReader
from materializer.view_kinds.groups.summaries import Summary
from materializer.view_kinds.groups.sums import Sum


class SummedPage(NamedTuple):
    """The summaries of whole groups, the number of members in the page, and its last group if more may follow."""

    summaries: Mapping[Key, Summary]
    rows_read: int
    following: Key | None


class ServerSummaries:
    """The reader of one level's summaries. Each call is one attempt, and must read one snapshot."""

    def __init__(self, groups: GroupReader) -> None:
        plan = groups.plan
        self._groups = groups
        self._design = plan.design
        names = [column.name for column in (*plan.selector, *plan.design.member_columns)]
        self._of_all = summing_sieve(plan.design, Pager(plan.groups.source, plan.design.keys, names))
        self._of_one = functools.cache(self._sieve_of_one)

    def _sieve_of_one(self, nulls: Nulls) -> Sieve:
        return summing_sieve(self._design, self._groups.plan.member_pages(nulls))

    async def page(self, read: Read, cursor: Key | None, size: int, size_within_group: int) -> SummedPage:
        """The groups of the next `size` members. The page may end within its last one, which is then read whole."""
        rows, rows_read, last = await sieve_page(read, self._of_all, cursor, size)
        summaries = self._decoded(rows)
        if last is not None:
            summaries[last] = await self._of_group(read, last, size_within_group)
        return SummedPage(summaries, rows_read, last)

    async def _of_group(self, read: Read, group: Key, size: int) -> Summary:
        [selector] = self._groups.selectors([group])
        sieve = self._of_one(nulls_of(selector))

        async def next_page(cursor: Key | None) -> tuple[Rows, Key | None]:
            rows, _, following = await sieve_page(read, sieve, cursor, size, numbered("value", selector))
            return rows, following

        arithmetic = self._groups.arithmetic
        summary = arithmetic.empty
        async for rows in Pages(next_page):
            summary = functools.reduce(arithmetic.merged, self._decoded(rows).values(), summary)
        return summary

    def _decoded(self, rows: Rows) -> dict[Key, Summary]:
        width = len(self._design.keys)
        return {row[:width]: self._summary(row[width:]) for row in rows.tuples()}

    def _summary(self, row: Key) -> Summary:
        values = iter(row)
        rows = next(values)
        sums = tuple(Sum(next(values), next(values) or 0) for _ in self._design.summed)
        counts = tuple(itertools.islice(values, len(self._design.counted)))
        return Summary(rows, sums, counts, self._groups.forms.read_extremes(values))
