"""A broken view blocks only itself, and heals once it is mended."""

import json
import re

import pytest
from fastapi import FastAPI

from materializer import DefinitionError, WaitTimeoutError
from materializer.database import RetryPolicy
from materializer.engine import metrics_of
from materializer.fastapi import lifespan
from tests.deployment.pods import CODES, ONE_VIEW, SMALL, STATUSES, TWO_VIEWS, rename
from tests.shop import JOINED as INNER
from tests.shop import becomes, handler_status, set_status
from tests.world import open_world, script, spawned, until

# The broken view shares `orders` with the healthy one, so changes pass it by.
JOINED = INNER.replace("INNER", "LEFT")
FILE = script(v=STATUSES, w=JOINED, x="SELECT i.id AS id, i.title AS title FROM items AS i")
CUSTOMERS = "CREATE TABLE customers (id Int64 NOT NULL, name Text, PRIMARY KEY (id))"
BREAKS = {
    "table": ("DROP TABLE w", None),
    "source": ("DROP TABLE customers", CUSTOMERS),
    "column": ("ALTER TABLE customers DROP COLUMN name", "ALTER TABLE customers ADD COLUMN name Text"),
    "feed": ("ALTER TABLE customers DROP CHANGEFEED feed", None),
    "consumer": ("ALTER TOPIC `customers/feed` DROP CONSUMER h", None),
}
SHARED = {"job.shared": True}
modes = pytest.mark.parametrize("settings", [{}, SHARED], ids=["exclusive", "shared"])


def gauge(engine, view):
    [family] = metrics_of(engine).view_blocked.collect()
    return sum(each.value for each in family.samples if each.labels["target"] == view)


async def blocked(engine, view="w"):
    """Waits until the view is blocked, and returns the reason."""
    status = await handler_status(
        engine, lambda status: view in status.views and "it is blocked by" in (status.views[view].unkept or "")
    )
    assert (status.state, status.cause) == ("running", "blocked")
    return status.views[view].unkept


async def assert_others_go_on(world, *engines):
    await set_status(world, 1, "passed by")
    await becomes(world, 1, "passed by")
    for number, engine in enumerate(engines):
        await world.sql(f"UPSERT INTO items (id, title) VALUES ({number}, 'new'u)")
        await engine.sync_rows("items", [(number,)], timeout=20)
        assert (number, "new") in await world.rows("x")


async def assert_heals(world, owner, file=FILE):
    await world.assert_converges(owner, file)
    assert (await owner.status()).views["w"].unkept is None
    assert gauge(owner, "w") == 0


@pytest.mark.parametrize(
    ("dropped", "settings"), [*((each, {}) for each in BREAKS), ("table", SHARED), ("feed", SHARED)]
)
async def test_a_view_that_lost_something_blocks_only_itself_and_heals(world, pods, dropped, settings):
    owner = await pods.deploy(FILE, settings)
    standby = await pods.start(FILE, settings)
    breaking, mending = BREAKS[dropped]
    await world.sql(breaking)
    await blocked(standby)
    assert (gauge(owner, "w"), gauge(owner, "v")) == (1, 0)
    await assert_others_go_on(world, owner, standby)
    if mending:
        await world.sql(mending)
    await rename(world, 2, "renamed")
    await standby.setup()
    await assert_heals(world, owner)


@modes
async def test_a_view_whose_writes_are_refused_blocks_only_itself_and_heals(world, pods, settings):
    owner = await pods.deploy(FILE, settings)
    standby = await pods.start(FILE, settings)
    with world.faults.fail_queries("UPSERT INTO `/local/w`", "UNAUTHORIZED", times=None):
        await set_status(world, 0, "refused")
        await blocked(owner)
        await assert_others_go_on(world, owner, standby)
    await assert_heals(world, owner)


@modes
async def test_a_view_whose_source_may_not_be_read_blocks_only_itself_and_heals(world, pods, settings):
    owner = await pods.deploy(FILE, settings)
    with world.faults.fail_queries("`/local/customers`", "UNAUTHORIZED", times=None):
        await set_status(world, 0, "refused")
        await blocked(owner)
        await assert_others_go_on(world, owner)
    await assert_heals(world, owner)


async def test_a_view_whose_look_ups_are_refused_blocks_only_itself_and_heals(world, pods):
    owner = await pods.deploy(FILE)
    with world.faults.fail_queries(
        re.compile(r"FROM [^;]*`/local/orders` VIEW (?!PRIMARY)").search, "UNAUTHORIZED", times=None
    ):
        await rename(world, 0, "refused")
        await blocked(owner)
        await assert_others_go_on(world, owner)
    await assert_heals(world, owner)


async def test_a_new_view_that_the_owner_has_no_settings_for_does_not_hold_up_its_waits(world, pods):
    after = script(v=STATUSES, w=CODES).replace("VIEW `w`", "VIEW `w` DESTINATION far")
    far = {"far.ydb.url": world.url}
    old = await pods.deploy(ONE_VIEW)
    await world.engine(after, far).setup()
    await old.caught_up(timeout=10)
    new = await pods.start(after, far)
    assert "far.ydb.url" in await blocked(new)
    await set_status(world, 1, "paid")
    await old.sync_rows("orders", [(1,)], timeout=10)
    assert not await world.differences(ONE_VIEW)
    await pods.stop(old)
    await assert_heals(world, new, after)


async def test_a_destination_that_does_not_answer_blocks_only_its_view(world, pods, monkeypatch):
    for module in ("jobs.lookout", "store.control_tables"):
        monkeypatch.setattr(f"materializer.{module}.BRIEFLY", RetryPolicy(seconds=0.3))
    world.tune(commands={"status_silence": 1}, database={"connect_seconds": 0.3})
    file = FILE.replace("VIEW `w`", "VIEW `w` DESTINATION far")
    async with open_world(local=True) as far:
        owner = await pods.deploy(file, {"far.ydb.url": far.url})
        await far.server.stop()
        await set_status(world, 0, "unanswered")
        await until(lambda: gauge(owner, "w"), 60)
        await blocked(owner)
        await assert_others_go_on(world, owner)
        with pytest.raises(WaitTimeoutError, match=r"obody keeps w, since it is blocked by"):
            await owner.caught_up(timeout=0.2)
        await far.server.start()
        await owner.caught_up()
        assert await far.rows("w", "id, status") == await world.rows("orders", "id, status")
        await pods.stop()


async def test_a_stored_definition_in_unknown_syntax_blocks_only_its_view(world, pods):
    await pods.stop(await pods.deploy(ONE_VIEW))
    await world.engine(TWO_VIEWS).setup()
    [row] = await world.sql("SELECT value FROM `mv/meta` WHERE name = 'deployment'u")
    stored = json.loads(row["value"])
    stored["texts"] = {key: text.replace("c.name", "c.name NEWER SYNTAX") for key, text in stored["texts"].items()}
    write = "DECLARE $text AS Utf8; UPSERT INTO `mv/meta` (name, value) VALUES ('deployment'u, $text)"
    await world.sql(write, parameters={"$text": json.dumps(stored)})
    old = await pods.start(ONE_VIEW)
    assert "needs a newer release" in await blocked(old)
    await set_status(world, 1, "paid")
    await world.assert_converges(old)
    with pytest.raises(WaitTimeoutError, match="needs a newer release"):
        await world.engine().caught_up(timeout=1)
    new = await pods.start(TWO_VIEWS)
    await pods.stop(old)
    await assert_heals(world, new, TWO_VIEWS)


async def test_a_view_whose_damaged_record_is_cleared_gets_the_changes_that_passed_it_by(world, pods):
    owner = await pods.deploy(FILE)
    await world.sql(f"UPDATE `mv/views` SET record = '[1]' WHERE view_path = '{world.database}/w'u")
    await blocked(owner)
    await assert_others_go_on(world, owner)
    await world.engine(ONE_VIEW).caught_up()
    await world.sql(f"UPDATE `mv/views` SET record = NULL WHERE view_path = '{world.database}/w'u")
    await assert_heals(world, owner)


async def test_a_pod_starts_beside_a_broken_view_only_if_it_is_told_to(world, pods, tmp_path):
    await pods.stop(await pods.deploy(FILE))
    await world.sql("DROP TABLE w")
    with pytest.raises(DefinitionError, match="w"):
        await pods.start(FILE)

    engine = await pods.start(FILE, allow_blocked=True)
    await blocked(engine)
    await assert_others_go_on(world, engine)
    await pods.stop(engine)

    engine = world.engine(FILE, SMALL)
    async with lifespan(engine, allow_blocked=True)(FastAPI()):
        await set_status(world, 2, "in an app")
        await becomes(world, 2, "in an app")

    (tmp_path / "views.sql").write_text(FILE)
    async with spawned(tmp_path, "run", "--allow-blocked", "--url", world.url, "--definitions", "views.sql"):
        await set_status(world, 2, "in a daemon")
        await becomes(world, 2, "in a daemon")
