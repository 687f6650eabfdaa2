"""Queries that need not follow one another go side by side. `benchmarks/round_trips.py` measures what that saves."""

from materializer.localdb import Status
from tests.shop import JOINED, ORDERS, VIEW_WRITE, WITH_ITEMS, set_status, stock
from tests.world import script, until

ONE_LANE = {"job.apply.threads": 1}
FOR_EVER = 3600


async def test_one_of_two_writes_cannot_land_after_the_other_has_failed(world):
    await stock(world, orders=4, customers=1)
    async with world.running(ORDERS, ONE_LANE | {"job.batch.upsert": 2}) as engine:
        held = world.faults.hold_writes(VIEW_WRITE)
        failed = world.faults.fail_queries(VIEW_WRITE, "OVERLOADED")
        await world.sql("UPDATE customers SET name = 'older'u")
        await failed.wait()
        await world.sql("UPDATE customers SET name = 'newer'u")
        await engine.caught_up()
        assert await held.release() == [Status.PRECONDITION_FAILED]
        await world.assert_converges(engine)


async def test_the_views_look_up_the_partners_of_a_row_at_once(world):
    await stock(world)
    async with world.running(script(a=JOINED, b=JOINED, c=JOINED)):
        look_ups = world.faults.delay_queries("`/local/orders` VIEW", FOR_EVER, times=3)
        await world.sql("UPDATE customers SET name = 'x'u WHERE id = 0")
        await until(lambda: look_ups.hits == 3, seconds=20)  # Which is before the first would time out.


async def test_what_a_unit_gives_and_what_it_owns_are_read_at_once(world):
    await stock(world)
    async with world.running(script(v=WITH_ITEMS)):
        gives = world.faults.delay_queries("`/local/items`", FOR_EVER)
        owns = world.faults.delay_queries("`/local/v`", FOR_EVER)
        await set_status(world, 1, "paid")
        await until(lambda: gives.hits and owns.hits, seconds=20)


async def test_a_scan_goes_on_for_one_page_while_its_place_is_stored(world):
    def is_a_place(text):
        return "UPSERT INTO `/local/mv/views`" in text and world.server.queries.rows_written["v"]

    await stock(world, orders=50)
    engine = world.engine(ORDERS, {"job.scan.rate": 100})  # A page is 20 rows.
    await engine.setup()
    place = world.faults.hold_writes(is_a_place)
    async with engine.running():
        await place.wait()
        await until(lambda: world.server.queries.rows_written["v"] == 40, seconds=20)
        await place.release()
        await world.assert_converges(engine)
