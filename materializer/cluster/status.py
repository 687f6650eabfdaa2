"""The runners and the jobs' placement, as an operator sees them."""

import collections
import functools
import math
from collections.abc import Collection

import anyio
import attrs

from materializer.cluster import settings
from materializer.cluster.placement import failure_streak, live_runners
from materializer.cluster.state import COORDINATOR, Command, CommandKind, JobRow, PlacedJob, Snapshot, presence_lock
from materializer.cluster.tables import ClusterTables
from materializer.config import ClusterSettings
from materializer.database import BRIEFLY, retry
from materializer.definitions.lookup import is_dictionary_job
from materializer.errors import DatabaseError
from materializer.operations.status import WorkStatus
from materializer.store.store import Store
from materializer.tasks import gather

_READ_SECONDS = 10
_NO_ANSWER = "the database does not answer"


@attrs.frozen
class RunnerStatus:
    """A process of the cluster, and its jobs.

    Attributes:
        id: Its `runner_id`.
        identity: Its host, process id and start time.
        alive: Whether it is a member now. One that is not is listed until the coordinator drops it.
        coordinator: Whether it is the one that places the jobs.
        heartbeat_age: Seconds since its last heartbeat, or `None`.
        jobs: The names of its jobs.
    """

    id: str
    identity: str
    alive: bool
    coordinator: bool
    heartbeat_age: float | None
    jobs: tuple[str, ...]


@attrs.frozen
class JobStatus:
    """A job of the cluster, and where it runs.

    Attributes:
        name: A handler's name, or `ydbmv$dictionary`.
        should_run: Whether the cluster is to run it.
        state: `running`, `starting`, `waiting`, `failing`, `stopping` or `stopped`.
        runners: The ids of the runners that have it.
        copies: On how many runners it is to run.
        settings: Its `job_settings`, as JSON text.
        failures: How many times in a row its start has failed.
        detail: Why it is failing or waiting.
    """

    name: str
    should_run: bool
    state: str
    runners: tuple[str, ...]
    copies: int
    settings: str | None
    failures: int
    detail: str | None


@attrs.frozen
class Cluster:
    """The jobs of a cluster, and the processes that run them.

    Attributes:
        jobs: The jobs, by name.
        runners: The processes, by id.
        warnings: Whatever keeps views stale, in sentences.
    """

    jobs: dict[str, JobStatus] = attrs.field(factory=dict)
    runners: dict[str, RunnerStatus] = attrs.field(factory=dict)
    warnings: tuple[str, ...] = ()


@attrs.frozen
class Status(WorkStatus):
    """The state of the handlers, their views, the deliveries and the cluster.

    Attributes:
        handlers: The handlers, by name.
        error: Why the database could not be asked, or `None`. If it is set, the rest is only what this process knows.
        deliveries: The deliveries, by name.
        cluster: The jobs and runners. It is empty if no cluster is in use.
    """

    cluster: Cluster = attrs.field(factory=Cluster, kw_only=True)


def cluster_warnings(snapshot: Snapshot, live: Collection[str], cluster: ClusterSettings) -> list[str]:
    """A sentence about each thing that keeps views stale though nothing fails."""
    jobs = snapshot.all_jobs().values()
    found = []
    if live and not jobs:
        found.append(f"{cluster.jobs_table} is empty, so nothing runs: add jobs with `materializer jobs start`")
    if 0 < len(live) < cluster.coord_runners_count:
        found.append(
            f"no job is started with {len(live)} of {cluster.coord_runners_count} runners (mv.coord.runners.count)"
        )
    if snapshot.dictionary_users and not any(job.should_run for job in jobs if is_dictionary_job(job.name)):
        found.append(
            f"the BATCH inputs of {', '.join(snapshot.dictionary_users)} go stale until "
            "`materializer jobs start 'ydbmv$dictionary'`"
        )
    return found + _scan_warnings(snapshot, cluster)


def _scan_warnings(snapshot: Snapshot, cluster: ClusterSettings) -> list[str]:
    to_run = {name for name, job in snapshot.all_jobs().items() if job.should_run}
    found = []
    for scan in snapshot.scans:
        tried = [c for c in snapshot.commands if (c.kind, c.job, c.target) == (CommandKind.SCAN, scan.job, scan.view)]
        if not scan.accepted and scan.job not in to_run:
            found.append(f"the scan of {scan.view} in {cluster.scans_table} waits: no job {scan.job!r} is to run")
        elif streak := failure_streak(tried, scan.settings):
            found.append(f"the scan of {scan.view} in {cluster.scans_table} does not start: {streak[-1].diagnosis}")
    return found


def _job_status(snapshot: Snapshot, live: Collection[str], job: JobRow, least_runners: int) -> JobStatus:
    rows = [row for row in snapshot.placed if row.job == job.name and row.runner in live]
    starts = _starts_of(snapshot, job.name)
    copies = settings.copies_asked(job.name, job.settings)
    streak = failure_streak(starts, job.settings) if job.should_run and len(rows) < copies else []
    starting = any(each.is_pending and each.runner in live for each in starts)
    detail = None
    if not job.should_run:
        state = "stopping" if rows or starting else "stopped"
    elif streak:
        state = "failing"
        detail = streak[-1].diagnosis
    elif not rows:
        state = "starting" if starting else "waiting"
        detail = _lack_of_runners(len(live), least_runners)
    else:
        state = "running"
        detail = _detail_of_running(snapshot, job, rows, copies)
    runners = tuple(row.runner for row in rows)
    return JobStatus(job.name, job.should_run, state, runners, copies, job.settings, len(streak), detail)


def _starts_of(snapshot: Snapshot, job: str) -> list[Command]:
    return [each for each in snapshot.commands if (each.kind, each.job) == (CommandKind.START, job)]


def _lack_of_runners(alive: int, least_runners: int) -> str | None:
    if not alive:
        return "no runner is alive"
    return "too few runners are alive" if alive < least_runners else None


def _detail_of_running(snapshot: Snapshot, job: JobRow, rows: Collection[PlacedJob], copies: int) -> str | None:
    if len(rows) < copies:
        return f"{len(rows)} of its {copies} copies run: each needs a runner of its own"
    if any(row.settings != job.settings for row in rows):
        return "its settings have changed, and apply at its next start"
    if job.implied:
        return f"it runs for the BATCH inputs of {', '.join(snapshot.dictionary_users)}"
    return None


def _cluster_status(snapshot: Snapshot, live: Collection[str], cluster: ClusterSettings) -> Cluster:
    jobs = snapshot.all_jobs()
    jobs_by_runner = collections.defaultdict[str, list[str]](list)
    for row in snapshot.placed:
        if row.job != COORDINATOR:
            jobs_by_runner[row.runner].append(row.job)
            jobs.setdefault(row.job, JobRow(row.job, should_run=False))
    coordinators = set(snapshot.coordinators).intersection(live)
    runners = {
        each.id: RunnerStatus(
            id=each.id,
            identity=each.identity,
            alive=each.id in live,
            coordinator=each.id in coordinators,
            heartbeat_age=each.age if math.isfinite(each.age) else None,
            jobs=tuple(jobs_by_runner[each.id]),
        )
        for each in snapshot.runners
    }
    statuses = {name: _job_status(snapshot, live, job, cluster.coord_runners_count) for name, job in jobs.items()}
    return Cluster(statuses, runners, tuple(cluster_warnings(snapshot, live, cluster)))


async def read_snapshot(store: Store, settings: ClusterSettings) -> Snapshot:
    """The cluster's tables, or an empty snapshot if nothing has been set up for JOB mode."""
    try:
        return await retry(ClusterTables(store, settings).snapshot, BRIEFLY)
    except DatabaseError as error:
        if error.status != "SCHEME_ERROR":
            raise
    tables = (
        settings.jobs_table,
        settings.scans_table,
        settings.runners_table,
        settings.runner_jobs_table,
        settings.commands_table,
    )
    missing = [name for name in tables if not await retry(functools.partial(store.db.describe_table, name), BRIEFLY)]
    if len(missing) == len(tables):
        return Snapshot()
    if missing:
        raise DatabaseError(f"JOB mode lacks {', '.join(missing)}: run `materializer apply`", "SCHEME_ERROR")
    return await retry(lambda: ClusterTables(store, settings).snapshot(handlers=False), BRIEFLY)


async def read_cluster(store: Store, settings: ClusterSettings) -> Cluster:
    snapshot = await read_snapshot(store, settings)
    ours = [each.id for each in snapshot.runners if each.is_ours]
    owners = await gather(store.lock_holder(presence_lock(runner)) for runner in ours)
    present = {runner for runner, owner in zip(ours, owners, strict=True) if owner is not None}
    # Whoever holds its lock may be running jobs, and its own mv.runner.timeout.ms may be longer than ours.
    live = present | live_runners(snapshot, present, settings.runner_timeout_ms / 1000)
    return _cluster_status(snapshot, live, settings)


async def with_cluster(store: Store, settings: ClusterSettings, status: WorkStatus) -> Status:
    """The handlers' status with the cluster's added. The first is worth having even if the second cannot be read."""
    cluster = _unreadable(_NO_ANSWER) if status.error else await _cluster_or_warning(store, settings)
    return Status(**attrs.asdict(status, recurse=False), cluster=cluster)


async def _cluster_or_warning(store: Store, settings: ClusterSettings) -> Cluster:
    with anyio.move_on_after(_READ_SECONDS):
        try:
            return await read_cluster(store, settings)
        except DatabaseError as error:
            return _unreadable(str(error))
    return _unreadable(_NO_ANSWER)


def _unreadable(cause: str) -> Cluster:
    return Cluster(warnings=(f"the tables of JOB mode cannot be read: {cause}",))
