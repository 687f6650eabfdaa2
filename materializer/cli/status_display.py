"""How the status of handlers, views, rebuilds, deliveries and the cluster is shown to a reader."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from materializer import Status
from materializer.cli.formatting import format_duration, plain_table
from materializer.cluster.status import Cluster, RunnerStatus
from materializer.errors import printable_lines
from materializer.operations.delivery_status import DeliveryStatus
from materializer.operations.status_model import HandlerStatus, ViewStatus
from materializer.store.deliveries import Stage
from materializer.store.rebuild_status import RebuildStatus


def render_status(status: Status, now: float) -> RenderableType:
    """The tables of handlers, inputs, views, deliveries and the cluster, and then what fits in no column."""
    if status.error and not status.handlers:
        return _line(f"error: {status.error}")
    handlers = status.handlers.values()
    handler_rows = [_handler_row(handler) for handler in handlers]
    input_rows = [row for handler in handlers for row in _input_rows(handler)]
    view_rows = [_view_row(view, now) for view in status.views.values()]
    details = [_line(line) for handler in handlers for line in _handler_details(handler, now)]
    deliveries = status.deliveries.values()
    details += [_line(f"delivery {each.name}: {line}") for each in deliveries for line in _delivery_details(each, now)]
    headings = ["DELIVERY", "VIEW", "STATE", "OWNER", "STAGE", "LAG", "RETENTION LEFT", "PARKED", "CAUSE"]
    delivery_table: list[RenderableType] = []
    if deliveries:
        delivery_table += [plain_table(headings, map(_delivery_row, deliveries)), ""]
    return Group(
        plain_table(["HANDLER", "STATE", "OWNER", "LAG", "TREND", "CAUSE"], handler_rows),
        "",
        plain_table(["HANDLER", "INPUT", "LAG", "RECORDS", "RETENTION LEFT"], input_rows),
        "",
        plain_table(["VIEW", "FILLED", "VERIFIED", "SCAN", "PARKED"], view_rows),
        "",
        *delivery_table,
        render_cluster(status.cluster),
        *details,
    )


def _line(text: str) -> Text:
    """Further lines are indented, so that stored text cannot pass for a line of ours."""
    return Text(printable_lines(text).replace("\n", "\n  "))


def _handler_row(handler: HandlerStatus) -> list[object]:
    lag = format_duration(handler.lag_seconds)
    return [handler.name, handler.state, handler.owner, lag, handler.trend, handler.cause]


def _input_rows(handler: HandlerStatus) -> Iterator[list[object]]:
    for each in handler.inputs:
        lag = format_duration(each.lag_seconds)
        retention_left = format_duration(each.headroom_seconds)
        yield [handler.name, f"{each.table}/{each.feed}", lag, each.records, retention_left]


def _view_row(view: ViewStatus, now: float) -> list[object]:
    if view.filled is None:
        return [view.name, "unknown", "unknown", "unknown", "unknown"]
    return [view.name, "yes" if view.filled else "no", _verified_cell(view, now), _scan_cell(view), view.parked]


def _verified_cell(view: ViewStatus, now: float) -> str:
    if view.verify_failed_at:
        return f"FAILED {format_duration(now - view.verify_failed_at)} ago"
    if view.verified_at:
        return f"{format_duration(now - view.verified_at)} ago"
    return "never"


def _scan_cell(view: ViewStatus) -> str | None:
    scan = view.scan
    if scan is None:
        return None
    if scan.state == "running":
        return f"{scan.done:,}/{scan.total:,}, ETA {format_duration(scan.eta_seconds)}"
    return scan.state


def _handler_details(handler: HandlerStatus, now: float) -> Iterator[str]:
    unkept = [f"nobody keeps {view.name}, since {view.unkept}" for view in handler.views.values() if view.unkept]
    detail = handler.detail or ""
    for clause in unkept:  # The view has a line of its own.
        detail = detail.replace(f"{clause}; ", "").replace(clause, "").removesuffix("; ")
    if detail:
        yield f"{handler.name}: {detail}"
    if handler.last_error and not any(handler.last_error in text for text in (detail, *unkept)):
        age = format_duration(now - (handler.last_error_at or 0))
        yield f"{handler.name}: last error, {age} ago: {handler.last_error}"
    for each in handler.inputs:
        if each.error:
            yield f"{handler.name}: {each.error}"
        if each.warning:
            yield f"{handler.name}: {each.warning}"
    for view in handler.views.values():
        for text in _view_details(view):
            yield f"{view.name}: {text}"


def _view_details(view: ViewStatus) -> Iterator[str]:
    unkept = view.unkept and f"nobody keeps it, since {view.unkept}"
    if unkept:
        yield unkept
    if view.pending:
        yield view.pending
    if view.advice and view.advice != unkept:
        yield view.advice
    if view.scan and view.scan.state == "waiting":
        yield f"a scan waits, because {view.scan.reason}"
    if view.rebuild:
        yield rebuild_summary(view.rebuild)
    for example in view.parked_examples:
        yield f"parked {example}"


def _delivery_row(each: DeliveryStatus) -> list[object]:
    stage: object = each.stage
    if each.stage in (Stage.COMPARE, Stage.FILL):
        stage = f"{each.stage} {each.rows_done:,}/{each.rows_total:,}"
    lag = format_duration(each.lag_seconds)
    retention_left = format_duration(each.input.headroom_seconds)
    return [each.name, each.view, each.state, each.owner, stage, lag, retention_left, each.parked, each.cause]


def _delivery_details(delivery: DeliveryStatus, now: float) -> Iterator[str]:
    yield from filter(None, [delivery.detail, delivery.input.error, delivery.input.warning])
    if delivery.last_error and delivery.last_error not in (delivery.detail or ""):
        yield f"last error, {format_duration(now - (delivery.last_error_at or 0))} ago: {delivery.last_error}"
    for example in delivery.parked_examples:
        yield f"parked {example}"


def rebuild_summary(status: RebuildStatus) -> str:
    """One line on a rebuild's phase, its progress, and what holds it back."""
    parts = [f"rebuild {status.phase}"]
    if status.is_active and status.rows_total:
        parts.append(f"{status.rows_done:,} of about {status.rows_total:,} rows")
    if status.rate:
        parts.append(f"{status.rate:,.0f} a second, ETA {format_duration(status.eta_seconds)}")
    if status.old_tables and not status.is_active:
        parts.append(f"{' and '.join(status.old_tables)} kept until `rebuild drop-old`")
    return ", ".join(filter(None, [*parts, status.waiting, status.error]))


def render_cluster(cluster: Cluster) -> RenderableType:
    """The tables of jobs and runners. They are left out where JOB mode is not in use."""
    job_rows = [[job.name, job.state, " ".join(job.runners) or None, job.settings] for job in cluster.jobs.values()]
    runner_rows = [_runner_row(runner) for runner in cluster.runners.values()]
    tables: list[RenderableType] = []
    if job_rows:
        tables += [plain_table(["JOB", "STATE", "RUNNER", "SETTINGS"], job_rows), ""]
    if runner_rows:
        tables += [plain_table(["RUNNER", "ROLE", "JOBS", "HEARTBEAT", "IDENTITY"], runner_rows), ""]
    details = [f"{job.name}: {job.detail}" for job in cluster.jobs.values() if job.detail]
    return Group(*tables, *map(_line, [*details, *cluster.warnings]))


def _runner_row(runner: RunnerStatus) -> list[object]:
    heartbeat = None if runner.heartbeat_age is None else f"{format_duration(runner.heartbeat_age)} ago"
    return [runner.id, _runner_role(runner), len(runner.jobs), heartbeat, runner.identity]


def _runner_role(runner: RunnerStatus) -> str:
    if not runner.alive:
        return "dead"
    return "coordinator" if runner.coordinator else "runner"
