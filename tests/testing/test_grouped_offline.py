"""The commands that need no database, on a view that groups."""

import json

from tests.operations.grouped import BY_NAME, NAMED, plain
from tests.testing.support import DROP_NAME, places


async def test_check_and_explain(project, checked, cli):
    definitions = plain(v=BY_NAME, w=NAMED)
    assert not (await checked(definitions=definitions, strict=True)).problems
    arguments = ("explain", "v", "--definitions", "views.sql", "--schema", "migrations")
    status, tree, _ = await cli(*arguments)
    assert status == 0 and "stored in mv/helpers/v_*_" in tree and "/local" not in tree
    status, drawing, _ = await cli("explain", "--mermaid", *arguments[1:])
    assert status == 0 and drawing.startswith("flowchart") and "/local" not in drawing
    found = places(await checked(DROP_NAME, definitions))
    assert set(found) == {("unknown-column", "views.sql:1"), ("unknown-column", "views.sql:2")}


async def test_subqueries_windows_and_the_clock(project, checked, cli):
    migration = "ALTER TABLE orders ADD COLUMN placed Timestamp;"
    latest = "SELECT status FROM orders WHERE customer_id = c.id AND placed < NOW() ORDER BY placed DESC LIMIT 1"
    definitions = plain(v=f"SELECT id, JSON_OBJECT('name': name, 'status': ({latest})) AS doc FROM customers c")
    assert not (await checked(migration, definitions, strict=True)).problems
    arguments = ("explain", "--mermaid", "v", "--definitions", "views.sql", "--schema", "migrations")
    status, drawing, _ = await cli(*arguments)
    assert status == 0 and "reads only the first 1" in drawing
    assert set(places(await checked(migration + DROP_NAME, definitions))) == {("unknown-column", "views.sql:1")}


async def test_plan_shows_helpers_but_not_their_names(project, cli):
    (project / "previous.sql").write_text(plain(same=BY_NAME, changed=BY_NAME))
    (project / "views.sql").write_text(plain(same=BY_NAME, changed=BY_NAME.replace("(*)", "(status)"), fresh=NAMED))
    arguments = ("--definitions", "views.sql", "--previous", "previous.sql", "--schema", "migrations")
    status, out, _ = await cli("plan", "--json", *arguments)
    shown = {
        change["view"]: (change["action"], [each["exists"] for each in change["helpers"]])
        for change in json.loads(out)["changes"]
    }
    assert status == 0 and "helpers/" not in out
    assert shown == {
        "same": ("nothing", [True] * 4),
        "changed": ("rebuild", [False] * 4),
        "fresh": ("create", [False] * 4),
    }
