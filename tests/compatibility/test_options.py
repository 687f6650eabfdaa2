"""What the Java tool has gained since 1.15: OPTIONS SKIP_DELETES, and modules in the table of definitions."""

import json

import pytest

from materializer import ConfigError, DefinitionError
from materializer.language import fingerprint, parse, render_view
from materializer.store.scripts import parse_stored, stored_script
from tests.shop import JOINED, ORDERS, WITH_ITEMS, stock
from tests.world import script

BOTH_MODES = pytest.mark.parametrize("mode", [{}, {"job.shared": True}], ids=["exclusive", "shared"])
LEFT = JOINED.replace("INNER", "LEFT")


def keeping(query, value="true", **more):
    return script(v=query, **more).replace("`v` AS", f"`v` OPTIONS SKIP_DELETES '{value}' AS")


def view_of(head):
    return next(iter(parse(f"CREATE ASYNC MATERIALIZED VIEW {head} AS {JOINED}", "mv.sql").views.values()))


@pytest.mark.parametrize(
    ("head", "skips"),
    [
        ("v OPTIONS SKIP_DELETES 'true'", True),
        ("v DESTINATION far options skip_deletes 'Y'", True),
        ("options OPTIONS SKIP_DELETES '1', SKIP_DELETES 't'", True),
        ("v DESTINATION options", False),
        ("v OPTIONS SKIP_DELETES 'No'", False),
    ],
)
def test_the_option_is_read_as_the_java_tool_reads_it(head, skips):
    view = view_of(head)
    assert view.skip_deletes == skips
    assert parse(render_view(view), "again").views[view.name] == view


@pytest.mark.parametrize(
    ("options", "words"),
    [("SKIP_DELETE 'true'", "SKIP_DELETES"), ("SKIP_DELETES 'maybe'", "neither"), ("SKIP_DELETES true", "in quotes")],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(DefinitionError, match=words):
        view_of(f"v OPTIONS {options}")


def test_an_option_that_is_off_changes_no_fingerprint():
    assert fingerprint(view_of("v OPTIONS SKIP_DELETES 'false'")) == fingerprint(view_of("v"))
    assert fingerprint(view_of("v OPTIONS SKIP_DELETES 'true'")) != fingerprint(view_of("v"))


@BOTH_MODES
async def test_no_change_scan_or_repair_deletes_a_row(world, mode):
    await stock(world, orders=6)
    async with world.running(keeping(f"{JOINED} WHERE #[ o.status != 'void'u ]#"), mode) as engine:
        before = await world.rows("v", "id, name")
        await world.sql(
            "DELETE FROM orders WHERE id = 0",
            "DELETE FROM customers WHERE id = 1",
            "UPDATE orders SET status = IF(id = 2, 'void'u, 'paid'u)",
        )
        await engine.caught_up()
        assert await world.rows("v", "status") == [("new",)] * 4 + [("paid",)] * 2
        assert (await engine.verify("v")).ok
        await world.sql("DELETE FROM v WHERE id = 3")
        result = await engine.verify("v", repair=True)
        assert (result.missing, result.extra, result.repaired) == (1, 0, 1)
        await engine.scan("v")
        assert await world.rows("v", "id, name") == before


@BOTH_MODES
@pytest.mark.parametrize("batch", [[], ["customers"]])
async def test_a_deleted_partners_values_are_kept_until_the_row_itself_changes(world, mode, batch):
    await stock(world, orders=3)
    async with world.running(keeping(LEFT, batch=batch), mode) as engine:
        await world.sql("DELETE FROM customers WHERE id = 1")
        await engine.caught_up()
        assert (await engine.verify("v")).ok
        await world.sql("UPDATE v SET status = 'damaged'u WHERE id = 1")
        assert (await engine.verify("v")).stale == 1
        await engine.scan("v")
        assert (1, "c1", "new") in await world.rows("v")
        await world.sql("UPSERT INTO orders (id, customer_id) VALUES (1, 99)")
        await engine.caught_up()
        assert (1, None, "new") in await world.rows("v")


async def test_deleting_the_last_child_changes_nothing(world):
    await stock(world, orders=2)
    await world.fill("items", 2, id="n", order_id="n")
    async with world.running(keeping(WITH_ITEMS.replace("INNER", "LEFT"))) as engine:
        before = await world.rows("v")
        await world.sql("DELETE FROM items")
        assert (await engine.verify("v")).ok
        await engine.caught_up()
        assert await world.rows("v") == before


async def test_a_rebuild_is_refused_and_taking_the_option_off_deletes_the_kept_rows(world):
    await stock(world)
    async with world.running(ORDERS):
        pass
    async with world.running(keeping(JOINED)) as engine:
        await world.sql("DELETE FROM orders WHERE id = 0")
        for other in (engine, world.engine(ORDERS), world.engine()):
            with pytest.raises(ConfigError, match="SKIP_DELETES"):
                await other.rebuild("v")
        await engine.scan("v")
        assert len(await world.rows("v")) == 10
        await world.engine(ORDERS).setup()
        await world.assert_converges(engine, ORDERS)


async def test_what_is_stored_has_no_syntax_or_fingerprint_that_the_first_release_lacks(world):
    await stock(world)
    definitions = keeping(JOINED)
    async with world.running(definitions):
        [(handler,)], [(record,)] = (
            await world.rows("mv/handlers", "definitions"),
            await world.rows("mv/views", "record"),
        )
    plain, stored = parse(ORDERS, "mv.sql").views["v"], json.loads(record)["definition"]
    assert stored["fingerprint"] == fingerprint(plain)
    for text in (handler, stored["text"]):
        assert parse(text, "as the first release reads it").views["v"] == plain
        assert (await parse_stored(text)).views["v"].skip_deletes


async def test_any_text_survives_being_stored_for_newer_releases():
    query = JOINED.replace("o.status AS", "#[ 'a\\n' || @@\n\u2028*/ --\r@@ ]# AS")
    definitions = parse(keeping(query), "mv.sql")
    text = stored_script([definitions.views["v"]], definitions.handlers["h"])
    assert await parse_stored(text) == definitions
    assert not parse(text, "plain").views["v"].skip_deletes


async def fill_modules(world, **modules):
    await world.sql(
        "CREATE TABLE `mv/statements` (module_id Text NOT NULL, statement_no Int32 NOT NULL,"
        " statement_text Text NOT NULL, PRIMARY KEY (module_id, statement_no))"
    )
    for name, text in modules.items():
        for number, line in enumerate(text.splitlines()):
            await world.sql(
                "DECLARE $module AS Utf8; DECLARE $text AS Utf8;"
                " UPSERT INTO `mv/statements` (module_id, statement_no, statement_text)"
                f" VALUES ($module, {number}, $text)",
                parameters={"$module": name.replace("root", ""), "$text": line},
            )
    return world.engine(settings={"job.input.mode": "TABLE"})


async def test_a_handler_loads_the_root_module_and_its_own(world):
    await stock(world)
    view, handler = ORDERS.splitlines()
    other = script(w=JOINED.replace(" FROM", "\nFROM"), handler="g")
    engine = await fill_modules(world, root=view, h=handler, g=other, draft=script(w=LEFT, handler="g"))
    await engine.setup()
    async with engine.running():
        await world.assert_converges(engine, ORDERS + other)
        assert set((await engine.status()).handlers) == {"h", "g"}


async def test_a_broken_module_stops_only_its_own_handler(world):
    await stock(world)
    await world.engine(ORDERS).setup()
    engine = await fill_modules(world, h=ORDERS, g="CREATE ASYNC HANDLER g PROCESS;")
    [problem] = (await engine.validate()).problems
    assert "module g" in problem.position.file
    with pytest.raises(DefinitionError):
        await engine.run("g")
    async with engine.running("h"):
        await world.assert_converges(engine, ORDERS)
