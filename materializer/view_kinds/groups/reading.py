"""`GroupReader`: all that is read for a level's totals, from its members, its deltas and the totals themselves."""

import collections
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from materializer.batches import Bisection, chunks
from materializer.database import BRIEFLY, Key, ResultTooLarge, TransientError, key_to_json, retry
from materializer.database.paging import (
    Pages,
    Read,
    by_nulls,
    fetch,
    fetch_or_check,
    nulls_of,
    numbered,
    page_rows,
    without_nulls,
)
from materializer.database.row_faults import is_too_large, without_failing_keys
from materializer.errors import DatabaseError
from materializer.planning.groups.plan import GroupPlan
from materializer.tasks import gather
from materializer.view_kinds.groups.collecting import collect
from materializer.view_kinds.groups.stored_forms import StoredForms
from materializer.view_kinds.groups.summaries import Arithmetic, Delta, Folded, Outcome, Summary, with_extremes
from materializer.view_kinds.protocol import TooManyRows, ViewReader

_PAGE = 4000
_SEEKS_AT_ONCE = 8
_SMALL_GROUP = 16
"""Where many groups have lost an extreme, reading such ones whole in one query is cheaper than a seek in each."""


class Standing(NamedTuple):
    """A group's stored row, and its deltas by their keys. A delta that is damaged is None."""

    row: Key | None
    deltas: Mapping[Key, Delta | None]


class Recount(NamedTuple):
    """How a group stood at one moment, and what its members came to then."""

    standing: Standing
    summary: Summary


class GroupReader:
    """The reader of one level. Each call is one attempt."""

    def __init__(self, plan: GroupPlan) -> None:
        self.plan = plan
        self.arithmetic = Arithmetic(plan.design)
        self.forms = StoredForms(plan.design)
        self._width = len(plan.design.keys)
        self._counted = (True,) * (len(plan.selector) - self._width)

    def selectors(self, groups: Sequence[Key]) -> list[Key]:
        return [group + self._counted for group in groups]

    async def check_queries(self, view: ViewReader) -> None:
        plan = self.plan
        collecting = (each.of_several for each in plan.collecting.values())
        for query in filter(None, (plan.standings, plan.members_of, plan.recompute, *collecting)):
            await view.sources(query.plain, {"keys": []})

    async def standings(self, view: ViewReader, groups: Sequence[Key]) -> dict[Key, Standing]:
        """Each group has all the deltas that it had at one moment. For several groups it may raise ResultTooLarge."""
        by_text = {key_to_json(group): group for group in groups}
        stored: dict[Key, Key] = {}
        pending: dict[Key, dict[Key, Delta | None]] = {group: {} for group in groups}
        for nulls, keys in by_nulls((text, *group) for text, group in by_text.items()).items():
            query = self.plan.standings.variant(nulls)
            values = {"keys": list(map(without_nulls, keys))}
            deltas, totals = await view.sources(query.bounded if len(groups) > 1 else query, values)
            stored |= {row[: self._width]: row for row in totals.tuples()}
            for text, identifier, data in deltas.tuples():
                pending[by_text[text]][text, identifier] = self.forms.delta(data)
        return {group: Standing(stored.get(group), pending[group]) for group in groups}

    def folded(self, standing: Standing) -> Folded | None:
        """The group's totals with its deltas folded in. None if any of them is damaged."""
        summary = self.forms.summary(standing.row[self._width + 1]) if standing.row else self.arithmetic.empty
        deltas = list(filter(None, standing.deltas.values()))
        return self.arithmetic.folded(summary, deltas) if summary and len(deltas) == len(standing.deltas) else None

    async def with_lost_extremes(self, view: ViewReader, folded: Mapping[Key, Folded]) -> dict[Key, Summary]:
        """The summaries with their lost extremes sought among the members. The deltas must have been read before."""
        summaries = {group: each.summary for group, each in folded.items()}
        lost = {group: each.lost for group, each in folded.items() if each.lost}
        small = [group for group in lost if summaries[group].rows <= _SMALL_GROUP]
        if len(small) > _SEEKS_AT_ONCE and (members := await self._members(view.sources, small)) is not None:
            for group in small:
                now = self.arithmetic.summary(members.get(group, ())).extremes
                summaries[group] = with_extremes(summaries[group], {at: now[at] for at in lost.pop(group)})
        for some in chunks([(group, at) for group, positions in lost.items() for at in positions], _SEEKS_AT_ONCE):
            found = await gather(self._seek(view.sources, group, at) for group, at in some)
            for (group, at), member in zip(some, found, strict=True):
                summaries[group] = with_extremes(summaries[group], {at: member})
        return summaries

    async def _seek(self, read: Read, group: Key, at: int) -> Key | None:
        extreme = self.plan.design.extremes[at]
        [selector] = self.selectors([group])
        [rows] = await read(self.plan.seek(extreme, nulls_of(selector)), numbered("value", selector))
        return next(iter(rows.tuples(range(len(extreme.columns)))), None)

    async def _members(self, read: Read, groups: Sequence[Key]) -> dict[Key, list[Key]] | None:
        """The members by group, unless they are too many."""
        rows = await fetch(read, self.plan.members_of, self.selectors(groups), bounded=True)
        return self.arithmetic.by_group(rows.tuples()) if len(rows) <= self.plan.most_rows else None

    async def recounts(self, view: ViewReader, groups: Sequence[Key], *, may_give_up: bool) -> dict[Key, Recount]:
        """Each group from one snapshot. If it `may_give_up`, it raises TooManyRows for one that is too large."""
        recounts: dict[Key, Recount] = {}
        batches = Bisection([groups] if groups else [])
        for some in batches:
            if len(some) == 1:
                recounts[some[0]] = await self._recount_in_pages(view, some[0], may_give_up=may_give_up)
                continue
            try:
                recounts |= await self._recount_together(view, some)
            except TooManyRows as many:
                if many.unit is None:
                    batches.split(some)
                else:
                    batches.add([[many.unit], [group for group in some if group != many.unit]])
            except DatabaseError as error:
                if not is_too_large(error):
                    raise
                batches.split(some)
        return recounts

    async def _recount_together(self, view: ViewReader, groups: Sequence[Key]) -> dict[Key, Recount]:
        async with view.snapshot() as snapshot:
            rows = await fetch(snapshot.sources, self.plan.members_of, self.selectors(groups), bounded=True)
            if len(rows) > self.plan.most_rows:
                [(largest, count)] = collections.Counter(rows.tuples(range(self._width))).most_common(1)
                raise TooManyRows(largest if count > self.plan.most_rows // 2 else None)
            standings = await self.standings(snapshot, groups)
        members = self.arithmetic.by_group(rows.tuples())
        return {group: Recount(standings[group], self.arithmetic.summary(members.get(group, ()))) for group in groups}

    async def _recount_in_pages(self, view: ViewReader, group: Key, *, may_give_up: bool) -> Recount:
        most = self.plan.most_in_a_snapshot if may_give_up else None
        async with view.snapshot() as snapshot:
            standing = (await self.standings(snapshot, [group]))[group]
            if most and standing.row and standing.row[self._width] > most:
                raise TooManyRows(group)
            return Recount(standing, await self._summary_in_pages(snapshot, group, most))

    async def recount_held(self, view: ViewReader, group: Key) -> Recount:
        """A recount with no snapshot, for the time in which no member is written."""
        standing = (await self.standings(view, [group]))[group]
        return Recount(standing, await self._summary_in_pages(view, group, None))

    async def _summary_in_pages(self, view: ViewReader, group: Key, most: int | None) -> Summary:
        [selector] = self.selectors([group])
        pager = self.plan.member_pages(nulls_of(selector))
        positions = [pager.columns.index(column.name) for column in self.plan.design.member_columns]
        size = view.batch_size(pager)

        async def attempt(cursor: Key | None) -> tuple[list[Key], Key | None]:
            limit = size.within(_PAGE)
            try:
                rows, following = await page_rows(
                    view.sources, pager, cursor, limit, numbered("value", selector), whole=True
                )
            except ResultTooLarge as error:
                size.note_too_large(limit, error)
                raise TransientError(str(error), error.status) from error
            return rows.tuples(positions), following

        async def next_page(cursor: Key | None) -> tuple[list[Key], Key | None]:
            return await (attempt(cursor) if view.in_transaction else retry(lambda: attempt(cursor), BRIEFLY))

        summary = self.arithmetic.empty
        async for members in Pages(next_page):
            summary = self.arithmetic.merged(summary, self.arithmetic.summary(members))
            if most and summary.rows > most:
                raise TooManyRows(group)
        return summary

    async def rows(self, view: ViewReader, summaries: Mapping[Key, Summary]) -> dict[Key, Key]:
        """The rows of totals for these summaries, with what is recomputed from the members as they are now.

        It raises TooManyRows if the documents of several groups are too large together.
        """
        recomputed = await self._recomputed(view, list(summaries))
        sizes = {group + self._counted: each.rows for group, each in summaries.items() if each.rows}
        for collected, members in self.plan.collecting.items():
            for selector, outcome in (await collect(view, collected, members, sizes)).items():
                recomputed.setdefault(selector[: self._width], {})[collected.name] = outcome
        return {group: self.row(group, each, recomputed.get(group, {})) for group, each in summaries.items()}

    def row(self, group: Key, summary: Summary, recomputed: Mapping[str, Outcome]) -> Key:
        return self.arithmetic.row(group, summary, self.forms.of_summary(summary), recomputed)

    def has_row(self, standing: Standing, summary: Summary) -> bool:
        """Whether a group that stands so should have a row for this summary."""
        is_kept = self.plan.keeps_empty_groups and standing.row is not None
        return summary.rows > 0 or is_kept or self.plan.level.has_one_row

    async def _recomputed(self, view: ViewReader, groups: Sequence[Key]) -> dict[Key, dict[str, Outcome]]:
        query = self.plan.recompute
        if query is None or not groups:
            return {}
        names = list(self.plan.recomputed)
        width = self._width
        results, errors = await without_failing_keys(
            functools.partial(fetch_or_check, view.compute, query), self.selectors(groups)
        )
        rows = itertools.chain.from_iterable(each.tuples() for each in results)
        outcomes = {row[:width]: dict(zip(names, map(Outcome, row[width:]), strict=True)) for row in rows}
        return outcomes | {key[:width]: dict.fromkeys(names, Outcome(None, why)) for key, why in errors.items()}
