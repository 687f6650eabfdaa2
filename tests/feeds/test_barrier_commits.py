"""An idle reader commits its barriers seldom, and neither waits nor lag are any the worse for it."""

import asyncio

import pytest

from materializer.database import MOST_UNCOMMITTED_BARRIERS
from tests.shop import VIEW_WRITE, handler_status, set_status, status_of, stock
from tests.world import script, until

COPY = script(v="SELECT o.id AS id, o.status AS status FROM orders AS o")


@pytest.fixture
def world_options():
    return {"partitions": 1, "barrier_interval": 0.1}


async def place(engine):
    async with engine._connected() as connection:
        [partition] = (await connection.resources.store.db.describe_topic("orders", "feed", "h")).partitions
    return partition


async def test_barriers_are_committed_in_runs_and_are_no_lag(world):
    world.tune(database={"feed_probe_seconds": 3600})
    await stock(world)
    async with world.running(COPY) as engine:
        commits = []

        async def has_committed_thrice():
            if (committed := (await place(engine)).committed) not in commits:
                commits.append(committed)
            return len(commits) > 3

        await until(has_committed_thrice)
        assert commits[3] - commits[1] >= 2 * MOST_UNCOMMITTED_BARRIERS

        async def has_a_few_uncommitted():
            before, [feed] = await place(engine), (await engine.status()).handlers["h"].inputs
            after = await place(engine)
            is_steady = before.committed == after.committed and after.end - after.committed < MOST_UNCOMMITTED_BARRIERS
            return feed if is_steady and before.end > before.committed else None

        feed = await until(has_a_few_uncommitted)
        assert (feed.lag_seconds, feed.records) == (0, 0)


async def test_a_wait_needs_the_commit_of_a_change_however_many_barriers_follow_it(world):
    await stock(world)
    async with world.running(COPY) as engine:
        for barriers in (0, MOST_UNCOMMITTED_BARRIERS + 2):
            with world.faults.fail_queries(VIEW_WRITE, "UNAVAILABLE", times=None) as failing:
                await set_status(world, 1, f"paid {barriers}")
                await failing.wait()
                goal = (await place(engine)).end + barriers

                async def has_those_barriers(goal=goal):
                    return (await place(engine)).end >= goal

                await until(has_those_barriers)
                with world.faults.delay_calls("DescribeConsumer", 0, times=None) as looks:
                    waiting = asyncio.create_task(engine.caught_up())
                    await looks.wait(4)
                assert not waiting.done()
                await handler_status(engine, lambda handler: handler.lag_seconds > 0)
            await waiting
            assert await status_of(world, 1) == f"paid {barriers}"
