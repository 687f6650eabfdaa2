"""What a rebuild changes, carries over and refuses."""

import pytest
import ydb

from materializer import ConfigError, MaterializerError
from tests.shop import JOINED, ORDERS, WITH_ITEMS, set_status, stock
from tests.world import open_world, script

WIDER = script(v=JOINED.replace("SELECT", "SELECT o.code AS code,") + " WHERE #[ o.id != 3 ]#")


async def tables(world):
    listing = await world.driver.scheme_client.list_directory(world.database)
    return sorted(entry.name[:5] for entry in listing.children if entry.name.startswith("v"))


async def test_the_owner_takes_up_a_new_definition_and_key_with_no_restart(world):
    await stock(world)
    async with world.running(ORDERS) as owner:
        new, seen = world.engine(WIDER, {"view.v.key": "status, id"}), []
        status = await new.rebuild("v", progress=lambda now: seen.append(now.phase))
        assert (status.phase, seen[-1], len(status.old_tables)) == ("done", "done", 1)
        assert (await world.describe("v")).primary_key == ["status", "id"]
        await set_status(world, 1, "paid")
        await world.assert_converges(owner, WIDER)
        view = (await owner.status()).views["v"]
        assert view.verified_at and view.pending and view.rebuild.phase == "done"
        assert await tables(world) == ["v", "v_old"]
        assert await new.drop_old_tables("v") == list(status.old_tables)
        assert await tables(world) == ["v"]
        with pytest.raises(ConfigError, match="no old table"):
            await new.rollback_rebuild("v")


async def test_with_no_owner_the_call_does_the_work_and_either_file_runs_afterwards(world):
    await stock(world)
    await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 1), (2, 1)")
    async with world.running(ORDERS):
        pass
    joined = script(v=WITH_ITEMS)
    async with world.engine(joined).running() as early:  # Its new input has no feed yet.
        await set_status(world, 1, "paid")
        await world.assert_converges(early, ORDERS)
    await world.engine(joined, {"view.v.key": "id, item"}).rebuild("v")
    for number, definitions in enumerate((ORDERS, joined)):
        async with world.engine(definitions).running() as engine:
            await world.sql(f"UPSERT INTO items (id, order_id) VALUES ({number + 10}, 2)")
            await world.assert_converges(engine, joined)


async def test_what_the_user_has_not_changed_is_carried_over(world):
    await stock(world, orders=400)
    await world.sql(
        "CREATE TABLE v (id Int32 NOT NULL, status Bytes, name Text, expires Timestamp,"
        " INDEX by_status GLOBAL ASYNC ON (status) COVER (name), INDEX by_name GLOBAL ON (name), PRIMARY KEY (id))"
        " WITH (TTL = Interval('PT1H') ON expires, AUTO_PARTITIONING_PARTITION_SIZE_MB = 77)",
        "GRANT SELECT ON `/local/v` TO reader",
    )
    async with world.running(ORDERS):
        new = world.engine(
            script(v=JOINED.replace("c.name AS name", "c.id AS customer")), {"view.v.partitioning.count": 4}
        )
        plan = await new.plan_rebuild("v")
        assert {"drop the column name", "drop the index by_name", "add the column customer Int64"} <= set(plan.changes)
        assert (plan.estimated_rows, await tables(world)) == (400, ["v"])
        await new.rebuild("v")
    settings = ydb.DescribeTableSettings().with_include_shard_key_bounds(True)
    table = await world.driver.table_client.describe_table("/local/v", settings)
    assert {column.name: str(column.type.proto) for column in table.columns}["id"].strip() == "type_id: INT32"
    assert await world.rows("v", "status") == [(b"new",)] * 400
    assert [index.name for index in table.indexes] == ["by_status"]
    assert "GLOBAL ASYNC ON (`status`)" in "".join(plan.statements)
    assert table.ttl_settings.date_type_column.expire_after_seconds == 3600
    assert (table.partitioning_settings.partition_size_mb, table.partitioning_settings.min_partitions_count) == (77, 4)
    assert [each.to_bound.value[0] for each in table.shard_key_ranges[:3]] == [100, 200, 300]
    assert [entry.subject for entry in table.permissions] == ["reader"]


async def test_values_that_no_definition_gives_are_not_lost(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        await world.sql("ALTER TABLE v ADD COLUMN note Text", "UPDATE v SET note = 'mine'u WHERE id = 1")
        with pytest.raises(ConfigError, match="column note of v holds values"):
            await engine.rebuild("v")


FAULTY = {
    "collide": (ORDERS, {"view.v.key": "status"}),
    "gives the view key": (ORDERS, {"view.v.key": "name"}),
    "Failed to unwrap": (
        script(v="SELECT o.id AS id, #[ Unwrap(CAST(o.status AS Int32)) ]# AS n FROM orders AS o"),
        {},
    ),
}


@pytest.mark.parametrize("words", FAULTY)
async def test_a_wrong_table_is_not_swapped_in(world, words):
    await stock(world)
    definitions, settings = FAULTY[words]
    if words == "collide":
        definitions = script(v="SELECT o.status AS status FROM orders AS o")
    async with world.running(ORDERS) as owner:
        with pytest.raises(MaterializerError, match=words):
            await world.engine(definitions, settings).rebuild("v")
        await set_status(world, 1, "paid")
        await world.assert_converges(owner)
        assert await tables(world) == ["v"]


async def test_a_failed_verification_stops_it(world):
    await stock(world)
    async with world.running(ORDERS):
        new = world.engine(WIDER, {"view.v.index.by_code": "code"})
        held = world.faults.delay_queries("ADD INDEX `by_code`", 3600)
        await new.rebuild("v", wait=False)
        await held.wait()
        [shadow] = [path for path in world.server.queries.rows_written if path.startswith("v_new")]
        await world.sql(f"DELETE FROM {shadow} WHERE id = 5")
    with pytest.raises(MaterializerError, match=r"1 missing\s+missing \[5\]"):
        await new.wait_for_rebuild("v")
    assert await world.differences(ORDERS) == {}


async def test_a_shadow_that_is_dropped_or_refused_harms_no_live_view(world):
    await stock(world)
    async with world.running(ORDERS) as owner:
        world.faults.fail_queries("UPSERT INTO `/local/v_new", "UNAUTHORIZED", times=None)
        with pytest.raises(MaterializerError, match="UNAUTHORIZED"):
            await world.engine(WIDER).rebuild("v")
        await set_status(world, 1, "paid")
        await world.assert_converges(owner)


async def test_a_refused_rename_leaves_the_view_running(world):
    await stock(world)
    async with world.running(ORDERS) as owner:
        world.faults.fail_calls("RenameTables", "UNAUTHORIZED", times=None)
        with pytest.raises(MaterializerError, match="could not be swapped"):
            await world.engine(WIDER).rebuild("v")
        await set_status(world, 1, "paid")
        await world.assert_converges(owner)
        assert await tables(world) == ["v"]


async def test_a_rollback_catches_the_old_table_up(world, caplog):
    await stock(world)
    async with world.running(ORDERS) as owner:
        await world.sql(
            "ALTER TABLE v ADD COLUMN expires Timestamp",
            "ALTER TABLE v SET (TTL = Interval('PT1H') ON expires)",
            "GRANT SELECT ON `/local/v` TO reader",
        )
        await world.engine(WIDER).rebuild("v")
        await set_status(world, 1, "paid")
        await world.sql("DELETE FROM orders WHERE id = 2", "REVOKE SELECT ON `/local/v` FROM reader")
        status = await world.engine().rollback_rebuild("v")
        assert "never verified" not in caplog.text
        table = await world.describe("v")
        assert (list(table.permissions), table.ttl_settings.date_type_column.expire_after_seconds) == ([], 3600)
        assert "code" not in [column.name for column in table.columns]
        assert await world.differences(ORDERS) == {}
        await set_status(world, 1, "sent")
        await world.assert_converges(owner)
        assert (len(status.old_tables), (await owner.status()).views["v"].pending) == (1, None)


async def test_feeds_on_the_view_are_refused_or_recreated_for_its_dependents(world):
    await stock(world)
    top = script(top="SELECT x.id AS id, x.status AS status FROM v AS x", handler="g")
    async with world.running(ORDERS + top) as owner:
        await world.sql("ALTER TOPIC `v/feed` ADD CONSUMER audit WITH (important = true)")
        new = world.engine(WIDER + top)
        with pytest.raises(ConfigError, match="--recreate-feeds"):
            await new.rebuild("v")
        assert await tables(world) == ["v"]
        await new.rebuild("v", recreate_feeds=True)
        await set_status(world, 1, "paid")
        await world.assert_converges(owner, WIDER + top)
    consumers = (await world.driver.topic_client.describe_topic(f"{world.database}/v/feed")).consumers
    assert {each.name: each.important for each in consumers} == {"g": False, "audit": True}


async def test_a_view_in_a_destination_is_rebuilt_there(world):
    await stock(world)
    async with open_world(local=True) as there:
        settings = {"far.ydb.url": there.url}
        old, new = (each.replace("VIEW `v` AS", "VIEW `v` DESTINATION far AS") for each in (ORDERS, WIDER))
        async with world.running(old, settings) as owner:
            await world.engine(new, settings).rebuild("v")
            await set_status(world, 1, "paid")
            await owner.caught_up()
            assert await there.sql("SELECT code, status FROM v WHERE id IN (1, 3)") == [{"code": "1", "status": "paid"}]


async def test_a_cancelled_definition_is_not_adopted_in_place(world):
    await stock(world)
    filtered = script(v=JOINED + " WHERE #[ o.id > 4 ]#")
    async with world.running(ORDERS):
        await world.engine(filtered).rebuild("v", hold=True)
    async with world.engine(filtered).running() as owner:
        await owner.cancel_rebuild("v")
        await world.assert_converges(owner, ORDERS)


async def test_a_column_that_another_view_reads_is_not_dropped(world):
    await stock(world)
    top = script(top="SELECT x.id AS id, #[ x.name ]# AS name FROM v AS x", handler="g")
    async with world.running(ORDERS + top):
        with pytest.raises(ConfigError, match=r"top reads v.*has no column name"):
            await world.engine(ORDERS.replace(", c.name AS name", "")).rebuild("v", recreate_feeds=True)


async def test_with_no_owner_the_dictionaries_are_logged_too(world):
    await stock(world)
    async with world.running(script(v=JOINED, batch=["customers"])):
        pass
    await world.sql("UPDATE customers SET name = 'x'u")
    wider = script(v=JOINED.replace("SELECT", "SELECT o.code AS code,"), batch=["customers"])
    await world.engine(wider).rebuild("v")
    assert await world.differences(wider) == {}


async def test_a_derived_not_null_does_not_outlive_its_definition(world):
    await stock(world)
    async with world.running(script(v="SELECT o.id AS id, o.id AS n FROM orders AS o")):
        pass
    async with world.running(script(v="SELECT o.id AS id, o.customer_id AS n FROM orders AS o")) as engine:
        await world.sql("UPSERT INTO orders (id) VALUES (500)")
        await engine.rebuild("v")
        assert (await engine.caught_up()).ok
        await world.assert_converges(engine)


async def test_a_key_that_the_definition_has_outgrown_is_refused_with_one_that_fits(world):
    await stock(world)
    await world.fill("items", 6, id="n", order_id="n % 2")
    async with world.running(ORDERS):
        with pytest.raises(MaterializerError, match=r"setting view.v.key = id, item"):
            await world.engine(script(v=WITH_ITEMS)).rebuild("v")
        engine = world.engine(script(v=WITH_ITEMS), {"view.v.key": "id, item"})
        await engine.rebuild("v")
        await world.assert_converges(engine)


async def test_splitting_by_size_can_be_turned_off_and_on(world):
    await stock(world)
    await world.sql(
        "CREATE TABLE v (id Int64 NOT NULL, status Text, name Text, PRIMARY KEY (id))"
        " WITH (AUTO_PARTITIONING_BY_SIZE = ENABLED, AUTO_PARTITIONING_PARTITION_SIZE_MB = 100)"
    )
    off, sized = {"view.v.partitioning.by_size": False}, {"view.v.partitioning.size_mb": 50}
    async with world.running(ORDERS):
        for settings, megabytes in ((off, 0), (sized, 50)):
            await world.engine(ORDERS, settings).rebuild("v")
            assert (await world.describe("v")).partitioning_settings.partition_size_mb == megabytes
    with pytest.raises(ConfigError, match="by_size is false"):
        world.engine(ORDERS, off | sized)
