"""The short way of `sync_rows`: owners are given the keys of changed rows, so that no feed is waited for."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from materializer.jobs.owners import Owners
from materializer.jobs.synced_rows import SyncedRows, TableKeys
from materializer.operations.wait_course import Course
from materializer.operations.wait_order import ViewOrder, views_reading
from materializer.tasks import gather


@attrs.define
class RowSync:
    """One attempt to carry some `rows` through the views of a course, level by level.

    A view is synced by keys if all its changed sources are known by their keys, and those lead to its units.
    `may_have_parked` has the synced views whose owners have parked keys. Those that were `given_the_rows` need no
    feed for these, though they may for their other sources.
    """

    owners: Owners
    course: Course
    order: ViewOrder
    rows: TableKeys
    may_have_parked: set[str] = attrs.field(factory=set)
    given_the_rows: set[str] = attrs.field(factory=set)
    _changed: dict[str, list[TableKeys]] = attrs.field(factory=dict)  # By synced view, if all its keys are known.

    async def sync_level(self, level: Collection[str]) -> set[str]:
        """Syncs these views, whose sources must have settled. It returns those that must wait for their feeds."""
        hints = self._hints_for(level)
        asked = [
            (name, keys, [view for view in views if keys in hints[view]])
            for name, views in self.course.by_handler(hints).items()
            for keys in dict.fromkeys(keys for view in views for keys in hints[view])
        ]
        answers = await gather(self._ask(*each) for each in asked)
        left = set(level) - hints.keys()
        for view in hints:
            by_keys = {keys: answer for (_, keys, views), answer in zip(asked, answers, strict=True) if view in views}
            own = by_keys.values()
            if self.rows in by_keys and view in by_keys[self.rows].views:
                self.given_the_rows.add(view)
            if not self._knows_sources_keys(view) or not all(view in answer.views for answer in own):
                left.add(view)
                continue
            if any(answer.may_have_parked for answer in own):
                self.may_have_parked.add(view)
            changed = [keys for answer in own if (keys := answer.views[view])]
            if len(changed) == len(own):
                self._changed[view] = changed
        return left

    def changed_sources(self, view: str) -> set[str]:
        """The views on the course that this one reads."""
        return self.order.upstream[view] & self.course.views.keys()

    def _knows_sources_keys(self, view: str) -> bool:
        return self.changed_sources(view) <= self._changed.keys()

    def _hints_for(self, level: Collection[str]) -> Mapping[str, Sequence[TableKeys]]:
        """The keys of the changed rows that each view reads. Its sources' are left out unless all are known."""
        snapshot = self.course.snapshot
        direct = views_reading(snapshot.definitions, self.rows.path, snapshot.path)
        hints = {}
        for view in level:
            sources = self.changed_sources(view) if self._knows_sources_keys(view) else ()
            if view in direct or sources:
                own = [self.rows] if view in direct else []
                hints[view] = own + [keys for source in sources for keys in self._changed[source]]
        return hints

    async def _ask(self, handler: str, keys: TableKeys, views: Sequence[str]) -> SyncedRows:
        owner = self.course.snapshot.owners.get(handler)
        if owner and not owner.follows_deployment:  # The first release takes no such request.
            return SyncedRows()
        read_by_others = [
            view for view in views if any(view in self.order.upstream[each] for each in self.course.views)
        ]
        return await self.owners.sync_rows(handler, keys, views, read_by_others)
