"""`status`: reading who runs each handler, how far behind it is, and the state of its views and deliveries."""

import collections
import math
from collections.abc import Awaitable, Mapping
from typing import TypeVar

import anyio
import attrs

from materializer.batches import chunks
from materializer.database import RetryPolicy, retry
from materializer.definitions.inspection import image_feed_in_use
from materializer.definitions.lookup import DICTIONARY_JOB, batch_inputs, inputs_of_job
from materializer.deployment import machine
from materializer.deployment.facts import Observation
from materializer.deployment.snapshot import Location, Snapshot
from materializer.deployment.stored import ViewAddress
from materializer.errors import ConfigError, DatabaseError, DefinitionError
from materializer.feeds.lag import InputStatus, measure_lag
from materializer.language.syntax import Input
from materializer.operations.connection import Connection
from materializer.operations.deliveries import snapshot_if_any
from materializer.operations.delivery_status import DeliveryStatus, delivery_status
from materializer.operations.status_model import (
    HandlerFacts,
    HandlersStatus,
    HandlerStatus,
    ViewStatus,
    handler_status,
    pending_reason,
    scan_status,
    status_without_database,
    valid_verification,
    view_advice,
    with_broken_module,
    with_location,
)
from materializer.store.deliveries import Delivery, DeliveryTable
from materializer.store.handlers import HandlerRow, HandlerTable, OwnerReport
from materializer.store.parked import ParkedTable
from materializer.store.rebuild_status import read_rebuild
from materializer.store.stored_json import is_damage
from materializer.store.verifications import FAILED_SCOPE, FailedVerify, VerificationStore
from materializer.tasks import gather

T = TypeVar("T")

_PARKED_EXAMPLES = 5
_VIEWS_AT_ONCE = 4  # The lanes need sessions too.
_REPORTS_MISSED = 5
_LAG_POLICY = RetryPolicy(seconds=2)


@attrs.frozen
class WorkStatus(HandlersStatus):
    """The state of all handlers, and of the deliveries by name."""

    deliveries: dict[str, DeliveryStatus] = attrs.field(factory=dict, kw_only=True)


async def read_status(connection: Connection, *, lag: bool = True) -> WorkStatus:
    """The status. A process that runs jobs answers even when the database does not.

    Without `lag` it has no deliveries, which hold up no view.
    """
    if not connection.jobs:
        return await StatusReader(connection, math.inf).read(lag=lag)
    reader = StatusReader(connection, connection.resources.tuning.commands.status_silence)
    error = "the database does not answer"
    with reader.silence_limit:
        try:
            return await reader.read(lag=lag)
        except DatabaseError as failure:
            error = str(failure)
    own = {job.name: status_without_database(job.name, job.reporter.current(), error) for job in connection.jobs}
    return WorkStatus(own, error)


class StatusReader:
    """The reads of one `status`.

    `silence_limit` is a scope that runs out after a silence of the database. Reading many views may take far longer
    than that, and is no outage.
    """

    def __init__(self, connection: Connection, silence_seconds: float) -> None:
        self.silence_limit = anyio.move_on_after(silence_seconds)
        self._silence_seconds = silence_seconds
        self._store = connection.resources.store
        self._settings = connection.resources.settings
        self._source = connection.resources.source
        self._report_interval = connection.resources.tuning.jobs.report
        self._jobs = connection.jobs
        self._silent_destinations: set[str | None] = set()
        self._snapshots = connection.snapshots

    async def _heard(self, read: Awaitable[T]) -> T:
        answer = await read
        self._allow_silence(self._silence_seconds)
        return answer

    def _allow_silence(self, seconds: float) -> None:
        self.silence_limit.deadline = max(self.silence_limit.deadline, anyio.current_time() + seconds)

    async def read(self, *, lag: bool) -> WorkStatus:
        stored = await self._heard(DeliveryTable(self._store.main).read()) if lag else {}
        snapshot = await self._heard(snapshot_if_any(self._snapshots, self._source, may_lack=bool(stored)))
        rows = collections.defaultdict(HandlerRow, await self._heard(HandlerTable(self._store).read()))
        handlers = await self._handlers(snapshot, rows, lag=lag) if snapshot else {}
        deliveries: list[DeliveryStatus] = []
        for some in chunks(list(stored.values()), _VIEWS_AT_ONCE):
            deliveries += await gather(self._delivery(each, rows[each.job]) for each in some)
        return WorkStatus(handlers, deliveries={each.name: each for each in deliveries})

    async def _handlers(
        self, snapshot: Snapshot, rows: Mapping[str, HandlerRow], *, lag: bool
    ) -> dict[str, HandlerStatus]:
        definitions = snapshot.definitions
        names = list(definitions.handlers)
        if batch_inputs(definitions):
            names.append(DICTIONARY_JOB)
        handlers = {
            each.name: each
            for each in await gather(self._handler(snapshot, name, rows[name], lag=lag) for name in names)
        }
        for name, error in (await self._heard(self._broken_modules())).items():
            known = handlers.get(name) or await self._handler(snapshot, name, rows[name], lag=False)
            handlers[name] = with_broken_module(known, error)
        return handlers

    async def delivery(self, name: str) -> DeliveryStatus:
        delivery = await DeliveryTable(self._store.main).named(name)
        return await self._delivery(delivery, await HandlerTable(self._store).row(delivery.job))

    async def _delivery(self, delivery: Delivery, row: HandlerRow) -> DeliveryStatus:
        owner, report, silent_seconds = await self._heard(self._owner(delivery.job, row))
        facts = HandlerFacts(
            name=delivery.job,
            row=row,
            owner=owner,
            report=report,
            silent_seconds=silent_seconds,
            inputs=(await self._feed_of(delivery),),
            views={},
            locations={},
        )
        table = DeliveryTable(self._store.main)
        examples = tuple(await self._heard(table.parked(delivery, _PARKED_EXAMPLES)))
        count = await table.parked_table(delivery.name).count() if len(examples) == _PARKED_EXAMPLES else len(examples)
        return delivery_status(delivery, facts, count, examples)

    async def _feed_of(self, delivery: Delivery) -> InputStatus:
        """A DESTINATION that is silent, or that this process has no settings for, only leaves the lag unknown."""
        error = f"the DESTINATION {delivery.destination} does not answer"
        if delivery.destination is None or delivery.destination not in self._silent_destinations:
            patience = self._silence_seconds if delivery.destination else math.inf
            self._allow_silence(2 * patience if delivery.destination else 0)
            with anyio.move_on_after(patience) as limit:
                try:
                    db = await self._store.databases.of(delivery.destination)
                    return await self._heard(
                        retry(lambda: measure_lag(db, delivery.input, delivery.consumer), _LAG_POLICY)
                    )
                except (ConfigError, DatabaseError) as failure:
                    error = str(failure)
            if limit.cancelled_caught:
                self._silent_destinations.add(delivery.destination)
        return InputStatus(delivery.view, delivery.feed, delivery.consumer, error=error)

    async def _owner(self, job: str, row: HandlerRow) -> tuple[str | None, OwnerReport | None, float | None]:
        """The holder of a job's lock, its report, and for how long it has not reported if that is too long."""
        owner = await self._store.lock_holder(job)
        report = row.report if row.report and row.report.owner == owner else None
        is_silent = report and row.report_age > _REPORTS_MISSED * self._report_interval
        return owner, report, row.report_age if is_silent else None

    async def _broken_modules(self) -> dict[str, DefinitionError]:
        try:
            return await self._source.broken_modules()
        except (ConfigError, DefinitionError):  # Jobs that run here keep their definitions, whatever the table holds.
            return {}

    async def _handler(self, snapshot: Snapshot, name: str, row: HandlerRow, *, lag: bool) -> HandlerStatus:
        job = self._jobs.named(name)
        consumed = inputs_of_job(snapshot.definitions, name, self._settings.dict_consumer) if lag else {}
        inputs = tuple(await gather(self._input(item, consumer) for item, consumer in consumed.items()))
        owner: str | None
        report: OwnerReport | None
        silent_seconds = None
        if job and job.owns:
            report = job.reporter.current()
            owner = report.owner
        else:
            owner, report, silent_seconds = await self._owner(name, row)
        locations = snapshot.locations_at(name)
        views = await self._views(snapshot, locations, report)
        facts = HandlerFacts(
            name=name,
            row=row,
            owner=owner,
            report=report,
            silent_seconds=silent_seconds,
            inputs=inputs,
            views=views,
            locations=locations,
        )
        if job:
            here = "sharing" if job.sharing.is_active else job.health.state
            facts = attrs.evolve(facts, here=here, own_report=job.reporter.current(), lock_error=job.lock_error)
        return handler_status(facts)

    async def _input(self, item: Input, consumer: str) -> InputStatus:
        db = self._store.db

        async def measure() -> InputStatus:
            table = await db.describe_table(item.table)
            with_images = table and await image_feed_in_use(db, item, table, consumer)
            return await measure_lag(db, with_images or item, consumer, table)

        try:
            return await self._heard(retry(measure, _LAG_POLICY))
        except DatabaseError as error:
            return InputStatus(item.table, item.feed, consumer, error=str(error))

    async def _views(
        self, snapshot: Snapshot, locations: Mapping[str, Location], report: OwnerReport | None
    ) -> dict[str, ViewStatus]:
        found: list[ViewStatus] = []
        for some in chunks(list(locations), _VIEWS_AT_ONCE):
            found += await gather(self._view(snapshot, view, report) for view in some)
        return {
            each.name: with_location(each, locations[each.name], is_left_over=snapshot.is_left_over(each.name))
            for each in found
        }

    async def _view(self, snapshot: Snapshot, view: str, report: OwnerReport | None) -> ViewStatus:
        address = snapshot.addresses[view]
        try:
            if address.destination is None:
                return await self._stored_view(snapshot, address, report)
            return await self._view_in_destination(snapshot, address, report)
        except (ConfigError, DatabaseError) as error:
            if address.destination is None and not is_damage(error):
                raise
            return _unknown_view(view, str(error))

    async def _view_in_destination(
        self, snapshot: Snapshot, view: ViewAddress, report: OwnerReport | None
    ) -> ViewStatus:
        """A destination's silence concerns only its own views, and is waited out once."""
        if view.destination not in self._silent_destinations:
            self._allow_silence(2 * self._silence_seconds)
            with anyio.move_on_after(self._silence_seconds):
                return await self._stored_view(snapshot, view, report)
            self._silent_destinations.add(view.destination)
        return _unknown_view(view.name, f"the DESTINATION {view.destination} does not answer")

    async def _stored_view(self, snapshot: Snapshot, view: ViewAddress, report: OwnerReport | None) -> ViewStatus:
        tables = self._store.tables_in(await self._store.databases.of(view.destination))
        observation = await self._heard(Observation.read(self._store, view))
        row = observation.row
        place = snapshot.place(view.name)
        state = machine.observed(snapshot.stored.state, place, observation.facts).view(place)
        parked = ParkedTable(tables, view.name)
        examples = tuple(await self._heard(parked.listed(_PARKED_EXAMPLES)))
        count = await parked.count() if len(examples) == _PARKED_EXAMPLES else len(examples)
        failure = await self._heard(VerificationStore(tables, view.name, FAILED_SCOPE).read(FailedVerify))
        if failure and not failure.stands(row):
            failure = None
        verified = valid_verification(row)
        return ViewStatus(
            name=view.name,
            filled=bool(row.record or verified) and row.scans.filled,
            verified_at=verified.at if verified else None,
            scan=scan_status(row.scans, self._settings.scan_rate),
            parked=count,
            parked_examples=examples,
            pending=pending_reason(view.name, state, snapshot.scripts.fingerprints.get(place), report),
            advice=view_advice(view.name, row, failure),
            rebuild=await self._heard(read_rebuild(tables, view.name)),
            verify_failed_at=failure.at if failure else None,
        )


def _unknown_view(name: str, reason: str) -> ViewStatus:
    return ViewStatus(name, None, None, None, None, (), None, f"its state is unknown: {reason}", None)
