"""Changes that were read for the sake of other views, handlers or spellings."""

import contextlib

import pytest

from materializer.store.requests import Action, Request
from tests.shop import JOINED, ORDERS, handler_status, set_status, stock
from tests.world import open_world, script, until

CODES = "SELECT o.id AS id, o.code AS code FROM orders AS o"


async def test_a_view_is_scanned_after_another_handler_has_used_its_consumer(world):
    await stock(world)
    mine = script(v=JOINED, handler="h CONSUMER sync")
    async with world.running(mine):
        pass
    async with world.running(script(w=CODES, handler="g CONSUMER sync")) as engine:
        await set_status(world, 1, "paid")
        await engine.caught_up()
    async with world.running(mine) as engine:
        await world.assert_converges(engine)


async def test_a_view_is_scanned_when_it_comes_back_from_a_destination(world):
    await stock(world)
    async with open_world(local=True) as far:
        settings = {"far.ydb.url": far.url}
        async with world.running(ORDERS, settings):
            pass
        async with world.running(ORDERS.replace("`v` AS", "`v` DESTINATION far AS"), settings) as engine:
            await set_status(world, 1, "paid")
            await engine.caught_up()
        async with world.running(ORDERS, settings) as engine:
            await world.assert_converges(engine)


async def test_a_plain_restart_scans_nothing(world, caplog):
    await stock(world)
    for _ in range(2):
        caplog.clear()
        async with world.running(script(v=JOINED, batch=["customers"])):
            pass
    assert "scanning" not in caplog.text


async def test_a_handler_from_another_file_on_the_same_consumer_is_warned_of(world, caplog):
    await stock(world)
    second = world.engine(script(w=CODES, handler="g CONSUMER sync"))
    async with world.running(script(v=JOINED, handler="h CONSUMER sync")):
        await second.setup()
        await until(lambda: world.sql("SELECT * FROM `mv/handlers` WHERE report IS NOT NULL"))
        async with second.running():
            assert "the handler h, which runs from other definitions" in caplog.text
        assert [problem.code for problem in (await second.validate()).problems] == ["shared-consumer"]
    assert (await second.validate()).problems == ()


async def test_a_handler_on_the_same_consumer_is_warned_of_unless_it_hands_over_all_that_reads_the_feed(world):
    async def is_warned(file):
        report = await world.engine(file, {"far.ydb.url": world.url}).validate()
        return "shared-consumer" in [problem.code for problem in report.problems]

    await stock(world)
    names = "SELECT c.id AS id, c.name AS name FROM customers AS c"
    async with world.running(script(v=CODES, w=CODES, x=names, handler="h CONSUMER sync")):
        await until(lambda: world.sql("SELECT * FROM `mv/handlers` WHERE report IS NOT NULL"))
        renamed = script(v=CODES, handler="g CONSUMER sync")
        assert not await is_warned(renamed)
        assert not await is_warned(script(x=names, handler="g CONSUMER sync"))
        assert await is_warned(renamed.replace("`v` AS", "`v` DESTINATION far AS"))


async def test_a_dictionary_that_a_new_handler_spells_otherwise_loses_no_change(world):
    world.tune(jobs={"check_dictionary_feeds": 1.5})
    await stock(world)
    other = script(w=JOINED, batch=["customers"], handler="g")
    second = world.engine(other.replace("INPUT `customers`", f"INPUT `{world.database}/customers`"))
    await second.setup()
    async with world.running(script(v=JOINED, batch=["customers"])), second.running():
        await until(lambda: world.rows("w"))
        await world.sql("UPDATE customers SET name = 'x'u")
        await world.assert_converges(second, other)


@pytest.mark.parametrize("shared", [False, True])
async def test_a_handler_cannot_write_a_view_that_another_has_taken(world, shared):
    await stock(world)
    settings = {"job.shared": shared}
    new = script(v="SELECT o.id AS id, o.status AS code FROM orders AS o", handler="g")
    async with world.running(script(v=CODES), settings):
        late = world.faults.hold_writes("UPSERT INTO `/local/v`")
        await world.sql("UPDATE orders SET code = 'old shape'u WHERE id = 1")
        await late.wait()
        async with world.running(new, settings):
            await late.release()
            assert await world.rows("v", "code") == [("new",)] * 10


async def test_a_handler_that_is_given_its_view_back_goes_on_with_the_scan_that_another_left(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        other = world.engine(script(v=JOINED, handler="g"), {"job.scan.rate": 1})
        await other.setup()
        await world.sql("UPDATE v SET status = 'wrong'u WHERE id = 9")
        async with other.running():
            await handler_status(other, lambda each: each.state == "running", "g")
        await engine.setup()
        await world.assert_converges(engine)


async def test_a_view_is_not_scanned_for_an_input_that_it_does_not_read(world, caplog):
    await stock(world)
    names = "SELECT c.id AS id, c.name AS name FROM customers AS c"
    for views in ({"w": names}, {"v": CODES}, {"v": CODES, "w": names}):
        caplog.clear()
        async with world.running(script(**views)):
            pass
    assert "scanning" not in caplog.text


async def test_another_spelling_of_a_destinations_url_costs_no_scan(world, caplog):
    await stock(world)
    async with open_world(local=True) as far:
        for url in (far.url, far.url.replace("127.0.0.1", "localhost")):
            caplog.clear()
            async with world.running(ORDERS.replace("`v` AS", "`v` DESTINATION far AS"), {"far.ydb.url": url}):
                pass
    assert "scanning" not in caplog.text


async def test_two_idle_handlers_do_not_take_a_view_from_each_other(world, caplog):
    world.tune(jobs={"check_schema": 0.05})
    await stock(world)
    async with world.running(ORDERS) as first, world.running(script(v=JOINED, handler="g")):
        async with first._connected() as connection:  # An owner answers only once it has followed the deployment.
            await connection.owners.ask("h", Request(Action.LOOK_AT_REBUILDS))
        caplog.clear()
        looks = world.faults.delay_queries("t.record AS record", 0, times=None)
        await until(lambda: looks.hits > 10)
        assert "starting again" not in caplog.text


async def test_a_view_is_scanned_if_its_history_was_trimmed_while_its_handler_ran_without_it(world):
    world.tune(jobs={"trim_history": 0.1})
    await stock(world)
    settings, other = {"job.dict.trim": True}, script(w=JOINED, batch=["customers"], handler="g")
    with_view, without = script(v=JOINED, batch=["customers"]), script(u="SELECT i.id AS id FROM items AS i")
    async with world.running(with_view + other, settings):
        pass
    async with world.running(without + other, settings) as engine:
        for customer in (0, 1):
            await world.sql(f"UPDATE customers SET name = 'x'u WHERE id = {customer}")
            await engine.caught_up()
        await until(lambda: world.sql("SELECT * FROM (SELECT COUNT(*) AS n FROM `mv/dict_hist`) WHERE n = 1"))
    async with world.running(with_view + other, settings) as engine:
        await world.assert_converges(engine)


async def test_a_retired_handler_that_comes_back_is_scanned(world):
    """The history may have been trimmed meanwhile, which deleting it stands for here."""
    await stock(world)
    kept, retired = script(v=JOINED, batch=["customers"]), script(w=JOINED, batch=["customers"], handler="g")
    async with world.running(kept + retired):
        pass
    await world.sql(
        "DELETE FROM `mv/handlers` WHERE handler = 'g'u", "DELETE FROM `mv/scans_state` WHERE job_name = 'g'u"
    )
    async with world.running(kept) as engine:
        await world.sql("UPDATE customers SET name = 'renamed'u")
        await engine.caught_up()
    await world.sql("DELETE FROM `mv/dict_hist`")
    async with world.running(kept + retired) as engine:
        await world.assert_converges(engine)


async def test_a_handler_is_blocked_while_the_logger_writes_another_history(world):
    await stock(world)
    second = world.engine(script(w=JOINED, batch=["customers"], handler="g"), {"job.dict.hist.table": "mv/second"})
    async with contextlib.AsyncExitStack() as first:
        await first.enter_async_context(world.running(script(v=JOINED, batch=["customers"])))
        await second.setup()
        async with second.running():
            status = await handler_status(second, lambda status: status.state == "blocked", "g")
            assert "job.dict.hist.table" in status.detail
            await world.sql("UPDATE customers SET name = 'renamed'u")
            await first.aclose()
            await world.assert_converges(second)


async def test_an_input_that_the_owner_lacks_is_warned_of_until_it_is_deployed(world):
    await stock(world)
    new = world.engine(ORDERS)
    async with world.running(ORDERS.replace(", INPUT `customers` CHANGEFEED feed AS STREAM", "")) as old:
        await world.assert_converges(old)
        await new.setup(feeds_only=True)
        [problem] = [each for each in (await new.validate()).problems if each.code == "definition-pending"]
        assert "runs without this INPUT" in problem.message and "materializer apply" in problem.fix
        await world.sql("UPDATE customers SET name = 'renamed'u")
        await new.setup()
        await world.assert_converges(new)
        assert (await new.validate()).problems == ()


async def test_a_first_start_that_stumbles_is_not_taken_for_a_return(world, caplog):
    await stock(world)
    engine = world.engine(script(v=JOINED, batch=["customers"]))
    await engine.setup()
    await world.sql(f"UPSERT INTO v {JOINED}")
    fault = world.faults.fail_queries("(handler, definitions)", "OVERLOADED")
    async with engine.running():
        await engine.caught_up()
    assert fault.hits == 1 and "scanning" not in caplog.text


async def test_a_dictionary_comes_back_to_a_history_that_has_moved(world):
    await stock(world)
    retired, moved = script(v=JOINED, batch=["customers"]), {"job.dict.hist.table": "mv/second"}
    async with world.running(retired):
        pass
    await world.sql("DELETE FROM `mv/handlers` WHERE handler = 'h'u", "UPDATE customers SET name = 'renamed'u")
    other = script(w="SELECT i.id AS id FROM items AS i", batch=["items"], handler="g")
    async with world.running(other, moved), world.running(retired, moved) as engine:
        await world.assert_converges(engine)
