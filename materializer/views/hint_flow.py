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
from materializer.views.resolver import Resolver, for_each_walker
from materializer.views.running import RunningView
from materializer.views.walker import NoteFailure, Walker

_FAN_OUTS_AT_ONCE = 4
_MOST_NAMED_KEYS = 10_000


def _is_reached_by_keys(view: RunningView, path: str) -> bool:
    """Whether the keys of a table's rows lead to all of the view's units that those can affect."""
    walks = [walk for walk in view.plan.all_walks if walk.table.path == path]
    return bool(walks) and all(walk.columns is not None and not walk.image_columns for walk in walks)


class _ChangedKeys:
    """The keys of a view that some hints can have changed. `keys` is None once they are unknown, or too many."""

    def __init__(self) -> None:
        self.keys: list[Key] | None = []

    def note(self, keys: Sequence[Key] | None) -> None:
        if keys is None or self.keys is None or len(self.keys) + len(keys) > _MOST_NAMED_KEYS:
            self.keys = None
        else:
            self.keys += keys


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

    async def sync_rows(
        self, table: Table, keys: Sequence[Key], views: Collection[str], to_name: Collection[str]
    ) -> dict[str, Sequence[Key] | None]:
        """Reconciles what depends on these rows of a table, in those of the `views` where their keys are enough.

        It returns those views. Each of `to_name` comes with its keys that the rows can have changed, if they are known.
        """
        able = [view for view in self._views if view.name in views and _is_reached_by_keys(view, table.path)]
        # A helper's changes reach the view later, and by its stored rows, so they name no keys.
        changed = {view.name: _ChangedKeys() for view in able if view.name in to_name and not view.plan.helper_tables}
        steps = {step: view.name for view in able for step in view.steps}
        completion = Completion()

        async def follow(walker: Walker) -> None:
            named = changed.get(steps[walker.view])
            follower = walker.telling(named.note) if named else walker
            await follower.follow_keys(await walker.keys_to_follow(keys), completion)

        await for_each_walker([each for each in self._walkers_from(table) if each.view in steps], follow)
        await completion.finish()
        drained = [view.name for view in able if await view.drain()]
        return {name: changed[name].keys if name in changed else None for name in drained}

    def _walkers_from(self, table: Table) -> Sequence[Walker]:
        """A table that is no input has no resolver of its own."""
        for resolver in self.resolvers.values():
            if resolver.table.path == table.path:
                return resolver.walkers
        return self._new_resolver(table, table.path).walkers

    def _new_resolver(self, table: Table, name: str) -> Resolver:
        return Resolver(self._host, table, name, self._steps, self._fan_outs, self._note_failure)
