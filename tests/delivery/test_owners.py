"""Former owners, and starting again or removing a delivery from another process."""

import pytest

from materializer import DatabaseError
from materializer.delivery.rows import ViewRows
from materializer.store.fences import RECORDS, take_over
from materializer.store.handlers import HandlerTable
from materializer.store.requests import Action, Request
from tests.delivery.support import JOB, Index, delete, is_bad, put, stock
from tests.engine.test_rights import Site, site  # noqa: F401
from tests.world import until


async def test_a_former_owner_passes_nothing_that_was_ignored_for_its_version(world, stored, resets, monkeypatch):
    """It takes its version and is frozen. A later owner hands the key over, the row changes, and it wakes to read."""
    await stock(world, 2)
    index = Index()
    read = ViewRows.read

    async def frozen(rows, keys, version):
        monkeypatch.setattr(ViewRows, "read", read)
        fence = (await take_over(stored.connection.resources.store.main, JOB, [RECORDS]))[RECORDS]
        index.versions[(1,)] = later = await stored.table.first_free_version("search")
        await fence.write_together([stored.table.setting_version("search", later + 1)])
        return await read(rows, keys, version)

    async with world.engine().delivering("t", index, **index.options(resets)):
        await stored.settles()
        monkeypatch.setattr(ViewRows, "read", frozen)
        await put(world, 1, "b")
        await index.comes_to_equal(world)
    assert not index.ignored


async def test_a_reset_that_outlasts_its_owner_is_followed_by_another(world, stored):
    await stock(world)
    index = Index()
    calls = []

    async def reset():
        calls.append(1)
        if len(calls) == 1:  # A later owner takes over, resets and fills before this call lands.
            fence = (await take_over(stored.connection.resources.store.main, JOB, [RECORDS]))[RECORDS]
            live = (await stored.progress()).entering(type((await stored.progress()).stage).LIVE)
            await fence.write_together([stored.table.setting_progress("search", live)])
        index.rows.clear()

    async with world.engine().delivering("t", index, name="search", on_reset=reset):
        await index.comes_to_equal(world)
    assert len(calls) == 2


async def test_it_starts_again_with_or_without_an_owner(world, stored, resets):
    await stock(world)
    index = Index()
    async with world.engine().delivering("t", index, **index.options(resets)):
        await stored.settles()
        index.rows.clear()
        await world.engine().restart_delivery("search")
        assert not (await stored.table.named("search")).gap
        await index.comes_to_equal(world)
    del index.rows[(1,)]
    await delete(world, 2)
    await world.engine().restart_delivery("search")
    async with world.engine().delivering("t", index, **index.options(resets=True)):
        await index.comes_to_equal(world)
        await stored.settles()
    assert (index.resets, index.ignored) == (3 if resets else 1, [])
    assert await world.rows("mv/delivered_keys") == []


async def test_removal_stops_every_process_and_leaves_only_the_version(world, stored, caplog):
    await stock(world)
    await put(world, 0, "bad")
    index = Index()
    index.refuses = is_bad
    other = Index()
    async with (
        world.engine().delivering("t", index, name="search"),
        world.engine().delivering("t", index, name="search"),
    ):
        async with world.engine().delivering("t", other, name="cache"):
            await stored.settles()
            await world.engine().remove_delivery("search")
            calls = len(index.calls)
            await until(lambda: caplog.text.count("has been removed, so this process") == 2)
            await put(world, 1, "b")
            await other.comes_to_equal(world)
        assert (await stored.db.describe_topic("t", "mv_deliveries")).consumers == ("ydbmv_delivery_cache",)
        for _ in range(2):
            await world.engine().remove_delivery("cache")
        assert await stored.table.read() == {}
        assert (await stored.db.describe_table("t")).feeds == ()
        assert [await world.rows(f"mv/{name}") for name in ("delivered_keys", "parked", "fences")] == [[], [], []]
        assert len(index.calls) == calls

        index.refuses = lambda change: False
        await world.sql("UPDATE `mv/deliveries` SET version = version + 3600000000ul")  # As if the clock had gone back.
        least = (await stored.table.row("search")).version
        async with world.engine().delivering("t", index, name="search"):
            await index.comes_to_equal(world)
        assert min(call[0].version for call in index.calls[calls:]) >= least


async def test_a_paused_delivery_hands_nothing_over_and_can_be_removed(world, stored, caplog):
    await stock(world)
    index = Index()
    async with world.engine().delivering("t", index, name="search"):
        await stored.settles()
        await HandlerTable(stored.connection.resources.store).set_paused(JOB, True)
        await stored.connection.owners.ask(JOB, Request(Action.PAUSE))
        await put(world, 1, "b")
        await world.engine().restart_delivery("search")
        await world.engine().remove_delivery("search")
        await until(lambda: "has been removed, so this process" in caplog.text)
    assert len(index.taken) == 10


async def test_a_user_who_may_not_make_things_gets_their_ddl(site):  # noqa: F811
    index = Index()
    for wanted in "CREATE TABLE `/local/mv/deliveries`", "ADD CHANGEFEED `mv_deliveries`":
        with pytest.raises(DatabaseError, match=wanted) as refusal:
            await site.engine().deliver("v", index, name="search")
        await site.run(*str(refusal.value).partition("run:\n")[2].splitlines())
    async with site.engine().running() as engine, engine.delivering("v", index, name="search"):
        await until(lambda: index.rows)
        with pytest.raises(DatabaseError, match=r"has stopped(.|\n)*DROP CONSUMER `ydbmv_delivery_search`"):
            await engine.remove_delivery("search")
