import contextlib
import json
import signal

import ydb

from tests.cli.shop import DEFINITIONS, create_sources, write_config
from tests.world import World, spawned, until


async def test_run_keeps_the_view_and_stops_cleanly_on_ctrl_c(cli, shop, world, tmp_path):
    await cli("setup", *shop)
    async with spawned(tmp_path, "run", *shop) as process:
        await until(lambda: "handler h: running" in process.err)
        await world.sql("UPDATE customers SET name = 'Bo'u")
        await world.assert_converges(world.engine(DEFINITIONS))
        process.child.send_signal(signal.SIGINT)
        assert await process.wait(5) == 0
    assert process.out == ""
    assert "Traceback" not in process.err
    assert json.loads((await cli("status", "--json", *shop))[1])["handlers"]["h"]["owner"] is None


async def test_run_stops_during_an_outage_and_writes_only_its_own_log(cli, shop, world, tmp_path):
    server = world.server
    await cli("setup", *shop)
    async with spawned(tmp_path, "run", *shop) as process:
        await until(lambda: "handler h: running" in process.err)
        logged = len(process.err)
        await server.stop()
        await until(lambda: "WARNING" in process.err[logged:])
        process.child.terminate()
        assert await process.wait(5) == 0
    await server.start()
    assert "goaway" not in process.err
    assert "Traceback" not in process.err


async def test_status_sees_a_handler_in_another_process_until_sigterm(cli, shop, world, tmp_path):
    async def status():
        return json.loads((await cli("status", "--json", "--url", world.url))[1])["handlers"]["h"]

    async def is_at_work():
        found = await status()
        return found["state"] == "running" and found["views"]["v"]["filled"] and found

    await cli("setup", *shop)
    async with spawned(tmp_path, "run", *shop) as process:
        await until(lambda: "handler h: running" in process.err)
        handler = await until(is_at_work)
        assert f":{process.child.pid}:" in handler["owner"]
        assert [each["table"] for each in handler["inputs"]] == ["orders", "customers"]
        assert (handler["last_error"], handler["views"]["v"]["parked"]) == (None, 0)

        code, out, _ = await cli("status", *shop)
        rows = [line.split() for line in out.splitlines()]
        assert code == 0
        assert rows[0] == ["HANDLER", "STATE", "OWNER", "LAG", "TREND", "CAUSE"]
        assert rows[1][:3] == ["h", "running", handler["owner"]]
        assert ["v", "yes"] in [row[:2] for row in rows]

        assert await cli("pause", "h", *shop) == (0, "h is paused\n", "")
        assert (await status())["cause"] == "paused"
        assert await cli("resume", "h", *shop) == (0, "h is resumed\n", "")
        await until(is_at_work)

        process.child.terminate()
        assert await process.wait(5) == 0
    assert (await status())["cause"] == "no owner"


@contextlib.asynccontextmanager
async def dev_server(folder, stop):
    async with spawned(folder, "dev-server", "--port", 0, "--data", "data", "--schema", "seed.sql") as process:
        url = (await until(lambda: process.out.endswith("\n") and process.out)).strip()
        credentials = ydb.AnonymousCredentials()
        async with ydb.aio.Driver(
            endpoint=url.removesuffix("/local"), database="/local", credentials=credentials
        ) as db:
            await db.wait(30, fail_fast=True)
            async with ydb.aio.QuerySessionPool(db) as pool:
                yield World(url, None, db, pool)
        process.child.send_signal(stop)
        assert await process.wait(5) == 0
        assert process.err == ""


async def test_dev_server_keeps_tables_and_unread_changes_over_a_restart(cli, tmp_path):
    seed = tmp_path / "seed.sql"
    seed.write_text("CREATE TABLE seeds (id Int32, PRIMARY KEY (id)); INSERT INTO seeds (id) VALUES (1);")
    async with dev_server(tmp_path, signal.SIGINT) as world:
        await create_sources(world)
        async with world.running(DEFINITIONS):
            pass
        await world.sql("DELETE FROM orders WHERE id = 0")
    seed.write_text(seed.read_text() + "INSERT INTO seeds (id) VALUES (2);")
    async with dev_server(tmp_path, signal.SIGTERM) as world:
        assert await world.rows("seeds", "id") == [(1,), (2,)]
        assert await world.rows("v", "id") == [(0,), (1,), (2,)]
        assert (await cli("check", *write_config(tmp_path, world.url)))[0] == 0
        async with world.running(DEFINITIONS):
            assert await world.rows("v", "id") == [(1,), (2,)]
