"""One process's membership of the cluster.

A runner holds a lock of its own for as long as it is a member, and everything that it does runs inside that lock. So
the coordinator learns of its death from the session's end, and a runner that is cut off stops its jobs by itself.
"""

import contextlib
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Collection

import anyio

from materializer.cluster.coordinator import Coordinator
from materializer.cluster.runner_jobs import RunnerJobs
from materializer.cluster.runner_log import RunnerLog
from materializer.cluster.state import OUR_MARK, presence_lock
from materializer.cluster.tables import ClusterTables, ensure_cluster_tables
from materializer.database import BRIEFLY, Backoff, retry
from materializer.database.notifier import Bell
from materializer.deployment.table import note_file
from materializer.errors import MaterializerError
from materializer.operations.connection import Connection
from materializer.store import channels
from materializer.tasks import Signal, background, task_group

_HAND_OVER_SECONDS = 1.5


class Runner:
    """One member of the cluster. After any fault it stops its jobs and joins again, under the same `id`."""

    def __init__(self, connection: Connection) -> None:
        self.id = secrets.token_urlsafe(16)
        self.is_member = False
        self._identity = f"host:{socket.gethostname()},pid:{os.getpid()},start:{int(time.time() * 1000)}{OUR_MARK}"
        self._connection = connection
        self._store = connection.resources.store
        self._source = connection.resources.source
        self._settings = connection.resources.config.cluster
        self._tables = ClusterTables(self._store, self._settings)
        self._log = RunnerLog(self.id)
        self._coordinator = Coordinator(self._store, self._source, self._settings, self.id, self._log)
        self._jobs: RunnerJobs | None = None
        self._joined = Signal()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keeps it in the cluster during the block, and then hands its jobs over.

        What no retry would mend is raised before the block: a script that does not parse, or unusable tables.
        """
        definitions = await self._source.read()
        await ensure_cluster_tables(self._store, self._settings)
        await note_file(self._store, definitions, definitions.handlers)
        await retry(self._tables.snapshot, BRIEFLY)
        try:
            async with background(self._stay_member):
                with anyio.move_on_after(self._store.lock_seconds):
                    await self._joined.until(lambda: self.is_member)
                yield
        finally:
            with anyio.move_on_after(_HAND_OVER_SECONDS, shield=True), contextlib.suppress(MaterializerError):
                await self._hand_over(self._jobs.running.keys() if self._jobs else ())

    async def _stay_member(self) -> None:
        backoff = Backoff()
        while True:
            try:
                async with self._store.lock(presence_lock(self.id), f"runner://{self.id}"):
                    await self._serve(backoff)
            except Exception as error:
                self._jobs = None
                self._log.failed("its jobs are stopped until it has joined again", error)
                await backoff.wait(error)
                with contextlib.suppress(MaterializerError):
                    await ensure_cluster_tables(self._store, self._settings, recheck=True)

    async def _serve(self, backoff: Backoff) -> None:
        """One membership, which ends only with an error."""
        timeout = self._settings.runner_timeout_ms / 1000
        with anyio.move_on_after(timeout) as lease:
            await retry(lambda: self._tables.register(self.id, self._identity), BRIEFLY)
            self._log.joined()
            self._notify()
            async with task_group() as tasks:
                self._jobs = RunnerJobs(self._connection, self.id, tasks, self._log, self._notify)
                tasks.start_soon(self._send_heartbeats, lease, timeout)
                tasks.start_soon(self._coordinator.run)
                self.is_member = True
                self._joined.notify()
                try:
                    with self._store.notifier.listening(channels.CLUSTER) as bell:
                        await self._listen(self._jobs, bell, backoff)
                finally:
                    self.is_member = False
        raise MaterializerError(f"No heartbeat has reached the database for {timeout:g} s (mv.runner.timeout.ms)")

    async def _send_heartbeats(self, lease: anyio.CancelScope, timeout: float) -> None:
        async def beat() -> None:
            sent_at = anyio.current_time()
            await self._tables.beat(self.id, timeout / 3)
            lease.deadline = sent_at + timeout

        while True:
            await anyio.sleep(min(self._settings.report_period_ms / 1000, timeout / 3))
            await self._log.retry("send a heartbeat", beat)

    def _notify(self) -> None:
        self._store.notifier.notify(channels.CLUSTER)

    async def _listen(self, jobs: RunnerJobs, bell: Bell, backoff: Backoff) -> None:
        while True:
            inbox = await self._log.retry("read its commands", lambda: self._tables.inbox(self.id))
            if not inbox.is_registered:
                raise MaterializerError(f"Its row in {self._settings.runners_table} was deleted")
            backoff.reset()
            jobs.accept(inbox.commands, inbox.jobs)
            await bell.wait(anyio.current_time() + self._settings.scan_period_ms / 1000)

    async def _hand_over(self, jobs: Collection[str]) -> None:
        """Leaves the cluster, and waits until the other runners, if any, have its jobs. Its locks are already free."""
        await retry(lambda: self._tables.unregister(self.id), BRIEFLY)
        self._log.info("it has left the cluster")
        while jobs:
            await anyio.sleep(0.1)
            snapshot = await retry(self._tables.snapshot, BRIEFLY)
            to_run = {name for name, job in snapshot.all_jobs().items() if job.should_run and name in jobs}
            if not snapshot.runners or to_run <= {row.job for row in snapshot.placed}:
                return
