"""`drop` on views that group."""

import pytest

from materializer import DatabaseError, DefinitionError
from materializer.database import open_database
from tests.operations.grouped import (
    BY_NAME,
    BY_STATUS,
    KEEPS_HISTORY,
    NAMED,
    assert_holds,
    drop_helpers,
    handled,
    helper_fences,
    helpers,
    plain,
)
from tests.operations.test_drop import run_once, tables
from tests.shop import stock

BY_CUSTOMER = BY_NAME.replace("c.name", "c.id, c.name")


async def indexes_and_feeds(world):
    async with open_database(world.config().connection) as db:
        orders, customers = await db.describe_table("orders"), await db.describe_table("customers")
    return len(orders.indexes), bool(orders.feeds), bool(customers.feeds)


async def test_helpers_go_with_their_view_and_so_does_what_only_they_used(world):
    await stock(world)
    await run_once(world, handled(v=BY_NAME, w=BY_CUSTOMER, x=NAMED))
    assert "helpers" not in str(await world.rows("mv/meta"))
    of_v = [name for name in await helpers(world) if name.startswith("mv/helpers/v_")]
    expected = ("DROP TABLE `/local/v`;", *(f"DROP TABLE `/local/{name}`;" for name in of_v))
    engine = world.engine()
    assert (await engine.drop("v", dry_run=True)).statements == expected
    assert len(await helpers(world)) == 12

    refusal = world.faults.fail_queries(f"DROP TABLE `/local/{of_v[1]}`", "UNAUTHORIZED", times=None)
    with refusal, pytest.raises(DatabaseError, match="the same command finishes"):
        await engine.drop("v")
    removal = await engine.drop("v")
    assert (removal.statements, removal.left) == (expected[2:], ())
    assert await indexes_and_feeds(world) == (1, True, True)  # The members of `w` still need them.

    await drop_helpers(world, "members1")
    await run_once(world, handled(w=BY_CUSTOMER, x=NAMED))
    await world.engine(handled(x=NAMED)).apply(prune=True)
    assert await indexes_and_feeds(world) == (0, True, True)
    assert not (await world.engine(handled(x=NAMED)).plan()).warnings

    await drop_helpers(world, "totals1")
    assert not (await engine.drop("x")).left
    assert await indexes_and_feeds(world) == (0, False, False)
    assert (await helpers(world), await helper_fences(world)) == ([], [])
    assert await tables(world) == {"orders", "customers", "items"}


async def test_a_running_owner_lets_go_and_a_kept_table_loses_its_history(world):
    await stock(world)
    async with world.running(plain(KEEPS_HISTORY, v=BY_STATUS) + plain(w=BY_STATUS)) as engine:
        await world.sql("DELETE FROM orders WHERE id > 5")
        await engine.caught_up()
        for dry_run in (True, False):
            removal = await world.engine().drop("v", keep_table=True, dry_run=dry_run)
            assert len(removal.statements) == 4 and "The history of v goes with its helper tables" in str(removal)
        await world.sql("DELETE FROM orders WHERE id > 2")
        await engine.caught_up()
        await assert_holds(world, w=BY_STATUS)
    assert await world.rows("v", "n") == [(10,)]
    assert not any("/v_" in name for name in (*await helpers(world), *await helper_fences(world)))


async def test_a_roll_up_that_has_lost_its_history_can_be_dropped_and_deployed_anew(world):
    await stock(world)
    definitions = plain(KEEPS_HISTORY, v=BY_NAME)
    await run_once(world, definitions)
    await drop_helpers(world, "members1")
    engine = world.engine(definitions)
    with pytest.raises(DefinitionError, match="history-lost"):
        await engine.setup()
    assert not (await engine.drop("v")).left
    assert (await helpers(world), await indexes_and_feeds(world)) == ([], (0, False, False))
    await engine.apply(allow_rollback=True)
    await assert_holds(world, v=BY_NAME)
