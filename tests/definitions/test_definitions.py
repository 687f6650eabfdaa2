"""Which definition runs, and what is stored about it."""

import contextlib

import pytest

from materializer import DatabaseError, DefinitionError
from tests.shop import JOINED, ORDERS, becomes, set_status, stock
from tests.world import script, until

FILTERED = script(v=JOINED + " WHERE #[ o.id > 4 ]#")
WIDER = script(v=JOINED.replace("SELECT", "SELECT o.code AS code,"))


async def ran(world, definitions):
    async with world.running(definitions):
        pass


async def test_comments_and_white_space_are_no_change(world):
    await stock(world)
    await ran(world, ORDERS)
    await world.sql("DELETE FROM v WHERE id = 1")
    async with world.engine("-- A comment.\n" + ORDERS.replace(" ", "  ")).running() as engine:
        await engine.caught_up()
    assert len(await world.rows("v")) == 9


async def test_old_and_new_pods_do_not_flip_a_view(world):
    await stock(world)
    await ran(world, ORDERS)
    async with world.engine(FILTERED).running() as new:
        await world.assert_converges(new)
    async with world.engine(ORDERS).running() as old:
        await set_status(world, 1, "paid")
        await world.assert_converges(old, FILTERED)
        assert "has been replaced" in (await old.status()).views["v"].pending
        assert "definition-pending" in [problem.code for problem in (await old.validate()).problems]
        assert (await old.verify("v")).ok
        await old.setup()
        await world.assert_converges(old, ORDERS)
        assert (await old.status()).views["v"].pending is None


async def test_a_definition_that_does_not_fit_waits_for_setup(world):
    await stock(world)
    await ran(world, ORDERS)
    async with world.engine(WIDER).running() as engine:
        await set_status(world, 1, "paid")
        await world.assert_converges(engine, ORDERS)
        assert "has no column code" in (await engine.status()).views["v"].pending
        await engine.setup()
        await world.assert_converges(engine, WIDER)


async def test_an_old_pod_reads_the_inputs_that_the_adopted_definition_needs(world):
    await stock(world)
    alone = script(v="SELECT o.id AS id, o.status AS status, o.code AS name FROM orders AS o")
    async with world.running(alone) as old:
        await world.engine(ORDERS).setup()
        await old.caught_up()
        await world.sql("UPDATE customers SET name = 'renamed'u")
        await world.assert_converges(old, ORDERS)


async def test_a_view_that_its_handler_ran_without_is_scanned(world):
    await stock(world)
    both = script(v=JOINED, w="SELECT o.id AS id, o.status AS status FROM orders AS o")
    await ran(world, both)
    async with world.running(ORDERS) as engine:
        await set_status(world, 1, "paid")
        await engine.caught_up()
    async with world.running(both) as engine:
        await world.assert_converges(engine)


async def test_a_view_with_rows_and_no_record_is_adopted_as_it_is(world):
    await stock(world)
    await world.engine(ORDERS).setup()
    await world.sql("UPSERT INTO v (id, status) VALUES (1, 'left by another tool'u)")
    async with world.running(ORDERS) as engine:
        view = (await engine.status()).views["v"]
        assert (len(await world.rows("v")), view.verified_at) == (1, None)
        assert "materializer verify --repair v" in view.advice
        assert (await engine.verify("v", repair=True)).ok
        assert (await engine.status()).views["v"].verified_at


async def test_invalid_definitions_do_not_start(world):
    await stock(world)
    with pytest.raises(DefinitionError, match="view v has no table"):
        await world.engine(ORDERS).run()


async def test_control_tables_of_a_later_format_are_refused(world):
    await stock(world)
    await world.engine(ORDERS).setup()
    await world.sql("UPDATE `mv/meta` SET value = '2'u")
    with pytest.raises(DatabaseError, match="have format 2"):
        await world.engine(ORDERS).run()


async def test_without_the_right_to_create_control_tables_the_error_has_their_ddl(world):
    await stock(world)
    await world.engine(ORDERS).setup()
    await world.sql("DROP TABLE `mv/fences`", "DROP TABLE `mv/parked`")
    with world.faults.fail_queries("CREATE TABLE", "UNAUTHORIZED", times=None), pytest.raises(DatabaseError) as error:
        await world.engine(ORDERS).run()
    await world.sql(*(line for line in str(error.value).splitlines() if line.startswith("CREATE")))
    async with world.engine(ORDERS).running():
        await becomes(world, 1, "new")


WIDEST = script(v=JOINED.replace("SELECT", "SELECT o.code AS code, c.id AS customer,") + " WHERE #[ o.id > 4 ]#")


@pytest.mark.parametrize("adopt", [lambda engine: engine.setup(), lambda engine: engine.rebuild("v")])
async def test_a_pending_file_does_not_undo_a_later_definition_that_makes_it_fit(world, adopt):
    await stock(world)
    await ran(world, ORDERS)
    for first in (True, False):
        async with world.engine(WIDER).running() as engine:
            await engine.caught_up()
            if first:
                await adopt(world.engine(WIDEST))
            await world.assert_converges(engine, WIDEST)


async def test_a_standby_does_not_undo_a_definition_that_is_newer_than_its_own(world):
    await stock(world)
    newest = script(v=JOINED + " WHERE #[ o.id > 7 ]#")
    async with contextlib.AsyncExitStack() as owner:
        await owner.enter_async_context(world.running(ORDERS))
        async with world.engine(FILTERED).running() as standby:
            await world.engine(newest).setup()
            await standby.caught_up()
            await owner.aclose()
            await world.assert_converges(standby, newest)


async def test_a_command_that_runs_the_handler_adopts_no_file(world):
    await stock(world)
    await ran(world, ORDERS)
    await world.engine(FILTERED).scan("v")
    assert (await world.engine(FILTERED).verify("v", repair=True)).notes
    assert await world.differences(ORDERS) == {}


async def test_a_column_that_changed_its_type_unseen_is_filled(world):
    await stock(world)
    await ran(world, ORDERS)
    await world.sql("ALTER TABLE v DROP COLUMN status", "ALTER TABLE v ADD COLUMN status Bytes")
    await ran(world, ORDERS)
    assert await world.rows("v", "status") == [(b"new",)] * 10


async def test_a_dictionary_that_is_spelt_anew_loses_no_change(world):
    await stock(world)
    before = script(v=JOINED, batch=["customers"])
    async with world.running(before):
        await world.sql("UPDATE customers SET name = 'x'u WHERE id = 1")
        await until(lambda: world.rows("mv/dict_hist"))
    async with world.running(before.replace("INPUT `customers`", f"INPUT `{world.database}/customers`")) as engine:
        await world.assert_converges(engine)


async def test_a_column_that_setup_adds_again_is_filled(world):
    await stock(world)
    await ran(world, ORDERS)
    await world.sql("ALTER TABLE v DROP COLUMN status")
    async with world.running(ORDERS) as engine:
        await world.assert_converges(engine)


async def test_a_file_that_is_edited_after_setup_takes_the_place_of_what_setup_asked_for(world):
    asked, edited = (script(v=f"{JOINED} WHERE #[ o.id > {least} ]#") for least in (3, 5))
    await stock(world)
    async with world.running(ORDERS):
        pass
    await world.engine(asked).setup()
    for file in (edited, asked):
        async with world.engine(file).running() as engine:
            await world.assert_converges(engine, edited)
