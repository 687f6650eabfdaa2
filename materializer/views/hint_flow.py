"""`HintFlow`: the wiring from a handler's inputs, through resolvers, to its views' lanes."""

from collections.abc import Awaitable, Callable, Collection, Sequence

from anyio.abc import TaskGroup

from materializer.database import ChangeRecords, Key
from materializer.definitions.handler_plan import HandlerPlan
from materializer.errors import DatabaseError
from materializer.feeds.reader import FeedReader, RecordSink
from materializer.language.syntax import Input
from materializer.planning.schema import Table
from materializer.store.fences import Fence
from materializer.tasks import Completion
from materializer.views.host import ViewHost
from materializer.views.queues import LongTasks
from materializer.views.resolver import Resolver
from materializer.views.running import RunningView
from materializer.views.walker import NoteFailure

_FAN_OUTS_AT_ONCE = 4


class HintFlow:
    """The resolvers of one handler, and the tasks that carry their hints into the views.

    `fence` is the handler's. In shared mode it is the generation, and other processes read the same feeds.
    """

    def __init__(
        self,
        host: ViewHost,
        plan: HandlerPlan,
        views: Collection[RunningView],
        fence: Fence,
        note_failure: NoteFailure = lambda _view, _error: None,
    ) -> None:
        self._note_failure = note_failure
        self._host = host
        self._plan = plan
        self._views = views
        self._steps = [step for view in views for step in view.steps]
        self._fence = fence
        self._fan_outs = LongTasks()
        self.resolvers = {item: self._new_resolver(plan.table_of(item), item.table) for item in plan.handler.inputs}

    @property
    def fanning_out(self) -> set[str]:
        """The tables in which a change is being followed to very many rows."""
        return self._fan_outs.subjects.union(*(step.lanes.sliced_units.subjects for step in self._steps))

    @property
    def stream_inputs(self) -> list[Input]:
        return [item for item in self.resolvers if not item.batch]

    async def run_for(self, view: str, work: Callable[[], Awaitable[None]]) -> None:
        """Runs a task of one view. If that fails again and again, the next start goes without the view."""
        try:
            await work()
        except DatabaseError as error:
            self._note_failure(view, error)
            raise

    def start_writing(self, group: TaskGroup) -> None:
        """Starts the lanes and the fan-outs, which only do what they are given."""
        for view in self._views:
            group.start_soon(self.run_for, view.name, view.run)
        for _ in range(_FAN_OUTS_AT_ONCE):
            group.start_soon(self._fan_outs.work)

    def feed_reader(self, item: Input, *, is_owner: bool) -> FeedReader:
        host = self._host
        resolver = self.resolvers[item]
        mode = resolver.table.feed_mode(item.feed)

        async def take(records: ChangeRecords, completion: Completion) -> None:
            if host.settings.shared:
                # A batch that needs no write under this plan may need one under the next, whose scans begin after this.
                await host.health.retry(self._fence.confirm)
            await resolver.resolve(records, mode, completion)

        return FeedReader(
            host.store.db,
            host.health,
            item,
            self._plan.handler.consumer,
            self._plan.topics[item],
            resolver.decoder(mode),
            RecordSink(take, resolver.request_scans, self._fence.confirm),
            host.settings,
            shared=host.settings.shared,
            is_owner=is_owner,
        )

    async def sync_rows(self, path: str, keys: Sequence[Key]) -> bool:
        """Reconciles what depends on these rows of a table. False if their keys are not enough to find it."""
        walks = [walk for step in self._steps for walk in step.plan.walks if walk.table.path == path]
        if not walks or any(walk.columns is None or walk.image_columns for walk in walks):
            return False
        views = [view for view in self._views if any(walk in walks for walk in view.plan.all_walks)]
        known = (each for each in self.resolvers.values() if each.table.path == path)
        resolver = next(known, None) or self._new_resolver(walks[0].table, path)
        completion = Completion()
        for walker in resolver.walkers:
            await walker.follow_keys(await walker.keys_to_follow(keys), completion)
        await completion.finish()
        return all([await view.drain() for view in views])

    def _new_resolver(self, table: Table, name: str) -> Resolver:
        return Resolver(self._host, table, name, self._steps, self._fan_outs, self._note_failure)
