"""`status`: reading who runs each handler, how far behind it is, and the state of its views."""

import collections
import math
from collections.abc import Awaitable, Mapping, Sequence
from typing import TypeVar

import anyio
import attrs

from materializer.batches import chunks
from materializer.database import RetryPolicy, retry
from materializer.definitions.inspection import image_feed_in_use
from materializer.definitions.lookup import DICTIONARY_JOB, batch_inputs, inputs_of_job
from materializer.errors import ConfigError, DatabaseError, DefinitionError
from materializer.feeds.lag import InputStatus, measure_lag
from materializer.language.syntax import Definitions, Input, View
from materializer.operations.connection import Connection
from materializer.operations.status_model import (
    HandlerFacts,
    HandlersStatus,
    HandlerStatus,
    ViewStatus,
    handler_status,
    scan_status,
    status_without_database,
    valid_verification,
    view_advice,
    with_broken_module,
)
from materializer.store.handlers import HandlerRow, HandlerTable, OwnerReport
from materializer.store.parked import ParkedTable
from materializer.store.rebuild_status import read_rebuild
from materializer.store.verifications import FAILED_SCOPE, FailedVerify, VerificationStore
from materializer.store.views import ViewStore
from materializer.tasks import gather

T = TypeVar("T")

_PARKED_EXAMPLES = 5
_VIEWS_AT_ONCE = 4  # The lanes need sessions too.
_REPORTS_MISSED = 5
_LAG_POLICY = RetryPolicy(seconds=2)


async def read_status(connection: Connection, *, lag: bool = True) -> HandlersStatus:
    """The status. A process that runs jobs answers even when the database does not."""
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
    return HandlersStatus(own, error)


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
        self._deployment = connection.deployment

    async def _heard(self, read: Awaitable[T]) -> T:
        answer = await read
        self.silence_limit.deadline = anyio.current_time() + self._silence_seconds
        return answer

    async def read(self, *, lag: bool) -> HandlersStatus:
        definitions = await self._heard(self._deployment.definitions())
        rows = collections.defaultdict(HandlerRow, await self._heard(HandlerTable(self._store).read()))
        names = list(definitions.handlers)
        if batch_inputs(definitions):
            names.append(DICTIONARY_JOB)
        handlers = {
            each.name: each
            for each in await gather(self._handler(definitions, name, rows[name], lag=lag) for name in names)
        }
        for name, error in (await self._heard(self._broken_modules())).items():
            known = handlers.get(name) or await self._handler(definitions, name, rows[name], lag=False)
            handlers[name] = with_broken_module(known, error)
        return HandlersStatus(handlers)

    async def _broken_modules(self) -> dict[str, DefinitionError]:
        try:
            return await self._source.broken_modules()
        except (ConfigError, DefinitionError):  # Jobs that run here keep their definitions, whatever the table holds.
            return {}

    async def _handler(self, definitions: Definitions, name: str, row: HandlerRow, *, lag: bool) -> HandlerStatus:
        job = self._jobs.named(name)
        consumed = inputs_of_job(definitions, name, self._settings.dict_consumer) if lag else {}
        inputs = tuple(await gather(self._input(item, consumer) for item, consumer in consumed.items()))
        owner: str | None
        report: OwnerReport | None
        silent_seconds = None
        if job and job.owns:
            report = job.reporter.current()
            owner = report.owner
        else:
            owner = await self._store.lock_holder(name)
            report = row.report if row.report and row.report.owner == owner else None
            if report and row.report_age > _REPORTS_MISSED * self._report_interval:
                silent_seconds = row.report_age
        names = definitions.handlers[name].views if name in definitions.handlers else ()
        views = await self._views([definitions.views[view] for view in names], report.pending if report else {})
        facts = HandlerFacts(
            name=name, row=row, owner=owner, report=report, silent_seconds=silent_seconds, inputs=inputs, views=views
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

    async def _views(self, views: Sequence[View], unadopted: Mapping[str, str]) -> dict[str, ViewStatus]:
        found: list[ViewStatus] = []
        for some in chunks(views, _VIEWS_AT_ONCE):
            found += await gather(self._view(view, unadopted.get(view.name)) for view in some)
        return {each.name: each for each in found}

    async def _view(self, view: View, unadopted: str | None) -> ViewStatus:
        try:
            return await self._stored_view(view, unadopted)
        except (ConfigError, DatabaseError) as error:
            if view.destination is None:
                raise
            return ViewStatus(view.name, None, None, None, None, (), unadopted, f"its state is unknown: {error}", None)

    async def _stored_view(self, view: View, unadopted: str | None) -> ViewStatus:
        tables = await self._store.beside(view)
        row = await self._heard(ViewStore(tables, view.name).read())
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
            pending=unadopted,
            advice=view_advice(view.name, row, failure),
            rebuild=await self._heard(read_rebuild(tables, view.name)),
            verify_failed_at=failure.at if failure else None,
        )
