"""`Resolver`: from changes in one table to the units that they may affect. Too many is harmless; too few is a bug."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any

from materializer.database import ChangeRecords, Key, RecordDecoder
from materializer.database.paging import project
from materializer.planning.schema import FeedMode, Table
from materializer.tasks import Completion, in_groups
from materializer.views.host import ViewHost
from materializer.views.queues import LongTasks
from materializer.views.steps import RunningStep
from materializer.views.walker import NoteFailure, Walker

_WALKS_AT_ONCE = 8
"""Each may hold thousands of keys while it waits for room in the lanes."""


async def for_each_walker(walkers: Sequence[Walker], follow: Callable[[Walker], Coroutine[Any, Any, None]]) -> None:
    """Those that look rows up go side by side, or the last view would wait a round trip for each of the others."""
    for walker in walkers:
        if walker.walk.starts_at_units:
            await follow(walker)
    await in_groups(follow, [walker for walker in walkers if not walker.walk.starts_at_units], _WALKS_AT_ONCE)


class Resolver:
    """The walkers that start at one table, in some steps of views. `name` is the table as its INPUT spells it."""

    def __init__(
        self,
        host: ViewHost,
        table: Table,
        name: str,
        views: Iterable[RunningStep],
        fan_outs: LongTasks,
        note_failure: NoteFailure = lambda _view, _error: None,
    ) -> None:
        self.table = table
        self.name = name
        self.walkers = [
            Walker(host, view, walk, name, fan_outs, note_failure)
            for view in views
            for walk in view.plan.walks
            if walk.table.path == table.path
        ]
        self._views = list(dict.fromkeys(walker.view for walker in self.walkers))
        self.image_columns = tuple(dict.fromkeys(name for each in self.walkers for name in each.walk.image_columns))

    def decoder(self, mode: FeedMode) -> RecordDecoder:
        """The decoder of what `resolve` needs from a feed of this mode. It drops records that can change no view."""
        watched = None
        if mode.has_old_image and mode.has_new_image and all(view.plan.traits.is_steady for view in self._views):
            watched = {name for walker in self.walkers for name in walker.walk.used_columns}
        skips_deletes = any(view.plan.keeps_rows for view in self._views)
        return RecordDecoder(self.table, self.image_columns, watched=watched, tell_deletes=skips_deletes)

    async def request_scans(self, reason: str) -> None:
        for view in self._views:
            await view.request_scan(reason)

    async def resolve(self, records: ChangeRecords, mode: FeedMode, completion: Completion) -> None:
        """Returns once every unit is queued and every scan is stored."""
        if records.dropped or any(records.erased):
            # What does not matter to this plan may matter to a later owner's. A write would check the fence anyway.
            written = self._views_sure_to_be_written(records)
            for view in self._views:
                if view not in written:
                    await view.lanes.check_fence(completion)

        async def follow(walker: Walker) -> None:
            hints = records.without_deletes() if walker.view.plan.keeps_rows else records
            if keys := await walker.keys_to_follow(hints.keys):
                await self._follow(walker, hints, keys, mode, completion)

        await for_each_walker(self.walkers, follow)

    def _views_sure_to_be_written(self, records: ChangeRecords) -> set[RunningStep]:
        if not records.keys:
            return set()
        return {each.view for each in self.walkers if each.walk.starts_at_units and not each.view.plan.keeps_rows}

    async def _follow(
        self, walker: Walker, hints: ChangeRecords, keys: Sequence[Key], mode: FeedMode, completion: Completion
    ) -> None:
        walk = walker.walk
        if walk.columns is None:
            await walker.view.request_scan(f"{self.name} has changed, and is joined only on constants")
            return
        if not walk.image_columns:
            await walker.follow_keys(keys, completion)
            return
        if not mode.has_old_image:
            await walker.view.request_scan(f"{self.name} has changed, and its feed has no old images", lazy=True)
        if not mode.has_new_image:
            await walker.follow_keys(list(dict.fromkeys(keys)), completion)
        followed = set(keys)
        rows = [key + image for key, image in self.images(hints) if image and key in followed]
        await walker.follow_values(project(rows, self.table.key + self.image_columns, walk.columns), completion)

    @staticmethod
    def images(records: ChangeRecords) -> list[tuple[Key, Key | None]]:
        """Each key with its old image, and again with its new one: the old partners are as stale as the new ones."""
        return [pair for side in (records.old, records.new) for pair in zip(records.keys, side, strict=True)]
