"""A view that groups, run by a user who may create no tables."""

import contextlib

from materializer import Config, Materializer
from materializer.database import open_database
from materializer.planning.yql import Query
from materializer.tasks import hosted
from materializer.testing import LocalServer
from tests.engine.test_rights import TO_MAKE_HELPERS, TO_REBUILD, TO_RUN, Site
from tests.operations.grouped import BY_NAME
from tests.shop import TABLES, handler_status
from tests.world import FAST_SERVER, script, until


def config(server, user):
    login = {"ydb.auth.mode": "STATIC", "ydb.auth.username": user, "ydb.auth.password": "secret"}
    return Config(server.url, script(v=BY_NAME), settings=login)


async def test_the_documented_rights_are_enough_and_a_missing_helper_names_its_ddl():
    async with contextlib.AsyncExitStack() as stack:
        users = {"root": "secret", "views": "secret"}
        server = await stack.enter_async_context(LocalServer(users=users, check_rights=True, **FAST_SERVER))
        admin = await stack.enter_async_context(hosted(open_database(config(server, "root").connection)))
        site = Site(server, admin)
        await site.run(*TABLES, "UPSERT INTO customers (id) VALUES (1)")
        await Materializer(config(server, "root")).setup()
        await site.run(*TO_RUN, "UPSERT INTO orders (id, customer_id) VALUES (1, 1)")
        engine = Materializer(config(server, "views"))
        async with engine.running():
            assert (await engine.verify("v")).ok

        await site.run(f"DROP TABLE `mv/helpers/{(await admin.list_tables('mv/helpers'))[-1]}`")
        async with engine.running(allow_blocked=True):
            status = await handler_status(engine, lambda status: status.state == "blocked")
            await site.run(status.last_error.partition("or this:\n")[2])
            await site.run("UPSERT INTO orders (id, customer_id) VALUES (2, 1)")
            await engine.caught_up()
        [rows] = await admin.read(Query("SELECT n FROM v;"))
        assert rows.tuples() == [(2,)]

        await site.run(*TO_MAKE_HELPERS, f"DROP TABLE `mv/helpers/{(await admin.list_tables('mv/helpers'))[-1]}`")
        async with engine.running():
            await engine.caught_up(timeout=20)
            await site.run(*TO_REBUILD)
            assert (await engine.rebuild("v")).phase == "done"
            assert (await engine.verify("v")).ok

            async def old_helpers_are_dropped():
                return len(await admin.list_tables("mv/helpers")) == 4

            await until(old_helpers_are_dropped)
