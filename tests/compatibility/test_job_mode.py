"""A cluster in which the test plays a process of the Java tool, with its locks and rows."""

import pytest

from tests.cluster.support import POLLING, commands, eventually, handlers, placement, set_up

NODE = "mv/coordination"
REGISTER = (
    "UPSERT INTO `mv/runners` (runner_id, runner_identity, updated_at)"
    " VALUES ('java'u, 'host:old,pid:1,start:1'u, CurrentUtcTimestamp() {})"
)


@pytest.fixture
def world_options():
    return {"partitions": 1, "barrier_interval": 0.2}


async def test_the_job_of_a_java_runner_is_taken_only_once_its_heartbeat_is_old_and_its_lock_is_free(world):
    settings = POLLING | {"mv.runner.timeout.ms": 3_600_000, "job.coordination.timeout": 5}
    engine = await set_up(world, handlers(1), settings, start=["h0"])
    await world.sql(REGISTER.format(""), "UPSERT INTO `mv/runner_jobs` (runner_id, job_name) VALUES ('java'u, 'h0'u)")
    await world.sql("DROP TABLE `mv/handlers`")
    assert placement(await engine.jobs()) == {"h0": ("java",)}
    async with engine.running_cluster(), engine._connected() as connection:
        db = connection.resources.store.db
        async with db.lock(NODE, "h0", data="service://java", timeout=30):
            cluster = await eventually(engine.jobs, lambda c: any(each.coordinator for each in c.runners.values()))
            assert placement(cluster) == {"h0": ("java",)} and await commands(world) == []
            assert await db.lock_owner(NODE, "ydbmv_coordinator") == f"coordinator://{engine.runner_id}"

            await world.sql(REGISTER.format("- Interval('PT2H')"))
            reason = "Its lock is held by service://java"
            cluster = await eventually(engine.jobs, lambda cluster: cluster.jobs["h0"].detail == reason)
            assert "java" not in cluster.runners and await world.rows("v0") == []
        await world.assert_converges(engine)
        assert await db.lock_owner(NODE, "h0") == f"service://{engine.runner_id}"


async def test_a_runner_obeys_a_java_coordinator(world):
    engine = await set_up(world, handlers(1), POLLING)
    async with (
        engine._connected() as connection,
        connection.resources.store.db.lock(NODE, "ydbmv_coordinator", data="coordinator://java", timeout=30),
        engine.running_cluster(),
    ):
        [(runner,)] = await eventually(lambda: world.rows("mv/runners", "runner_id"))
        assert len(runner) == 22
        for number, (kind, listed) in enumerate([("START", [("h0",)]), ("STOP", []), ("STOP", [])], 1):
            await world.sql(
                "INSERT INTO `mv/commands` (runner_id, command_no, created_at, command_type, job_name, command_status)"
                f" VALUES ('{runner}'u, {number}ul, CurrentUtcTimestamp(), '{kind}'u, 'h0'u, 'CREATED'u)"
            )
            await eventually(lambda: commands(world), lambda rows: rows[-1][2] == "SUCCESS")
            assert await world.rows("mv/runner_jobs", "job_name") == listed
