import re
from pathlib import Path

import pytest

from materializer import Config, ConfigError, DefinitionError
from materializer.testing import explain
from tests.shop import JOINED, ORDERS, stock
from tests.testing.support import DEFINITIONS, DROP_NAME
from tests.world import script

PAGE = Path(__file__).parents[2] / "docs/reference/explain.md"


@pytest.mark.parametrize(
    ("flags", "block"),
    [((), r"\$ materializer explain v\n"), (("--mermaid",), "```mermaid\n")],
    ids=["tree", "mermaid"],
)
async def test_it_prints_what_the_manual_shows(cli, project, flags, block):
    view, shown = (re.search(rf"{each}(.*?)```", PAGE.read_text(), re.DOTALL)[1] for each in ("```sql.*?\n", block))
    (project / "views.sql").write_text(view)
    assert await cli("explain", "v", "--schema", "migrations", "--definitions", "views.sql", *flags) == (0, shown, "")


@pytest.mark.parametrize("option", ["--schema migrations", "--schema=migrations", "--key 1"])
async def test_a_view_that_an_option_has_swallowed_is_told_where_to_go(cli, option):
    status, _, error = await cli("explain", *option.split(), "v")
    assert status == 2
    assert re.search(r"takes all the values that follow it, so write `.*explain VIEW --(schema|key) \.\.\.`", error)


async def test_nothing_is_inferred_for_the_java_form(project):
    assert (await explain(Config(definitions=DEFINITIONS), "v", schema="migrations")).splitlines() == [
        "view v: key (id), handler h",
        "├─ ownership: computed from the main key",
        "├─ lanes: 4, chosen by (id)",
        "└─ FROM orders AS o",
        "   ├─ on a change: in memory, from (id)",
        "   └─ INNER JOIN customers AS c ON c.id = o.customer_id",
        "      └─ on a change: look up orders (customer_id) by index ydbmv_customer_id",
    ]


async def test_it_follows_the_database_and_needs_only_the_url_once_a_handler_has_run(cli, world):
    await stock(world)
    assert "look up orders (customer_id) by reading the whole table" in await world.engine(ORDERS).explain("v")
    async with world.running(ORDERS):
        status, out, _ = await cli("explain", "v", "--url", world.url)
    assert status == 0
    assert "look up orders (customer_id) by index ydbmv_customer_id" in out


BY_NOTE = JOINED.replace("c.id = o.customer_id", "c.note = o.status")
KEYS_ONLY = "ALTER TABLE customers ADD CHANGEFEED feed WITH (MODE = 'KEYS_ONLY', FORMAT = 'JSON');"
TWO_PARTS = "(SELECT o.id AS id FROM orders AS o) AS a UNION ALL (SELECT c.id AS id FROM customers AS c) AS b"


@pytest.mark.parametrize(
    ("definitions", "migration", "key", "expected"),
    [
        (script(v=JOINED.replace("o.customer_id", "1")), "", None, ["a scan, at once: no column links"]),
        (script(v=BY_NOTE, batch=["customers"]), "", None, ["a scan, at the next dictionary check"]),
        (script(v=BY_NOTE), KEYS_ONLY, None, ["customers (id) by primary key, then look up orders", "no old images"]),
        (script(v=JOINED), "", "id,status", ["ownership: read by key prefix"]),
        (script(v=JOINED), "", "status,id", ["the view's index ydbmv_id", "lanes: 4, chosen by (id)"]),
        (script(v=JOINED), "", "status", ["the view's index ydbmv_id", "lanes: one, because two main keys"]),
        (script(v="SELECT o.status AS s FROM orders AS o"), "", "s", ["ownership: unknown"]),
        (script(v=TWO_PARTS), "", None, ["├─ part a", "reconciled together with b"]),
        (f"CREATE ASYNC MATERIALIZED VIEW v AS {JOINED};", "", None, ["in no handler", "never seen"]),
    ],
    ids=["constant", "batch", "keys-only", "prefix", "index", "held", "unknown", "parts", "no-input"],
)
async def test_each_way_to_the_rows_and_each_ownership_case(project, definitions, migration, key, expected):
    (project / "migrations/2.sql").write_text(migration)
    tree = await explain(Config(definitions=definitions, settings={"view.v.key": key}), "v", schema="migrations")
    assert [text for text in expected if text not in tree] == [], tree


async def test_names_stay_text_in_mermaid(project):
    name = '"]-->x<b>%%{*a*}_$$fa:fa-car&#1;|'
    definitions = DEFINITIONS.replace("VIEW v", f"VIEW `{name}`").replace("PROCESS v", f"PROCESS `{name}`")
    diagram = await explain(Config(definitions=definitions), name, schema="migrations", style="mermaid")
    label = re.fullmatch(r' *view\[\("((?:[\w ,()/-]|#\d+;)*)"\)\]', diagram.splitlines()[1])[1]
    shown = re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label)
    assert "$$" not in shown and "fa:fa" not in shown
    assert shown.replace("\N{WORD JOINER}", "").startswith(f"view {name}: key")


async def test_what_cannot_be_explained_says_why(project):
    (project / "migrations/2.sql").write_text(DROP_NAME)
    with pytest.raises(DefinitionError, match="no column name"):
        await explain(Config(definitions=DEFINITIONS), "v", schema="migrations")
    with pytest.raises(ConfigError, match=r"no view x\. The views are: v"):
        await explain(Config(definitions=DEFINITIONS), "x", schema="migrations")
