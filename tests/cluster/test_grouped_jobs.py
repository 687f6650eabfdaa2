"""JOB mode with a view that groups."""

from tests.cluster.support import POLLING, eventually, placement
from tests.operations.grouped import BY_NAME, assert_holds, handled
from tests.shop import stock


async def test_its_job_goes_from_runner_to_runner_and_is_scanned_on_request(world):
    await stock(world)
    engine = world.engine(handled(v=BY_NAME), POLLING)
    await engine.setup()
    await engine.start_job("h", wait=False)
    for number in range(2):
        async with world.engine(handled(v=BY_NAME), POLLING).running_cluster():
            await eventually(engine.jobs, lambda cluster: "h" in placement(cluster))
            await world.sql(f"DELETE FROM orders WHERE id = {number}")
            await engine.caught_up()
            await assert_holds(world, v=BY_NAME)
            if number:
                request = "(job_name, target_name, requested_at) VALUES ('h'u, 'v'u, CurrentUtcTimestamp())"
                await world.sql("DELETE FROM v", f"UPSERT INTO `mv/job_scans` {request}")
                await eventually(lambda: world.rows("v", "n"), lambda rows: rows == [(2,), (3,), (3,)])
