"""The runners and the jobs' placement, as an operator sees them."""

import collections
import functools
import math
from collections.abc import Collection

import anyio
import attrs

from materializer.cluster import settings
from materializer.cluster.placement import failures, live_runners
from materializer.cluster.state import COORDINATOR, JobRow, Kind, Snapshot, is_dictionary, presence
from materializer.cluster.tables import Tables
from materializer.config import ClusterSettings
from materializer.database import BRIEFLY, retry
from materializer.errors import DatabaseError
from materializer.operations.status_model import HandlersStatus
from materializer.store.store import Store
from materializer.tasks import gather

_PATIENCE_SECONDS = 10


@attrs.frozen
class RunnerStatus:
    """`heartbeat_age` is in seconds, or None. One that is not `alive` is listed until a coordinator drops it."""

    id: str
    identity: str
    alive: bool
    coordinator: bool
    heartbeat_age: float | None
    jobs: tuple[str, ...]


@attrs.frozen
class JobStatus:
    """`state` is running, starting, waiting, failing, stopping or stopped. `settings` is JSON text."""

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
    jobs: dict[str, JobStatus] = attrs.field(factory=dict)
    runners: dict[str, RunnerStatus] = attrs.field(factory=dict)
    warnings: tuple[str, ...] = ()


@attrs.frozen
class Status(HandlersStatus):
    """Where JOB mode is not in use, `cluster` is empty."""

    cluster: Cluster = attrs.field(factory=Cluster, kw_only=True)


def remarks(snapshot: Snapshot, live: Collection[str], timing: ClusterSettings) -> list[str]:
    """What keeps views stale though nothing fails."""
    jobs, found = snapshot.all_jobs().values(), []
    if live and not jobs:
        found.append(f"{timing.jobs_table} is empty, so nothing runs: add jobs with `materializer jobs start`")
    if 0 < len(live) < timing.coord_runners_count:
        found.append(
            f"no job is started with {len(live)} of {timing.coord_runners_count} runners (mv.coord.runners.count)"
        )
    if snapshot.dictionary_users and not any(job.should_run for job in jobs if is_dictionary(job.name)):
        found.append(
            f"the BATCH inputs of {', '.join(snapshot.dictionary_users)} go stale until "
            "`materializer jobs start 'ydbmv$dictionary'`"
        )
    for scan in snapshot.scans:
        tried = [c for c in snapshot.commands if (c.kind, c.job, c.target) == (Kind.SCAN, scan.job, scan.view)]
        if not scan.accepted and not any(job.should_run for job in jobs if job.name == scan.job):
            found.append(f"the scan of {scan.view} in {timing.scans_table} waits: no job {scan.job!r} is to run")
        elif streak := failures(tried, scan.settings):
            found.append(f"the scan of {scan.view} in {timing.scans_table} does not start: {streak[-1].diagnosis}")
    return found


def _job(snapshot: Snapshot, live: Collection[str], job: JobRow, least_runners: int) -> JobStatus:
    rows = [row for row in snapshot.placed if row.job == job.name and row.runner in live]
    starts = [each for each in snapshot.commands if (each.kind, each.job) == (Kind.START, job.name)]
    copies = settings.copies_asked(job.name, job.settings)
    streak = failures(starts, job.settings) if job.should_run and len(rows) < copies else []
    starting = any(each.is_pending and each.runner in live for each in starts)
    detail = None
    if not job.should_run:
        state = "stopping" if rows or starting else "stopped"
    elif streak:
        state, detail = "failing", streak[-1].diagnosis
    elif not rows:
        state = "starting" if starting else "waiting"
        if len(live) < max(least_runners, 1):
            detail = "too few runners are alive" if live else "no runner is alive"
    else:
        state = "running"
        if len(rows) < copies:
            detail = f"{len(rows)} of its {copies} copies run: each needs a runner of its own"
        elif any(row.settings != job.settings for row in rows):
            detail = "its settings have changed, and apply at its next start"
        elif job.implied:
            detail = f"it runs for the BATCH inputs of {', '.join(snapshot.dictionary_users)}"
    runners = tuple(row.runner for row in rows)
    return JobStatus(job.name, job.should_run, state, runners, copies, job.settings, len(streak), detail)


def describe(snapshot: Snapshot, live: Collection[str], timing: ClusterSettings) -> Cluster:
    jobs, held = snapshot.all_jobs(), collections.defaultdict[str, list[str]](list)
    for row in snapshot.placed:
        if row.job != COORDINATOR:
            held[row.runner].append(row.job)
            jobs.setdefault(row.job, JobRow(row.job, should_run=False))
    leaders = set(snapshot.coordinators).intersection(live)
    runners = {}
    for each in snapshot.runners:
        name, age = each.id, each.age if math.isfinite(each.age) else None
        runners[name] = RunnerStatus(name, each.identity, name in live, name in leaders, age, tuple(held[name]))
    statuses = {name: _job(snapshot, live, job, timing.coord_runners_count) for name, job in jobs.items()}
    return Cluster(statuses, runners, tuple(remarks(snapshot, live, timing)))


async def read_snapshot(store: Store, settings: ClusterSettings) -> Snapshot:
    """It is empty if nothing has been set up for JOB mode."""
    try:
        return await retry(Tables(store, settings).snapshot, BRIEFLY)
    except DatabaseError as error:
        if error.status != "SCHEME_ERROR":
            raise
    names = settings
    tables = (names.jobs_table, names.scans_table, names.runners_table, names.runner_jobs_table, names.commands_table)
    missing = [name for name in tables if not await retry(functools.partial(store.db.describe_table, name), BRIEFLY)]
    if len(missing) == len(tables):
        return Snapshot()
    if missing:
        raise DatabaseError(f"JOB mode lacks {', '.join(missing)}: run `materializer setup`", "SCHEME_ERROR")
    return await retry(lambda: Tables(store, settings).snapshot(handlers=False), BRIEFLY)


async def read_cluster(store: Store, settings: ClusterSettings) -> Cluster:
    snapshot = await read_snapshot(store, settings)
    ours, timing = [each.id for each in snapshot.runners if each.is_ours], settings
    owners = await gather(store.lock_holder(presence(runner)) for runner in ours)
    present = {runner for runner, owner in zip(ours, owners, strict=True) if owner is not None}
    # Whoever holds its lock may be running jobs, and its own mv.runner.timeout.ms may be longer than ours.
    return describe(snapshot, present | live_runners(snapshot, present, timing.runner_timeout_ms / 1000), timing)


async def with_cluster(store: Store, settings: ClusterSettings, status: HandlersStatus) -> Status:
    """The handlers' status is worth having even if the cluster's cannot be read."""
    cluster, failure = Cluster(), status.error and "the database does not answer"
    if not failure:
        with anyio.move_on_after(_PATIENCE_SECONDS) as scope:
            try:
                cluster = await read_cluster(store, settings)
            except DatabaseError as error:
                failure = str(error)
        failure = "the database does not answer" if scope.cancelled_caught else failure
    if failure:
        cluster = Cluster(warnings=(f"the tables of JOB mode cannot be read: {failure}",))
    return Status(**attrs.asdict(status, recurse=False), cluster=cluster)
