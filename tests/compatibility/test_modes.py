"""`materializer CONFIG.xml MODE`, and where the definitions come from."""

import re
import signal

import pytest

from materializer import DefinitionError
from materializer.errors import ConfigError
from tests.compatibility.support import QUERY, TABLES, VIEW_TABLE, java_feed, java_files, java_mode, properties
from tests.world import command, script, spawned

SCRIPT = script(v=QUERY, batch=["customers"])
FEEDS = (*java_feed("orders", "h"), *java_feed("customers", "ydbmv$dictionary", "NEW_AND_OLD_IMAGES"))


@pytest.fixture
async def mode(world, tmp_path, monkeypatch):
    await world.sql(*TABLES)
    return lambda name, text=SCRIPT, settings=None: java_mode(
        monkeypatch, java_files(tmp_path, world, text, settings), name
    )


async def test_check_prints_the_java_tools_report(world, mode):
    await world.sql(VIEW_TABLE, *FEEDS)
    status, out, _ = await mode("check")
    assert (status, out.splitlines()) == (
        0,
        [
            "Begin context status: VALID",
            "  Roots:    1 views(s) and 1 handler(s).",
            "  Inputs:   1 streaming, 1 batch.",
            "  Messages: 0 errors, 0 warnings.",
            "End context status",
        ],
    )


async def test_check_lists_errors_before_warnings_and_fails(world, mode):
    await world.sql(VIEW_TABLE, VIEW_TABLE.replace("TABLE v", "TABLE spare"))
    status, out, _ = await mode("Check", f"CREATE ASYNC MATERIALIZED VIEW spare AS {QUERY};\n{SCRIPT}")
    assert status == 1 and "status: INVALID" in out and "Messages: 2 errors, 1 warnings." in out
    found = re.findall(r"^\t(\w+): .* at position \[(\d+):\d+\] \[([\w-]+)\]", out, re.MULTILINE)
    assert found == [("ERROR", "3", "missing-feed")] * 2 + [("WARNING", "1", "unused-view")]


async def test_check_refuses_text_that_the_java_tool_dropped(mode):
    query = "SELECT o.id AS id FROM orders AS o"
    text = f"CREATE ASYNC MATERIALIZED VIEW v AS {query}\nINTERSECT {query};"
    status, out, _ = await mode("CHECK", text)
    assert status == 1 and "status: INVALID" in out and "at position [2:0] [unsupported-sql]" in out


async def test_check_reports_handlers_that_share_a_lock(mode):
    _, out, _ = await mode("CHECK", script(v=QUERY, handler="`a.b`") + script(w=QUERY, handler="a_b"))
    assert "[lock-collision]" in out


async def test_the_modes_advise_setup(mode):
    for name in ("CHECK", "LOCAL"):
        _, out, err = await mode(name, script(v=QUERY))
        assert "run `materializer setup`, or:" in out + err and "materializer apply" not in out + err


async def test_sql_works_before_the_target_exists_and_its_table_is_usable(world, mode):
    part = "SELECT o.id AS id, {} AS side FROM orders AS o"
    text = script(v=QUERY, Both=f"({part.format(1)}) AS right_side UNION ALL ({part.format(2)}) AS Left_side")
    status, out, _ = await mode("sql", text)
    assert status == 0
    assert re.findall(r"^\*\*\* Target: (.*)", out, re.MULTILINE) == [
        "Both AS Left_side",
        "Both AS right_side",
        "v AS default",
    ]
    assert out.count("  ** Equivalent view DDL:") == out.count("  ** Destination table DDL:") == 3
    await world.sql(*dict.fromkeys(re.findall(r"^CREATE TABLE .*?;", out, re.MULTILINE | re.DOTALL)))
    async with world.running(text) as engine:
        await world.assert_converges(engine)
    assert len(await world.rows("Both")) == 6


async def test_sql_debug_shows_the_working_statements(world, mode):
    await world.sql(VIEW_TABLE)
    status, out, _ = await mode("Sql_Debug")
    assert status == 0 and "*** Target: v AS default" in out
    assert all(word in out for word in ("SELECT", "UPSERT INTO", "DELETE FROM", "LIMIT"))


@pytest.mark.parametrize(
    ("old", "new", "words"), [("c.name", "c.nmae", "nmae"), ("INPUT `orders`", "INPUT `odrers`", "no table odrers")]
)
async def test_sql_mentions_errors(mode, old, new, words):
    status, _, err = await mode("SQL", SCRIPT.replace(old, new))
    assert status == 1 and words in err


@pytest.mark.parametrize("settings", [{}, {"job.streams.create": "TRUE"}])
async def test_streams_creates_feeds_and_consumers_and_nothing_else(world, mode, settings):
    status, out, _ = await mode("streams", settings=settings)
    assert status == 0 and out.count("ADD CHANGEFEED") == 2
    assert out.count("KEYS_ONLY") == out.count("NEW_AND_OLD_IMAGES") == 1
    assert "ADD CONSUMER `h`" in out and "ADD CONSUMER `ydbmv$dictionary`" in out
    assert [problem.code for problem in (await world.engine(SCRIPT).validate()).problems] == ["missing-view-table"]
    listing = await world.driver.scheme_client.list_directory(world.database)
    assert {entry.name for entry in listing.children if entry.name[0] != "."} == {"orders", "customers"}
    assert (await mode("STREAMS", settings=settings))[:2] == (0, "-- Every feed and consumer exists.\n")


async def test_streams_only_prints_when_told_not_to_create(world, mode, caplog):
    status, out, _ = await mode("STREAMS", settings={"job.streams.create": "false"})
    assert status == 0 and out.count("ADD CHANGEFEED") == 2 and "job.streams.create is false" in caplog.text
    assert len(await world.engine(SCRIPT).setup(dry_run=True, feeds_only=True)) == 4


async def test_streams_fails_with_its_ddl(world, mode):
    world.faults.fail_queries("ADD CONSUMER", "UNAUTHORIZED", times=None)
    status, _, err = await mode("STREAMS")
    assert status == 1 and "UNAUTHORIZED" in err and "ADD CONSUMER" in err


@pytest.mark.parametrize(
    ("text", "settings", "words"),
    [(SCRIPT.replace("c.name", "c.nmae"), {}, "nmae"), (SCRIPT, {"job.handlers": "h, nobody"}, "nobody")],
)
async def test_local_refuses_what_cannot_run(world, mode, text, settings, words):
    await world.sql(VIEW_TABLE, *FEEDS)
    status, _, err = await mode("LOCAL", text, settings)
    assert status == 1 and words in err


async def test_local_runs_from_files_as_windows_saves_them_until_it_is_stopped(world, tmp_path):
    text = "-- Заказы\n" + script(v=QUERY, handler="`главный` CONSUMER h", batch=["customers"])
    await world.sql(*TABLES)
    await world.engine(text).setup()
    (folder := tmp_path / "настройки").mkdir()
    (folder / "виды.sql").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    settings = {
        "ydb.url": f" {world.url} ",
        "job.input.file": "виды.sql",
        "job.handlers": "главный, YDBMV$Dictionary, ydbmv$coordinator,",
        "job.query.seconds": 0,
        "job.aply.threads": 2,
    }
    (folder / "config.xml").write_bytes(properties(settings, "windows-1251").replace("\n", "\r\n").encode("cp1251"))
    async with spawned(tmp_path, "настройки/config.xml", "Local") as process:
        await world.sql("UPDATE customers SET name = 'Аня'u WHERE id = 1", "DELETE FROM orders WHERE id = 2")
        await world.assert_converges(world.engine(text))
        process.child.send_signal(signal.SIGTERM)
        assert await process.wait() == 0
        assert "did you mean job.apply.threads?" in process.err and "is read as 30" in process.err


async def test_an_unknown_mode_is_wrong_usage(tmp_path):
    status, _, err = await command(tmp_path, "config.xml", "RUN")
    assert status == 2 and "SQL_DEBUG" in err.upper()


async def test_definitions_come_from_a_table_in_the_order_of_its_rows(world):
    engine = world.engine(settings={"job.input.mode": "table", "job.input.table": "mv/my.views"})
    with pytest.raises(ConfigError, match="no table mv/my_views"):
        await engine.parse()
    await world.sql(
        *TABLES,
        "CREATE TABLE `mv/my_views` (statement_no Int32 NOT NULL, statement_text Text NOT NULL,"
        " PRIMARY KEY (statement_no))",
    )
    assert (await engine.parse()).views == {}
    view, handler = SCRIPT.splitlines()
    head, tail = view.split(" FROM ")
    rows = f"(30, '{handler}'u), (2, 'FROM {tail}'u), (-1, '{head} -- a row ends its line'u)"
    await world.sql(f"UPSERT INTO `mv/my_views` (statement_no, statement_text) VALUES {rows}")
    await engine.setup()
    async with engine.running():
        await world.sql("UPDATE orders SET customer = 1")
        await world.assert_converges(engine, SCRIPT)
    await world.sql("UPSERT INTO `mv/my_views` (statement_no, statement_text) VALUES (31, 'nonsense'u)")
    with pytest.raises(DefinitionError, match="mv/my_views:4:1"):
        await engine.parse()
