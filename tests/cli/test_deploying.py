"""The commands `plan` and `apply`."""

import io
import json
import re

from materializer.cli import deploy_commands
from tests.cli.shop import DEFINITIONS
from tests.world import script

OTHER = script(w="SELECT o.id AS id FROM orders AS o")


async def test_plan_checks_what_apply_then_does(cli, shop, world, tmp_path):
    status, out, _ = await cli("plan", *shop)
    assert (status, "v: create: it has no table" in out) == (0, True)
    status, out, _ = await cli("plan", "--check", "--json", *shop)
    plan = json.loads(out)
    assert (status, plan["has_changes"], plan["changes"][0]["action"]) == (1, True, "create")

    status, out, _ = await cli("apply", "--detach", *shop)
    assert (status, "left to the handlers' owners" in out) == (0, True)
    status, out, _ = await cli("plan", "--check", *shop)
    assert (status, "yet to take it up" in out) == (0, True)
    assert (await cli("apply", *shop))[0] == 0
    assert not await world.differences(DEFINITIONS)

    (tmp_path / "views.sql").write_text(DEFINITIONS.replace("SELECT", "SELECT c.id AS customer,"))
    assert (await cli("apply", "--detach", *shop))[0] == 0
    (tmp_path / "views.sql").write_text(DEFINITIONS)
    status, out, _ = await cli("apply", *shop)
    assert (status, "This file is retired" in out) == (0, True)
    assert (await cli("plan", "--check", *shop))[0] == 1


async def test_prune_asks_first(cli, shop, world, tmp_path, monkeypatch):
    await cli("apply", "--detach", *shop)
    (tmp_path / "views.sql").write_text(OTHER)
    status, _, err = await cli("apply", "--prune", *shop)
    assert (status, "pass --yes" in err) == (2, True)

    monkeypatch.setattr(deploy_commands, "can_ask", lambda: True)
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    status, _, err = await cli("apply", "--prune", *shop)
    assert (status, "Drop v" in err) == (1, True)
    assert await world.describe("v")

    status, out, _ = await cli("apply", "--prune", "--yes", "--detach", *shop)
    assert (status, "Dropped v." in out) == (0, True)
    assert (await cli("plan", "--check", *shop))[0] == 0


async def test_the_engines_own_tables_are_only_counted(cli, shop, tmp_path, world):
    counts = "CREATE MATERIALIZED VIEW counts AS SELECT customer_id, COUNT(*) AS n FROM orders GROUP BY customer_id;"
    (tmp_path / "counts.sql").write_text(counts)
    arguments = (*shop, "--definitions", "counts.sql")
    plan = json.loads((await cli("plan", "--json", *arguments))[1])
    assert not [name for name in plan if name.startswith("_")]
    statements = [*plan["statements"], *plan["changes"][0]["statements"]]
    heads = {each.splitlines()[0] for each in statements}
    ours = {each for each in heads if f"`{world.database}/mv/" in each}
    in_full = (await cli("plan", "-v", *arguments))[1]
    assert all(each in in_full for each in heads) and "-v shows all" not in in_full
    for command in (["plan"], ["apply", "--detach"]):
        out = (await cli(*command, *arguments))[1]
        assert {each for each in heads if each in out} == heads - ours
        helpers, control = re.findall(r"-- (\d+) statements to create", out)
        assert int(helpers) + int(control) == len(ours)
