"""What `status` gives, and how that follows from what it has read. Nothing here does I/O."""

import enum
from collections.abc import Mapping

import attrs

from materializer.deployment.advice import unadopted
from materializer.deployment.machine import ViewState
from materializer.deployment.snapshot import Location, Whereabouts
from materializer.errors import DefinitionError
from materializer.feeds.lag import InputStatus
from materializer.health import SlowQuery, State
from materializer.store.handlers import HandlerRow, OwnerReport
from materializer.store.parked import ParkedKey
from materializer.store.rebuild_status import RebuildStatus
from materializer.store.scans import Scans
from materializer.store.verifications import FailedVerify
from materializer.store.views import Verified, ViewRow

_LAGGING_SECONDS = 2
_SLOW_SECONDS = 1
_STEADY_LAG_CHANGE = 0.1


class Cause(enum.StrEnum):
    """Why a handler or a delivery is behind. The first that holds, in about this order, is shown."""

    NO_OWNER = "no owner"
    PAUSED = "paused"
    BLOCKED = "blocked"
    UNKEPT_VIEW = "unkept view"
    RECEIVER_DOWN = "receiver down"
    RETRYING = "retrying"
    STALLED_FEED = "stalled feed"
    FAN_OUT = "fan-out"
    SLOW_QUERY = "slow query"
    SLOW_RECEIVER = "slow receiver"
    SCAN = "scan"
    FILLING = "filling"
    BACKLOG = "backlog"


@attrs.frozen
class ScanStatus:
    """The progress of a scan, which recomputes every row of a view.

    Attributes:
        state: `running`, `waiting` or `stopped`.
        reason: Why the view is scanned.
        done: The keys that it has covered.
        total: An estimate of all the keys, those of the main table and those of the view.
        rate_limit: The most keys a second.
        eta_seconds: An estimate of the time left.
        another_follows: Whether a further scan waits behind this one.
    """

    state: str
    reason: str
    done: int
    total: int
    rate_limit: int
    eta_seconds: float | None
    another_follows: bool = False


@attrs.frozen
class ViewStatus:
    """The state of one view.

    If the view's `DESTINATION` cannot be asked, `filled` and `parked` are `None`, and `advice` says why.

    Attributes:
        name: The view's name.
        filled: Whether its first fill has ended.
        verified_at: When a `verify`, a whole scan or a rebuild last left it right, in Unix seconds.
        scan: Its scan, if it has one.
        parked: How many keys have rows that cannot be written.
        parked_examples: A few of them.
        pending: Why the configured definition is not the one that runs, if it is not.
        advice: What you should do about the view, if anything.
        rebuild: Its rebuild, if it has one.
        verify_failed_at: When `verify` found wrong rows. A clean `verify`, a scan or a rebuild clears it.
        unkept: Why no process keeps the view up to date just now, if none does.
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
    unkept: str | None = None


@attrs.frozen
class HandlerStatus:
    """The state of one handler, which is a group of views that one process keeps.

    Attributes:
        name: The handler's name.
        state: `starting`, `running`, `paused`, `blocked` or `stopped`, wherever it runs. It is `unknown` if its owner
            has not reported.
        owner: The process that runs it, if any does.
        here: Its state in this process, such as `standby` or `sharing`. It is `None` if this engine does not run it.
        lag_seconds: The age of the oldest unprocessed change.
        trend: Whether the lag is `growing`, `shrinking` or `steady`.
        cause: Why it is behind: `no owner`, `paused`, `blocked`, `unkept view`, `retrying`, `stalled feed`, `fan-out`,
            `slow query`, `scan` or `backlog`.
        detail: The same in a sentence.
        last_error: The latest error, which may have passed.
        last_error_at: When that was, in Unix seconds.
        queued: How many changes wait in memory.
        slowest_query: The slowest of its recent queries.
        inputs: How far it has read each changefeed.
        views: Its views, by name.
    """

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
    """The state of all handlers. With an `error`, the database could not be asked, and only this process speaks."""

    handlers: dict[str, HandlerStatus]
    error: str | None = None

    @property
    def views(self) -> dict[str, ViewStatus]:
        """The views of all the handlers, by name."""
        return {name: view for handler in self.handlers.values() for name, view in handler.views.items()}


def scan_status(scans: Scans, default_rate: int) -> ScanStatus | None:
    if not scans.waiting:
        return None
    scan = scans.waiting[0]
    limit = scan.rate or default_rate
    total = max(scan.total, scan.done)
    eta = None
    if scans.stopped:
        state = "stopped"
    elif scans.running:
        state = "running"
        eta = (total - scan.done) / min(scan.speed or limit, limit) if scan.total else None
    else:
        state = "waiting"
    return ScanStatus(state, scan.reason, scan.done, total, limit, eta, len(scans.waiting) > 1)


def valid_verification(row: ViewRow) -> Verified | None:
    """The view's last verification, unless that was of another definition or table."""
    verified = row.verified
    if (
        verified
        and row.record
        and (verified.fingerprint, verified.table) != (row.record.definition.fingerprint, row.record.table)
    ):
        return None
    return verified


def view_advice(view: str, row: ViewRow, failure: FailedVerify | None) -> str | None:
    if failure:
        return f"its last verify found wrong rows ({failure.summary}): run `materializer verify --repair {view}`"
    if row.scans.stopped:
        return f"its scan is stopped, and it may be wrong until you run `materializer scan {view}`"
    if not valid_verification(row) and not row.scans.waiting:
        return f"never verified: run `materializer verify --repair {view}`"
    return None


def pending_reason(view: str, state: ViewState, own: str | None, report: OwnerReport | None) -> str | None:
    """Why the definition in the asking file, `own`, does not run. With no file, it is the deployed or the owner's."""
    wanted = own or state.intended
    if state.built is None or (wanted == state.built and own):
        return None
    if wanted is None or wanted == state.built:
        of_owner = report.pending.get(view) if report else None
        return of_owner and f"in its owner's file, {of_owner}"
    message, fix = unadopted(view, state, wanted, report.unfit.get(wanted) if report else None)
    return f"{message}: {fix}"


def with_location(status: ViewStatus, location: Location, *, is_left_over: bool) -> ViewStatus:
    """The status, with why nobody keeps the view. Advice about its rows would be of no use while that lasts."""
    if location.whereabouts in (Whereabouts.BLOCKED, Whereabouts.UNKEPT, Whereabouts.GONE):
        return attrs.evolve(status, unkept=location.reason, advice=f"nobody keeps it, since {location.reason}")
    if is_left_over:
        advice = f"it is left over from an earlier deploy: remove it with `materializer drop {status.name}`"
        return attrs.evolve(status, unkept=location.reason, advice=advice)
    return attrs.evolve(status, unkept=location.reason)


@attrs.frozen(kw_only=True)
class HandlerFacts:
    """All that has been read about one handler.

    Attributes:
        owner: The holder of its lock.
        report: That holder's report, if it has made one.
        silent_seconds: For how long that holder has not reported, if that is too long.
        here: The state of this process's job, if it has one. `own_report` is that job's.
        locations: Where each of its views is.
        lock_error: Why that job could not take the lock.
    """

    name: str
    row: HandlerRow
    owner: str | None
    report: OwnerReport | None
    silent_seconds: float | None
    inputs: tuple[InputStatus, ...]
    views: dict[str, ViewStatus]
    locations: Mapping[str, Location]
    here: str | None = None
    own_report: OwnerReport | None = None
    lock_error: str | None = None

    @property
    def lag_seconds(self) -> float | None:
        return max((each.lag_seconds for each in self.inputs if each.lag_seconds is not None), default=None)


def handler_status(facts: HandlerFacts) -> HandlerStatus:
    report = facts.report
    cause, detail = _stoppage(facts) or _slowness(facts) or (None, None)
    last = report or facts.row.report
    if facts.lock_error and cause is Cause.NO_OWNER and facts.owner is None:
        detail = f"no owner, and this process cannot become it: {facts.lock_error}"
        last = facts.own_report
    return HandlerStatus(
        name=facts.name,
        state=_state(facts),
        owner=facts.owner,
        here=facts.here,
        lag_seconds=facts.lag_seconds,
        trend=_trend(cause, report, facts.lag_seconds),
        cause=cause,
        detail=detail,
        last_error=last.last_error if last else None,
        last_error_at=last.last_error_at if last else None,
        queued=report.queued if report else 0,
        slowest_query=report.slowest_query if report else None,
        inputs=facts.inputs,
        views=facts.views,
    )


def _state(facts: HandlerFacts) -> str:
    if facts.report:
        return facts.report.state
    if facts.owner is not None:
        return "unknown"
    return "paused" if facts.row.paused else "stopped"


def _stoppage(facts: HandlerFacts) -> tuple[Cause, str] | None:
    """Why the handler, or one of its views, makes no progress at all."""
    report = facts.report
    if facts.silent_seconds is not None:
        return Cause.NO_OWNER, f"no owner that works: {facts.owner} has not reported for {facts.silent_seconds:.0f} s"
    if facts.row.paused and (facts.owner is None or report):
        return Cause.PAUSED, "paused, until `materializer resume`"
    if facts.owner is None:
        return Cause.NO_OWNER, "no owner: no process runs it"
    if report and report.state is State.BLOCKED:
        return Cause.BLOCKED, f"blocked by {report.last_error}"
    for whereabouts, cause in ((Whereabouts.BLOCKED, Cause.BLOCKED), (Whereabouts.UNKEPT, Cause.UNKEPT_VIEW)):
        if views := {name: each for name, each in facts.locations.items() if each.whereabouts is whereabouts}:
            return cause, "; ".join(f"nobody keeps {name}, since {each.reason}" for name, each in views.items())
    if report and report.retrying:
        return Cause.RETRYING, f"retrying after {report.last_error}"
    if stalled := [each for each in facts.inputs if each.stalled_seconds]:
        return Cause.STALLED_FEED, "; ".join(
            f"the feed {each.table}/{each.feed} has delivered nothing for {each.stalled_seconds:.0f} s"
            for each in stalled
        )
    return None


def _slowness(facts: HandlerFacts) -> tuple[Cause, str] | None:
    """What a handler that works is busy with, if it is behind."""
    lag = facts.lag_seconds or 0
    if report := facts.report:
        slow = report.slowest_query
        if report.fan_outs:
            return Cause.FAN_OUT, f"fan-out from {', '.join(report.fan_outs)}"
        if slow and slow.p99_seconds >= _SLOW_SECONDS and lag >= _SLOW_SECONDS:
            return Cause.SLOW_QUERY, f"a slow query, with a p99 of {slow.p99_seconds:.1f} s:\n{slow.text}"
    scans = {view.name: view.scan for view in facts.views.values() if view.scan and view.scan.state == "running"}
    if scans:
        return Cause.SCAN, "; ".join(f"a scan of {name}, because {scan.reason}" for name, scan in scans.items())
    if lag >= _LAGGING_SECONDS:
        return Cause.BACKLOG, "a backlog of changes"
    return None


def _trend(cause: Cause | None, report: OwnerReport | None, lag: float | None) -> str | None:
    if not lag or (cause is None and lag < _LAGGING_SECONDS):
        return None
    if cause in (Cause.NO_OWNER, Cause.PAUSED, Cause.BLOCKED, Cause.STALLED_FEED):
        return "growing"
    if report is None or report.lag_change is None:
        return None
    if abs(report.lag_change) <= _STEADY_LAG_CHANGE:
        return "steady"
    return "growing" if report.lag_change > 0 else "shrinking"


def status_without_database(name: str, report: OwnerReport, error: str) -> HandlerStatus:
    """The status of a job of this process, from its own report alone."""
    return HandlerStatus(
        name=name,
        state=report.state,
        owner=report.owner if report.state.owns else None,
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


def with_broken_module(handler: HandlerStatus, error: DefinitionError) -> HandlerStatus:
    problem = error.problems[0]
    fault = f"its module has an error, so no process can start it: {problem.position}: {problem.message}"
    if handler.owner is None and handler.here is None and handler.cause is Cause.NO_OWNER:
        return attrs.evolve(handler, detail=f"no owner: {fault}")
    return attrs.evolve(handler, detail=f"{handler.detail}; {fault}" if handler.detail else fault)
