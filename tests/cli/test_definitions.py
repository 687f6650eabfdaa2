import asyncio
import contextlib
import json

import pytest

from materializer import DefinitionError
from tests.cli.shop import DEFINITIONS
from tests.world import spawned


async def test_check_names_what_is_missing_until_setup_has_run(cli, shop):
    status, out, _ = await cli("check", *shop)
    assert status == 1
    assert all(f"[{code}]" in out for code in ("missing-view-table", "missing-feed", "missing-index"))
    assert "materializer apply" in out
    await cli("setup", *shop)
    status, out, _ = await cli("check", *shop)
    assert status == 0
    assert out.splitlines()[-1].startswith("0 errors")


async def test_check_puts_first_what_apply_cannot_mend(cli, shop, tmp_path):
    views = (
        "CREATE MATERIALIZED VIEW a AS SELECT id FROM orders;\nCREATE MATERIALIZED VIEW b AS SELECT idd FROM orders;"
    )
    (tmp_path / "typo.sql").write_text(views)
    arguments = ("check", *shop, "--definitions", "typo.sql")
    status, out, _ = await cli(*arguments)
    assert (status, out.splitlines()[0].endswith("[unknown-column]")) == (1, True)
    assert "[missing-feed]" in out.partition("will mend the rest")[2]
    assert "CREATE TABLE" not in out and "ALTER" not in out
    problems = json.loads((await cli(*arguments, "--json"))[1])["problems"]
    assert problems[0]["code"] == "missing-view-table" and "CREATE TABLE" in problems[0]["fix"]


async def test_check_as_json(cli, shop):
    status, out, _ = await cli("check", "--json", *shop)
    report = json.loads(out)
    assert (status, report["ok"]) == (1, False)
    first = report["problems"][0]
    assert (first["code"], first["severity"], first["position"]["line"]) == ("missing-view-table", "error", 1)
    assert "CREATE TABLE" in first["fix"]


async def test_check_shows_a_syntax_error_without_a_database(cli, tmp_path):
    (tmp_path / "bad.sql").write_text("CREATE ASYNC VIEW v;")
    status, out, _ = await cli("check", "--definitions", "bad.sql")
    assert status == 1
    assert out.startswith("bad.sql:1:14: error:")
    assert "    CREATE ASYNC VIEW v;\n                 ^\n" in out


@pytest.mark.parametrize(
    "form", ["{server}{database}", "{server}?database={database}", "{server}/?database={database}"]
)
async def test_each_form_of_url(cli, shop, world, form):
    url = form.format(server=world.url.removesuffix(world.database), database=world.database)
    status, out, _ = await cli("sql", "--url", url, "--definitions", "views.sql")
    assert status == 0
    assert f"CREATE TABLE `{world.database}/v`" in out


async def test_sql_prints_the_queries_and_changes_nothing(cli, shop):
    before = await cli("setup", "--dry-run", *shop)
    status, out, _ = await cli("sql", *shop)
    assert status == 0
    assert all(text in out for text in ("ADD CHANGEFEED", "SELECT", "UPSERT INTO", "DELETE FROM"))
    assert await cli("setup", "--dry-run", *shop) == before


async def test_setup_runs_what_the_dry_run_printed_and_then_nothing(cli, shop):
    status, planned, _ = await cli("setup", "--dry-run", *shop)
    assert status == 0
    assert "CREATE TABLE" in planned
    assert await cli("setup", *shop) == (0, planned, "")
    assert await cli("setup", *shop) == (0, "-- Nothing is left to set up.\n", "")


async def test_three_setups_at_once(shop, world, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        processes = [await stack.enter_async_context(spawned(tmp_path, "setup", *shop)) for _ in range(3)]
        statuses = await asyncio.gather(*(process.wait() for process in processes))
    assert statuses == [0, 0, 0], [process.err for process in processes]
    assert sum(f"CREATE TABLE `{world.database}/v`" in process.out for process in processes) == 1
    engine = world.engine(DEFINITIONS)
    assert await engine.setup(dry_run=True) == []
    async with engine.running():
        await world.assert_converges(engine)


async def test_explain_tells_what_shared_mode_changes(shop, world):
    tree = await world.engine(DEFINITIONS, settings={"job.shared": True}).explain("v")
    assert "lanes: 4 in each process" in tree and "serializable transaction" in tree
    with pytest.raises(DefinitionError, match="shared-mode-impossible"):
        await world.engine(DEFINITIONS, settings={"job.shared": True, "view.v.key": "name"}).explain("v")
