"""A new kind of job gets a lock, restarts, pauses, requests and reports from `Job`."""

import asyncio
import contextlib

import pytest

from materializer.errors import MaterializerError
from materializer.health import Health, State
from materializer.jobs.job import Job
from materializer.jobs.kinds import Activity, JobKind, Mode
from materializer.jobs.lag_monitor import LagMonitor
from materializer.jobs.owners import OwnerState
from materializer.language.syntax import Definitions
from materializer.metrics import Metrics
from materializer.operations.connection import SharedConnection
from materializer.restarts import Replan
from materializer.store.handlers import HandlerTable
from materializer.store.requests import Action, Reply, Request
from materializer.tasks import background
from materializer.tuning import Tuning
from tests.world import until

NAME = "counter"


class Counting(JobKind):
    """It is its own work. It answers a request with the number of its starts, and fails when `failure` is set."""

    def __init__(self):
        self.starts = 0
        self.failure = None

    async def open(self):
        self.starts += 1
        return self

    async def run(self, started):
        self.failure = asyncio.get_running_loop().create_future()
        started()
        await self.failure

    def feeds(self, work):
        return []

    async def serve(self, work, request):
        return Reply(self.starts)

    def activity(self, work):
        return Activity(queued=7)


@contextlib.asynccontextmanager
async def connected(world):
    async with SharedConnection(world.config(""), Metrics(None), None, Tuning())() as connection:
        await connection.resources.store.ensure_tables()
        yield connection


@contextlib.asynccontextmanager
async def running(world):
    async with connected(world) as connection:
        resources = connection.resources
        health = Health(NAME, resources.metrics)
        lag = LagMonitor(resources.store.db, health, interval=60)
        job = Job(resources, Counting(), health, lag, Definitions({}, {}), Mode.SERVICE)
        async with background(lambda: connection.jobs.run(job)):
            yield job


async def reaches(job, state):
    await until(lambda: job.health.state is state)


async def test_it_starts_again_after_a_failure_and_answers_another_process(world):
    async with running(world) as job, connected(world) as other:
        await reaches(job, State.RUNNING)
        job.kind.failure.set_exception(Replan("its table has changed"))
        await until(lambda: job.kind.starts == 2)
        assert await other.owners.ask(NAME, Request(Action.RETRY_PARKED)) == 2

        async def reported():
            report = (await HandlerTable(other.resources.store).row(NAME)).report
            return report and (report.state, report.queued) == (State.RUNNING, 7)

        await until(reported)


async def test_it_is_paused_and_resumed(world):
    async with running(world) as job, connected(world) as other:
        await reaches(job, State.RUNNING)
        table = HandlerTable(other.resources.store)
        await table.set_paused(NAME, True)
        await other.owners.ask(NAME, Request(Action.PAUSE))
        assert await other.owners.state(NAME) is OwnerState.STUCK
        with pytest.raises(MaterializerError, match="is paused"):
            await other.owners.ask(NAME, Request(Action.RETRY_PARKED))
        await table.set_paused(NAME, False)
        await other.owners.ask(NAME, Request(Action.RESUME))
        assert (job.health.state, job.kind.starts) == (State.RUNNING, 2)


async def test_a_standby_takes_over_when_the_owner_stops(world):
    owner_may_stop = asyncio.Event()
    owner_runs = asyncio.Event()

    async def own():
        async with running(world) as job:
            await reaches(job, State.RUNNING)
            owner_runs.set()
            await owner_may_stop.wait()

    async with background(own):
        await owner_runs.wait()
        async with running(world) as standby:
            assert standby.kind.starts == 0
            owner_may_stop.set()
            await reaches(standby, State.RUNNING)
