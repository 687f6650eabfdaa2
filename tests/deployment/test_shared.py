"""Two services whose files only add views to the handler `default`."""

import json

import pytest

from materializer import WaitTimeoutError
from tests.cluster.support import POLLING
from tests.deployment.pods import CODES, NAMES, STATUSES, owns, rename, scans_of
from tests.shop import JOINED, WITH_ITEMS, handler_status, set_status
from tests.world import open_world, script, until


def plain(**views):
    return "\n".join(f"CREATE MATERIALIZED VIEW `{name}` AS {query};" for name, query in views.items())


OURS = plain(v=STATUSES)
THEIRS = plain(w=CODES)
FAR = plain(customers=CODES).replace("`customers` AS", "`customers` DESTINATION far AS")


async def read_feeds(engine):
    return sorted((each.table, each.feed) for each in (await engine.status()).handlers["default"].inputs)


async def scripts_and_revisions(world):
    """A new revision would make the owner start again."""
    [row] = await world.sql("SELECT value FROM `mv/meta` WHERE name = 'deployment'u")
    stored = json.loads(row["value"])
    return stored["state"]["scripts"], stored["revisions"]


async def test_two_services_deploy_restart_and_prune_without_touching_each_other(world, pods):
    respelt = plain(w=CODES.replace("orders", f"`{world.database}/orders`"))
    ours = await pods.deploy(OURS)
    theirs = await pods.deploy(respelt)
    assert await read_feeds(theirs) == [("orders", "materializer")]
    before = await scripts_and_revisions(world)
    for file in (OURS, respelt):
        engine = world.engine(file)
        plan = await engine.apply(prune=True)
        assert not (plan.has_changes or plan.retired or plan.warnings)
        assert await engine.setup() == []
        assert (await engine.validate()).problems == ()
    await pods.stop(ours)
    await owns(theirs, "default")
    assert await scripts_and_revisions(world) == before
    await set_status(world, 1, "paid")
    await world.assert_converges(world.engine(OURS))
    await world.assert_converges(theirs, THEIRS)


async def test_a_view_leaves_only_by_a_drop_which_spares_what_the_other_service_needs(world, pods):
    both = plain(v=STATUSES, x=NAMES)
    old = await pods.deploy(both)
    theirs = await pods.deploy(THEIRS)
    new = world.engine(OURS)
    assert not (await new.apply(prune=True)).has_changes
    await rename(world, 1, "still kept")
    await world.assert_converges(old)

    assert "DROP CHANGEFEED" in str(await new.drop("x"))
    assert (await old.apply()).retired == ("the view x has been dropped",)
    await world.assert_converges(old, OURS)
    assert (await new.drop("v")).statements == (f"DROP TABLE `{world.database}/v`;",)
    await pods.stop(old, theirs)
    restarted = await pods.start(both)
    await owns(restarted, "default")
    await world.sql("UPDATE orders SET code = 'changed'u")
    await world.assert_converges(theirs)
    assert await read_feeds(theirs) == [("orders", "materializer")]
    assert not (await theirs.plan()).has_changes


async def test_a_view_moves_to_a_named_handler_and_back_while_the_other_service_is_the_owner(world, pods):
    theirs = await pods.deploy(THEIRS)
    await world.engine(OURS).apply()
    named = await pods.deploy(f"{OURS} CREATE ASYNC HANDLER h PROCESS v, INPUT orders CHANGEFEED feed AS STREAM;")
    await owns(named)
    old = world.engine(OURS)
    assert (await old.apply()).retired == ("a later deploy has changed the handler or the inputs of v",)
    assert not (await theirs.plan()).has_changes

    await old.apply(allow_rollback=True)
    await handler_status(old, lambda status: "v" in status.views and not status.views["v"].unkept, "default")
    await pods.stop(named)
    await set_status(world, 1, "paid")
    await world.assert_converges(old)
    assert (await named.apply()).retired and not (await old.plan()).has_changes


async def test_a_view_in_a_destination_that_the_owner_does_not_know_holds_up_only_its_own_service(world, pods):
    file = plain(v=JOINED)
    async with open_world(local=True) as far:
        theirs = world.engine(FAR, {"far.ydb.url": far.url})
        await theirs.apply()
        await world.engine(file).apply()
        ours = await pods.start(file)
        await set_status(world, 1, "paid")
        await ours.sync_rows("orders", [(1,)])
        await world.assert_converges(ours)
        assert not (await ours.plan()).has_changes and await ours.parked() == []
        await handler_status(theirs, lambda status: status.cause == "blocked", "default")
        with pytest.raises(WaitTimeoutError, match="DESTINATION far has no database"):
            await theirs.caught_up(timeout=0.5)


async def test_a_wait_leaves_out_the_other_services_view_that_is_still_being_filled(world, pods):
    await world.fill("customers", 1000, id="n", name="'c'u")
    ours = await pods.deploy(OURS, {"job.scan.rate": 10})
    await world.engine(plain(x=NAMES)).apply(wait=False)
    await until(lambda: world.rows("x"))
    await set_status(world, 1, "paid")
    await world.assert_converges(ours)
    assert not (await ours.status()).views["x"].filled


async def test_the_other_services_need_for_images_moves_the_shared_input(world, pods):
    ours = await pods.deploy(plain(v="SELECT i.id AS id, i.title AS title FROM items AS i"))
    await world.fill("items", 3, id="n", order_id="n", title="'old'u")
    theirs = world.engine(plain(w=WITH_ITEMS.replace("INNER", "LEFT")))
    await theirs.apply()
    await world.sql("UPDATE items SET title = 'new'u, order_id = 0")
    for engine in (ours, theirs):
        await world.assert_converges(engine)
        assert not (await engine.plan()).has_changes
    assert await read_feeds(ours) == [("items", "materializer_images"), ("orders", "materializer")]
    await theirs.drop("w")
    await world.sql("UPDATE items SET title = 'newer'u")
    await world.assert_converges(ours)


async def test_a_view_is_rebuilt_by_the_other_services_owner(world, pods):
    theirs = await pods.deploy(THEIRS)
    await world.engine(OURS).apply()
    scans = await scans_of(world, "w")
    new = world.engine(plain(v=STATUSES.replace("AS status", "AS state")))
    assert [change.action for change in (await new.apply()).changes] == ["rebuild"]
    assert (await world.engine(OURS).apply()).retired == ("this definition of v has been replaced by another",)
    await set_status(world, 1, "paid")
    for engine in (new, theirs):
        await world.assert_converges(engine)
        assert not (await engine.plan()).has_changes
    assert await scans_of(world, "w") == scans


async def test_a_service_joins_a_handler_of_the_java_form_on_its_consumer_and_feeds(world, pods):
    java = await pods.deploy(script(v=STATUSES, handler="`default` CONSUMER sync"))
    theirs = world.engine(plain(w=JOINED))
    await theirs.apply(prune=True)
    await set_status(world, 1, "paid")
    await rename(world, 1, "renamed")
    for engine in (java, theirs):
        await world.assert_converges(engine)
        plan = await engine.apply(prune=True)
        assert not (plan.has_changes or plan.retired)
    assert await read_feeds(theirs) == [("customers", "materializer"), ("orders", "feed")]
    assert (await theirs.validate()).problems == (await theirs.plan()).warnings == ()

    statement = "CREATE ASYNC HANDLER `default` CONSUMER own PROCESS w, INPUT orders CHANGEFEED own AS STREAM;"
    choosy = world.engine(plain(w=JOINED) + statement)
    warnings = [each.message for each in (await choosy.validate()).problems]
    assert warnings == [each.message for each in (await choosy.plan()).warnings]
    assert "as consumer sync" in warnings[0] and "orders through the feed feed" in warnings[1]


async def test_a_file_of_the_java_form_is_converted(world, pods):
    java = await pods.deploy(script(v=STATUSES, handler="`default` CONSUMER sync"))
    new = world.engine(OURS)
    await new.apply()
    await set_status(world, 1, "paid")
    await world.assert_converges(new)
    assert await read_feeds(new) == [("orders", "materializer")]
    assert (await java.apply()).retired and not (await new.plan()).has_changes


async def test_a_files_own_statement_sets_the_inputs_and_its_older_one_is_retired(world, pods):
    def file(feed):
        statement = f"CREATE ASYNC HANDLER `default` PROCESS v, INPUT orders CHANGEFEED {feed} AS STREAM;"
        return f"{plain(v=STATUSES, x=NAMES)}\n{statement}"

    old = await pods.deploy(file("first"))
    new = world.engine(file("second"))
    await new.apply()
    assert (await old.apply()).retired == ("a later deploy has changed the handler or the inputs of v",)
    await set_status(world, 1, "paid")
    await world.assert_converges(old)
    assert await read_feeds(old) == [("customers", "materializer"), ("orders", "second")]


async def test_a_runner_keeps_the_other_services_views_in_job_mode(world, pods):
    await world.engine(OURS).setup()
    ours = await pods.start(OURS, POLLING, cluster=True)
    await ours.start_job("default")
    await world.engine(THEIRS).apply()
    theirs = await pods.start(THEIRS, POLLING, cluster=True)
    await world.sql("UPDATE orders SET code = 'changed'u, status = 'paid'u")
    for engine in (ours, theirs):
        await world.assert_converges(engine)
        assert not (await engine.plan()).has_changes
