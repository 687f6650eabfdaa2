"""`status`: who runs each handler, how far behind it is and why, and the state of its views."""

import enum
import math
from collections.abc import Awaitable, Sequence
from typing import TypeVar

import anyio
import attrs

from materializer.batches import chunks
from materializer.database import RetryPolicy, retry
from materializer.definitions.inspection import image_feed_in_use
from materializer.dictionaries.logger import DICTIONARY_JOB, batch_inputs
from materializer.errors import ConfigError, DatabaseError, DefinitionError
from materializer.feeds.lag import InputStatus, measure_lag
from materializer.health import SlowQuery, State
from materializer.jobs.job import Job
from materializer.jobs.local_jobs import Crew
from materializer.jobs.reporter import REPORT_SECONDS, consumed_inputs
from materializer.language.syntax import Definitions, Input, View
from materializer.store.context import Context
from materializer.store.failed_verify import FailedVerifyStore
from materializer.store.handlers import HandlerRow, Registry, Report, lock_owner
from materializer.store.parked import ParkedKey, ParkedTable
from materializer.store.rebuild_status import RebuildStatus, read_rebuild
from materializer.store.views import Scans, view_store
from materializer.tasks import gather

T = TypeVar("T")

_LAGGING_SECONDS = 2
_SLOW_SECONDS = 1
_LOCAL_PATIENCE_SECONDS = 3
_PARKED_EXAMPLES = 5
_VIEWS_AT_ONCE = 4  # The lanes need sessions too.


class Cause(enum.StrEnum):
    NO_OWNER = "no owner"
    PAUSED = "paused"
    BLOCKED = "blocked"
    RETRYING = "retrying"
    STALLED_FEED = "stalled feed"
    FAN_OUT = "fan-out"
    SLOW_QUERY = "slow query"
    SCAN = "scan"
    BACKLOG = "backlog"


@attrs.frozen
class ScanStatus:
    """`state` is running, waiting or stopped. `total` is an estimate."""

    state: str
    reason: str
    done: int
    total: int
    rate_limit: int
    eta_seconds: float | None
    another_follows: bool = False


@attrs.frozen
class ViewStatus:
    """`verified_at` is Unix time. `pending` says why the configured definition is not the one that runs.

    `verify_failed_at` is set from a `verify` that found wrong rows until a clean one, a scan or a rebuild.
    If the view's DESTINATION cannot be asked, `filled` and `parked` are None, and `advice` says why.
    """

    name: str
    filled: bool | None
    verified_at: float | None
    scan: ScanStatus | None
    parked: int | None
    parked_examples: tuple[ParkedKey, ...]
    pending: str | None
    advice: str | None
    rebuild: RebuildStatus | None
    verify_failed_at: float | None = None


@attrs.frozen
class HandlerStatus:
    """`state` is that of the owner, wherever it is, and `here` that of this process's job, if it has one."""

    name: str
    state: str
    owner: str | None
    here: str | None
    lag_seconds: float | None
    trend: str | None
    cause: Cause | None
    detail: str | None
    last_error: str | None
    last_error_at: float | None
    queued: int
    slowest_query: SlowQuery | None
    inputs: tuple[InputStatus, ...]
    views: dict[str, ViewStatus]


@attrs.frozen
class HandlersStatus:
    """With an `error`, the database could not be asked, and only this process's own knowledge is given."""

    handlers: dict[str, HandlerStatus]
    error: str | None = None

    @property
    def views(self) -> dict[str, ViewStatus]:
        return {name: view for handler in self.handlers.values() for name, view in handler.views.items()}


def scan_status(context: Context, scans: Scans) -> ScanStatus | None:
    if not scans.waiting:
        return None
    scan, limit = scans.waiting[0], scans.waiting[0].rate or context.settings.scan_rate
    state = "stopped" if scans.stopped else "running" if scans.running else "waiting"
    total = max(scan.total, scan.done)
    eta = (total - scan.done) / min(scan.speed or limit, limit) if state == "running" and scan.total else None
    return ScanStatus(state, scan.reason, scan.done, total, limit, eta, len(scans.waiting) > 1)


class _Patience:
    """Runs out after a silence. Reading many views may take far longer than that, and is no outage."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.scope = anyio.move_on_after(seconds)

    async def __call__(self, read: Awaitable[T]) -> T:
        answer = await read
        self.scope.deadline = anyio.current_time() + self._seconds
        return answer


async def read_status(crew: Crew, *, lag: bool = True) -> HandlersStatus:
    """A process that runs jobs answers even when the database does not."""
    if not crew.jobs:
        return await _read(crew, lag, _Patience(math.inf))
    error, patience = "the database does not answer", _Patience(_LOCAL_PATIENCE_SECONDS)
    with patience.scope:
        try:
            return await _read(crew, lag, patience)
        except DatabaseError as failure:
            error = str(failure)
    return HandlersStatus({job.name: _cut_off(job, error) for job in crew.jobs}, error)


def _cut_off(job: Job, error: str) -> HandlerStatus:
    report = job.reporter.current()
    owner = report.owner if job.owns else None
    return HandlerStatus(
        name=job.name,
        state=report.state,
        owner=owner,
        here=report.state,
        lag_seconds=None,
        trend=None,
        cause=Cause.RETRYING,
        detail=f"retrying: {error}",
        last_error=report.last_error or error,
        last_error_at=report.last_error_at,
        queued=report.queued,
        slowest_query=report.slowest_query,
        inputs=(),
        views={},
    )


async def _read(crew: Crew, lag: bool, heard: _Patience) -> HandlersStatus:
    definitions, rows = await heard(crew.definitions()), await heard(Registry(crew.context).read())
    names = [*definitions.handlers, *[DICTIONARY_JOB] * bool(batch_inputs(definitions))]
    found = await gather(_handler(crew, definitions, name, rows.get(name, HandlerRow()), lag, heard) for name in names)
    handlers = dict(zip(names, found, strict=True))
    for name, error in (await heard(_broken_modules(crew.context))).items():
        known = handlers.get(name) or await _handler(
            crew, definitions, name, rows.get(name, HandlerRow()), False, heard
        )
        handlers[name] = _with_broken_module(known, error)
    return HandlersStatus(handlers)


async def _broken_modules(context: Context) -> dict[str, DefinitionError]:
    try:
        return await context.broken_modules()
    except (ConfigError, DefinitionError):  # Jobs that run here keep their definitions, whatever becomes of the table.
        return {}


def _with_broken_module(handler: HandlerStatus, error: DefinitionError) -> HandlerStatus:
    problem = error.problems[0]
    fault = f"its module has an error, so no process can start it: {problem.position}: {problem.message}"
    if handler.owner is None and handler.here is None and handler.cause is Cause.NO_OWNER:
        return attrs.evolve(handler, detail=f"no owner: {fault}")
    return attrs.evolve(handler, detail=f"{handler.detail}; {fault}" if handler.detail else fault)


async def _input(context: Context, item: Input, consumer: str, heard: _Patience) -> InputStatus:
    async def measure() -> InputStatus:
        table = await context.db.describe_table(item.table)
        stand_in = table and await image_feed_in_use(context.db, item, table, consumer)
        return await measure_lag(context.db, stand_in or item, consumer, table)

    try:
        return await heard(retry(measure, RetryPolicy(seconds=2)))
    except DatabaseError as error:
        return InputStatus(item.table, item.feed, consumer, error=str(error))


async def _view(context: Context, view: View, pending: str | None, heard: _Patience) -> ViewStatus:
    try:
        return await _stored_view(context, view, pending, heard)
    except (ConfigError, DatabaseError) as error:
        if view.destination is None:
            raise
        return ViewStatus(view.name, None, None, None, None, (), pending, f"its state is unknown: {error}", None)


async def _stored_view(context: Context, view: View, pending: str | None, heard: _Patience) -> ViewStatus:
    store = await view_store(context, view.name, view.destination)
    row, parked = await heard(store.read()), ParkedTable(context, store.db, view.name)
    examples = tuple(await heard(parked.listed(_PARKED_EXAMPLES)))
    count = await parked.count() if len(examples) == _PARKED_EXAMPLES else len(examples)
    verified, record, advice = row.verified, row.record, None
    if verified and record and (verified.fingerprint, verified.table) != (record.definition.fingerprint, record.table):
        verified = None
    failure = await heard(FailedVerifyStore(context, store.db, view.name).read())
    failure = failure if failure and failure.stands(row) else None
    if failure:
        advice = f"its last verify found wrong rows ({failure.summary}): run `materializer verify --repair {view.name}`"
    elif row.scans.stopped:
        advice = f"its scan is stopped, and it may be wrong until you run `materializer scan {view.name}`"
    elif not verified and not row.scans.waiting:
        advice = f"never verified: run `materializer verify --repair {view.name}`"
    filled = bool(record or verified) and row.scans.filled
    scan, rebuild = scan_status(context, row.scans), await heard(read_rebuild(context, store.db, view.name))
    return ViewStatus(
        view.name,
        filled,
        verified.at if verified else None,
        scan,
        count,
        examples,
        pending,
        advice,
        rebuild,
        failure.at if failure else None,
    )


async def _handler(
    crew: Crew, definitions: Definitions, name: str, row: HandlerRow, lag: bool, heard: _Patience
) -> HandlerStatus:
    context, job = crew.context, crew.local(name)
    consumed = consumed_inputs(context, definitions, name) if lag else {}
    inputs = tuple(await gather(_input(context, item, consumer, heard) for item, consumer in consumed.items()))
    if job and job.owns:
        owner: str | None = job.context.lock_data
        report: Report | None = job.reporter.current()
    else:
        owner = await lock_owner(context, name)
        report = row.report if row.report and row.report.owner == owner else None
    silent = report is not None and report is row.report and row.report_age > 5 * REPORT_SECONDS
    names = definitions.handlers[name].views if name in definitions.handlers else ()
    pending = report.pending if report else {}
    views: dict[str, ViewStatus] = {}
    for some in chunks(names, _VIEWS_AT_ONCE):
        found = await gather(_view(context, definitions.views[view], pending.get(view), heard) for view in some)
        views |= zip(some, found, strict=True)
    seconds = max((each.lag_seconds for each in inputs if each.lag_seconds is not None), default=None)
    cause, detail = _cause(owner, report, row.paused, seconds or 0, inputs, views)
    if silent:
        cause, detail = Cause.NO_OWNER, f"no owner that works: {owner} has not reported for {row.report_age:.0f} s"
    last = report or row.report
    if job and job.refusal and cause is Cause.NO_OWNER and owner is None:
        detail = f"no owner, and this process cannot become it: {job.refusal}"
        last = job.reporter.current()
    return HandlerStatus(
        name=name,
        state=report.state if report else "unknown" if owner is not None else "paused" if row.paused else "stopped",
        owner=owner,
        here=("sharing" if job.is_sharing else job.health.state) if job else None,
        lag_seconds=seconds,
        trend=_trend(cause, report, seconds),
        cause=cause,
        detail=detail,
        last_error=last.last_error if last else None,
        last_error_at=last.last_error_at if last else None,
        queued=report.queued if report else 0,
        slowest_query=report.slowest_query if report else None,
        inputs=inputs,
        views=views,
    )


def _cause(
    owner: str | None,
    report: Report | None,
    paused: bool,
    lag: float,
    inputs: Sequence[InputStatus],
    views: dict[str, ViewStatus],
) -> tuple[Cause | None, str | None]:
    scanning = [(view.name, view.scan) for view in views.values() if view.scan and view.scan.state == "running"]
    if paused and (owner is None or report):
        return Cause.PAUSED, "paused, until `materializer resume`"
    if owner is None:
        return Cause.NO_OWNER, "no owner: no process runs it"
    if report and report.state is State.BLOCKED:
        return Cause.BLOCKED, f"blocked by {report.last_error}"
    if report and report.retrying:
        return Cause.RETRYING, f"retrying after {report.last_error}"
    if stalled := [each for each in inputs if each.stalled_seconds]:
        return Cause.STALLED_FEED, "; ".join(
            f"the feed {each.table}/{each.feed} has delivered nothing for {each.stalled_seconds:.0f} s"
            for each in stalled
        )
    if report:
        slow = report.slowest_query
        if report.fan_outs:
            return Cause.FAN_OUT, f"fan-out from {', '.join(report.fan_outs)}"
        if slow and slow.p99_seconds >= _SLOW_SECONDS and lag >= _SLOW_SECONDS:
            return Cause.SLOW_QUERY, f"a slow query, with a p99 of {slow.p99_seconds:.1f} s:\n{slow.text}"
    if scanning:
        return Cause.SCAN, "; ".join(f"a scan of {name}, because {scan.reason}" for name, scan in scanning)
    if lag >= _LAGGING_SECONDS:
        return Cause.BACKLOG, "a backlog of changes"
    return None, None


def _trend(cause: Cause | None, report: Report | None, lag: float | None) -> str | None:
    if not lag or (cause is None and lag < _LAGGING_SECONDS):
        return None
    if cause in (Cause.NO_OWNER, Cause.PAUSED, Cause.BLOCKED, Cause.STALLED_FEED):
        return "growing"
    if report is None or report.lag_change is None:
        return None
    return "growing" if report.lag_change > 0.1 else "shrinking" if report.lag_change < -0.1 else "steady"
