"""`HandlerKind`: a handler as a kind of job."""

from collections.abc import Callable
from typing import Any

from materializer.definitions.choice import Choice
from materializer.definitions.lookup import consumed_inputs
from materializer.gauges import GaugeSeries, Series
from materializer.health import Health
from materializer.jobs.handler import RunningHandler
from materializer.jobs.handler_start import HandlerStarter
from materializer.jobs.job import Job
from materializer.jobs.kinds import Activity, ConsumedFeed, JobKind, Mode
from materializer.jobs.resources import Resources
from materializer.jobs.sharing import share_owners_work
from materializer.language.syntax import Definitions
from materializer.rebuild.host import HandlerHost
from materializer.rebuild.owner import Rebuilder
from materializer.store.requests import Reply, Request
from materializer.views.host import ViewHost


class HandlerKind(JobKind[RunningHandler]):
    """One handler's job. `lag` gives its latest lag, by which its rebuilds slow down."""

    def __init__(
        self, resources: Resources, health: Health, definitions: Definitions, mode: Mode, lag: Callable[[], float]
    ) -> None:
        self.can_share = resources.settings.shared and mode is not Mode.WRITES_ONLY
        self._views = ViewHost(resources.store, resources.settings, health, resources.wide_batches)
        self._inspector = resources.inspector(remembers=True)
        self._definitions = definitions
        host = HandlerHost(self._views, self._inspector, resources.barriers, definitions, lag)
        self._rebuilder = Rebuilder(host)
        self._starter = HandlerStarter(
            host, self._rebuilder, mode, resources.warnings, resources.tuning.jobs, resources.looks
        )
        self._started_views: set[str] = set()
        self._parked_gauges = GaugeSeries()

    async def open(self) -> RunningHandler:
        return await self._starter.start()

    async def preview_start(self) -> Choice:
        return await self._starter.assigner.preview_start()

    def note_standing_by(self) -> None:
        self._starter.assigner.forget_preview()

    def feeds(self, work: RunningHandler | None) -> list[ConsumedFeed]:
        handler = work.plan.handler if work else self._definitions.handlers[self._views.health.name]
        return [
            ConsumedFeed(item, consumer, work.plan.table_of(item) if work else None)
            for item, consumer in consumed_inputs(handler, self._views.settings.dict_consumer).items()
        ]

    async def serve(self, work: RunningHandler, request: Request) -> Reply:
        return await work.serve(request)

    async def share(self, started: Callable[[], None]) -> None:
        await share_owners_work(self._views, self._inspector, started)

    async def is_changing_tables(self) -> bool:
        return await self._rebuilder.is_changing_tables()

    async def finish_changing_tables(self) -> None:
        await self._rebuilder.finish_changing_tables()

    def activity(self, work: RunningHandler) -> Activity:
        return work.activity()

    async def publish_metrics(self, work: RunningHandler | None) -> None:
        health = self._views.health
        settings = self._views.settings
        self._set_lane_gauges(settings.lanes, settings.queue_size, work.queued if work else 0)
        if work:
            parked: dict[Series, float] = {}
            for view in work.views.values():
                count = 0 if view.parking.is_empty else await view.parking.table.count()
                parked[health.metrics.parked, (health.name, view.name)] = count
            self._parked_gauges.replace(parked)

    def withdraw_metrics(self) -> None:
        self._parked_gauges.clear()
        self._set_lane_gauges(0, 0, 0)

    def _set_lane_gauges(self, lanes: int, queue_limit: int, queued: int) -> None:
        health = self._views.health
        health.metrics.lanes.labels(health.name).set(lanes)
        health.metrics.queue_limit.labels(health.name).set(queue_limit)
        health.metrics.queued.labels(health.name).set(queued)

    def note_start(self, work: RunningHandler) -> None:
        health = self._views.health
        for gone in self._started_views - work.views.keys():
            health.metrics.forget(health.name, gone)
        self._started_views = set(work.views)

    def note_failure(self) -> None:
        self._inspector.forget_answers()
        self._starter.assigner.forget_preview()


def running_handler(job: Job[Any]) -> RunningHandler | None:
    """The job's work, if it is a handler that has started."""
    work = job.supervisor.work
    return work if isinstance(work, RunningHandler) else None
