"""`RunningHandler`: one handler, from the takeover of its views until something makes it start again."""

from collections.abc import Callable, Collection, Mapping, Sequence

import anyio
from anyio.abc import TaskGroup

from materializer.database import key_from_json
from materializer.definitions.handler_plan import HandlerPlan
from materializer.dictionaries.checks import DictionaryCheck
from materializer.errors import ConfigError, MaterializerError
from materializer.jobs.assignment import Assignment
from materializer.jobs.kinds import Activity, Mode
from materializer.jobs.lookout import Lookout
from materializer.jobs.sampler import Sampler
from materializer.jobs.synced_rows import SyncedRows, TableKeys
from materializer.language.syntax import Definitions
from materializer.rebuild.host import HandlerHost
from materializer.rebuild.owner import Rebuilder
from materializer.store.java_positions import Positions
from materializer.store.requests import Action, Reply, Request
from materializer.tasks import gather, task_group
from materializer.views.hint_flow import HintFlow
from materializer.views.running import OwnedView


class RunningHandler:
    """The work of a handler's owner: its views and shadows, the readers that feed them, and the requests about them.

    `script` has the handler and its views alone. `assignment` says when the deployment has other work for it.
    """

    def __init__(
        self,
        host: HandlerHost,
        plan: HandlerPlan,
        views: Mapping[str, OwnedView],
        assignment: Assignment,
        flow: HintFlow,
        positions: Positions,
        rebuilder: Rebuilder,
        mode: Mode,
        lookout: Lookout,
    ) -> None:
        self.plan = plan
        self.views = views
        self.script = Definitions(
            {name: plan.definitions.views[name] for name in plan.handler.views}, {plan.handler.name: plan.handler}
        )
        self.reads_feeds = mode is not Mode.WRITES_ONLY
        self._host = host.views
        self._health = host.views.health
        self._barriers = host.barriers
        self._assignment = assignment
        self._flow = flow
        self._rebuilder = rebuilder
        self._lookout = lookout
        self._dictionaries = [
            DictionaryCheck(host.views, item, resolver, positions)
            for item, resolver in flow.resolvers.items()
            if item.batch
        ]

    async def run(self, started: Callable[[], None]) -> None:
        async with task_group() as group:
            group.start_soon(self._assignment.follow)
            self._flow.start_writing(group)
            if self.reads_feeds:
                readers = (self._flow.feed_reader(item, is_owner=True) for item in self._flow.stream_inputs)
                await gather(group.start(reader.run) for reader in readers)
                # Scans begin only now, when no earlier owner can still commit past a change by an older plan.
                self._start_background_work(group)
            started()
            await self._lookout.run()

    def _start_background_work(self, group: TaskGroup) -> None:
        for view in self.views.values():
            group.start_soon(self._flow.run_for, view.name, view.run_scans_and_retries)
        for dictionary in self._dictionaries:
            group.start_soon(dictionary.run)
        if self._host.settings.sampler_rate:
            for name in self.plan.handler.views:
                group.start_soon(
                    Sampler(self._host, self._barriers, self.plan.handler, self.views[name], self._dictionaries).run
                )
        group.start_soon(self._rebuilder.run, self)

    @property
    def queued(self) -> int:
        return sum(view.queued for view in self.views.values())

    def activity(self) -> Activity:
        choice = self._assignment.choice
        unadopted = {view: problem.message for view, problem in choice.unadopted.items()}
        return Activity(self.queued, tuple(sorted(self._flow.fanning_out)), unadopted, dict(choice.unfit))

    async def serve(self, request: Request) -> Reply:
        if request.rows:  # The poll that has brought it has read the deployment's version too.
            synced = await self.sync_rows(TableKeys.from_stored(request.rows), request.views, request.to_name)
            return synced.as_reply()
        await self._health.retry(self._assignment.check_is_current)
        views = [self._view(name) for name in request.views or self.plan.handler.views]
        match request.action:
            case Action.FINISH_DEFERRED_WORK if not self.reads_feeds:
                await anyio.sleep_forever()  # It is for the next owner.
            case Action.FINISH_DEFERRED_WORK:
                await self.finish_deferred_work(views)
            case Action.START_SCAN:
                return Reply(await views[0].scans.start(request.rate, join=request.join))
            case Action.STOP_SCAN:
                return Reply(int(await views[0].scans.stop()))
            case Action.SET_SCAN_RATE:
                return Reply(int(await views[0].scans.set_rate(request.rate)))
            case Action.RETRY_PARKED:
                await gather(view.retry_parked() for view in views)
            case Action.LOOK_AT_REBUILDS:
                await self._rebuilder.refresh()
            case Action.REPAIR:
                await views[0].repair(request.step, [key_from_json(key) for key in request.keys])
        return Reply()

    async def finish_deferred_work(self, views: Sequence[OwnedView]) -> None:
        """Does now the work that committed offsets have left for later."""
        await self._health.retry(self._lookout.check_now)
        for dictionary in self._dictionaries:
            await dictionary.check()
        for view in views:
            await view.finish_deferred_work()

    async def sync_rows(self, rows: TableKeys, views: Collection[str], to_name: Collection[str]) -> SyncedRows:
        """Reconciles what depends on these rows, in those of the views where their keys are enough."""
        self._assignment.check_last_known()
        table = self.plan.tables.get(rows.path)
        if not self.reads_feeds or not self.views.keys() >= set(views) or not table or not rows.fit(table):
            return SyncedRows()
        # A shadow may take its view's place, with other keys, before the caller reads.
        shadows = [view for name, view in self.views.items() if name not in self.plan.handler.views]
        concerned = {
            view.name for view in shadows if any(walk.table.path == table.path for walk in view.plan.all_walks)
        }
        times_parked = {view: self.views[view].parking.times_parked for view in views}
        synced = await self._flow.sync_rows(table, rows.keys, {*views, *concerned}, () if shadows else to_name)
        if not synced.keys() >= concerned:
            return SyncedRows()
        for view, before in times_parked.items():
            if self.views[view].parking.times_parked != before:  # One of the rows may only have waited for another.
                await self.views[view].retries.unblock()
        changed = {
            view: None if keys is None else TableKeys.of(self.views[view].plan.target, keys)
            for view, keys in synced.items()
            if view in views
        }
        return SyncedRows(changed, may_have_parked=any(not self.views[view].parking.is_empty for view in views))

    def _view(self, name: str) -> OwnedView:
        if error := self._health.blocked_views.get(name):
            raise MaterializerError(f"The view {name} is blocked: {error}")
        if name not in self.views:
            raise ConfigError(f"The running handler {self._health.name} has no view {name}")
        return self.views[name]
