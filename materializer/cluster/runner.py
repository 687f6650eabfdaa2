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
from materializer.cluster.duties import Duties
from materializer.cluster.journal import Journal
from materializer.cluster.state import BELL, OUR_MARK, presence
from materializer.cluster.tables import Tables, prepare
from materializer.database import BRIEFLY, Backoff, lock_name, retry
from materializer.database.switchboard import Switchboard
from materializer.errors import MaterializerError
from materializer.operations.connection import Connection
from materializer.store.store import Store
from materializer.tasks import Signal, background, task_group

_HAND_OVER_SECONDS = 1.5


def switchboard(store: Store) -> Switchboard:
    return store.db.switchboard(store.coordination_node, lock_name(BELL), timeout=store.lock_seconds)


class Runner:
    def __init__(self, connection: Connection) -> None:
        self.id = secrets.token_urlsafe(16)
        self.is_member = False
        self._identity = f"host:{socket.gethostname()},pid:{os.getpid()},start:{int(time.time() * 1000)}{OUR_MARK}"
        self._connection = connection
        self._store = connection.resources.store
        self._source = connection.resources.source
        self._timing = connection.resources.config.cluster
        self._tables = Tables(self._store, self._timing)
        self._journal = Journal(self.id)
        self._board = switchboard(self._store)
        self._coordinator = Coordinator(self._store, self._source, self._timing, self.id, self._board, self._journal)
        self._duties: Duties | None = None
        self._joined = Signal()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """What no retry would mend is raised before the block: a script that does not parse, or unusable tables."""
        await self._source.read()
        await prepare(self._store, self._timing)
        await retry(self._tables.snapshot, BRIEFLY)
        try:
            async with background(self._board.run, self._stay):
                with anyio.move_on_after(self._store.lock_seconds):
                    await self._joined.until(lambda: self.is_member)
                yield
        finally:
            with anyio.move_on_after(_HAND_OVER_SECONDS, shield=True), contextlib.suppress(MaterializerError):
                await self._hand_over(self._duties.running.keys() if self._duties else ())

    async def _stay(self) -> None:
        backoff = Backoff()
        while True:
            try:
                async with self._store.lock(presence(self.id), f"runner://{self.id}"):
                    await self._serve(backoff)
            except Exception as error:
                self._duties = None
                self._journal.failed("its jobs are stopped until it has joined again", error)
                await backoff.wait(error)
                with contextlib.suppress(MaterializerError):
                    await prepare(self._store, self._timing, afresh=True)

    async def _serve(self, backoff: Backoff) -> None:
        timeout = self._timing.runner_timeout_ms / 1000
        with anyio.move_on_after(timeout) as lease:
            await retry(lambda: self._tables.register(self.id, self._identity), BRIEFLY)
            self._journal.joined()
            self._board.ring()
            async with task_group() as tasks:
                self._duties = Duties(self._connection, self.id, tasks, self._journal, self._board.ring)
                tasks.start_soon(self._beat, lease, timeout)
                tasks.start_soon(self._coordinator.run)
                self.is_member = True
                self._joined.notify()
                try:
                    await self._listen(self._duties, backoff)
                finally:
                    self.is_member = False
        raise MaterializerError(f"No heartbeat has reached the database for {timeout:g} s (mv.runner.timeout.ms)")

    async def _beat(self, lease: anyio.CancelScope, timeout: float) -> None:
        async def beat() -> None:
            sent_at = anyio.current_time()
            await self._tables.beat(self.id, timeout / 3)
            lease.deadline = sent_at + timeout

        while True:
            await anyio.sleep(min(self._timing.report_period_ms / 1000, timeout / 3))
            await self._journal.insist("send a heartbeat", beat)

    async def _listen(self, duties: Duties, backoff: Backoff) -> None:
        while True:
            news = self._board.news
            registered, listed, commands = await self._journal.insist(
                "read its commands", lambda: self._tables.inbox(self.id)
            )
            if not registered:
                raise MaterializerError(f"Its row in {self._timing.runners_table} was deleted")
            backoff.reset()
            duties.accept(commands, listed)
            with anyio.move_on_after(self._timing.scan_period_ms / 1000):
                await news.wait()

    async def _hand_over(self, jobs: Collection[str]) -> None:
        """Its locks are free by now. It stays until the others have its jobs, if there are others."""
        await retry(lambda: self._tables.unregister(self.id), BRIEFLY)
        self._journal.info("it has left the cluster")
        while jobs:
            await anyio.sleep(0.1)
            snapshot = await retry(self._tables.snapshot, BRIEFLY)
            wanted = {name for name, job in snapshot.all_jobs().items() if job.should_run and name in jobs}
            if not snapshot.runners or wanted <= {row.job for row in snapshot.placed}:
                return
