"""The documented rights are enough, and a missing one blocks and names itself."""

import contextlib
import re
from pathlib import Path

import pytest

from materializer import Config, DatabaseError, Materializer, MaterializerError, WaitTimeoutError
from materializer.database import open_database
from materializer.planning.yql import Query
from materializer.store.parked import ParkedTable
from materializer.store.views import stored_rows
from materializer.tasks import hosted
from materializer.testing import LocalServer
from tests.shop import ORDERS, TABLES, handler_status
from tests.world import FAST_SERVER

PAGE = (Path(__file__).parents[2] / "docs/reference/permissions.md").read_text()
TO_RUN, TO_MAKE_HELPERS, TO_REBUILD = (
    block.replace("order_list", "v").strip().splitlines()
    for block in re.findall(r"```sql\n(GRANT.*?)```", PAGE, re.DOTALL)
)


class Site:
    """A database whose administrator has run `setup` and granted the user `views` what the manual says."""

    def __init__(self, server, admin):
        self.server = server
        self.admin = admin

    @staticmethod
    def config(server, user):
        login = {"ydb.auth.mode": "STATIC", "ydb.auth.username": user, "ydb.auth.password": "secret"}
        return Config(server.url, ORDERS, settings=login)

    def engine(self):
        return Materializer(self.config(self.server, "views"))

    async def run(self, *statements):
        for statement in statements:
            is_write = statement.startswith("UPSERT")
            await (self.admin.write(Query(statement)) if is_write else self.admin.ddl(statement))


@pytest.fixture
async def site():
    async with contextlib.AsyncExitStack() as stack:
        users = {"root": "secret", "views": "secret"}
        server = await stack.enter_async_context(LocalServer(users=users, check_rights=True, **FAST_SERVER))
        site = Site(
            server, await stack.enter_async_context(hosted(open_database(Site.config(server, "root").connection)))
        )
        await site.run(
            *TABLES, "UPSERT INTO customers (id) VALUES (1)", "UPSERT INTO orders (id, customer_id) VALUES (1, 1)"
        )
        await Materializer(Site.config(server, "root")).setup()
        await site.run(*TO_RUN)
        yield site


async def test_the_documented_rights_are_enough(site):
    async with site.engine().running() as engine:
        await engine.caught_up()
        assert (await engine.validate()).ok
        assert (await engine.verify("v", repair=True)).checked == 1
        await engine.scan("v")
        await engine.pause("h")
        await engine.resume("h")
        assert (await engine.status()).handlers["h"].cause is None
        await site.run(*TO_REBUILD)
        assert (await engine.rebuild("v")).phase == "done"
        await site.run("UPSERT INTO orders (id, customer_id) VALUES (2, 1)")
        assert (await engine.verify("v")).checked == 2


@pytest.mark.parametrize("right", ["UPDATE ROW", "ERASE ROW"])
async def test_a_missing_right_blocks_the_handler_until_it_is_granted(site, right):
    await site.run(f"REVOKE {right} ON `/local/v` FROM views")
    async with site.engine().running() as engine:
        status = await handler_status(engine, lambda status: status.cause == "blocked")
        assert "/local/v" in status.detail
        assert right.lower().replace(" ", "_") in status.detail
        await site.run(f"GRANT {right} ON `/local/v` TO views")
        await engine.caught_up()
        assert (await engine.verify("v")).ok


async def test_a_wait_without_the_right_to_write_its_marker_fails_at_once(site):
    async with Materializer(Site.config(site.server, "root")).running():
        await site.run("REVOKE UPDATE ROW ON `/local/mv` FROM views")
        with pytest.raises(DatabaseError, match="/local/mv/markers") as refusal:
            await site.engine().caught_up()
    assert refusal.value.status == "UNAUTHORIZED"


async def test_a_control_table_that_may_not_be_described_does_not_pass_for_empty(site):
    await site.run("REVOKE DESCRIBE SCHEMA ON `/local` FROM views")
    with pytest.raises(DatabaseError, match="/local/mv") as refusal:  # It begins with a table that may be absent.
        await site.engine().parked()
    assert refusal.value.status == "UNAUTHORIZED"
    async with site.engine()._connected() as connection:
        store = connection.resources.store
        for read in (ParkedTable(store.main, "v").count, lambda: stored_rows(store, store.db, ["/local/v"])):
            with pytest.raises(DatabaseError, match=r"UNAUTHORIZED.*/local/mv/"):
                await read()


async def test_a_rebuild_that_lacks_a_right_is_refused_before_any_copying(site):
    await site.run("GRANT CREATE TABLE, ALTER SCHEMA, REMOVE SCHEMA, MODIFY ATTRIBUTES, GRANT ON `/local` TO views")
    async with site.engine().running() as engine:
        await engine.caught_up()
        site.server.queries.clear()
        with pytest.raises(MaterializerError, match="UNAUTHORIZED"):
            await engine.rebuild("v")
        assert not site.server.queries.matching("UPSERT INTO `/local/v_new")


async def test_a_refused_lock_is_named_by_status_and_by_a_time_out(site):
    await site.run("REVOKE UPDATE ROW ON `/local/mv` FROM views")
    async with site.engine().running() as engine:
        status = await handler_status(engine, lambda status: status.last_error)
        assert re.search("Cannot take the lock `h` on `/local/mv/coordination`.*update_row", status.detail)
        with pytest.raises(WaitTimeoutError, match=r"Cannot take the lock.*update_row"):
            await engine.caught_up(timeout=0.5)
        await site.run("GRANT UPDATE ROW ON `/local/mv` TO views")
        await engine.caught_up()
        assert (await engine.status()).handlers["h"].cause is None


async def test_a_refusal_names_the_right_that_its_request_takes(site):
    async def read_feed(db):
        async with db.read_feed("orders", "feed", "h"):
            pass

    await site.run("REVOKE SELECT ROW ON `/local` FROM views")
    async with hosted(open_database(Site.config(site.server, "views").connection)) as db:
        for right, request in (
            ("create_table", lambda: db.ddl("CREATE TABLE t (id Int64, PRIMARY KEY (id))")),
            ("alter_schema", lambda: db.ddl("ALTER TABLE orders ADD COLUMN note Text")),
            ("create_directory", lambda: db.make_folder("other")),
            ("select_row", lambda: read_feed(db)),
            ("select_row", lambda: db.lock_owner("mv/coordination", "h")),
        ):
            with pytest.raises(DatabaseError, match=f"takes the right {right}"):
                await request()
        await site.run("REVOKE DESCRIBE SCHEMA ON `/local` FROM views")
        with pytest.raises(DatabaseError, match=r"/local/orders.*takes the right describe_schema"):
            await db.describe_table("orders")
