"""`plan --schema`: the previous deploy is replayed before the newer migrations."""

import json

import pytest

from tests.testing.support import DEFINITIONS, DROP_NAME

FEED = "ALTER TABLE orders ADD CHANGEFEED feed WITH (FORMAT = 'JSON', MODE = 'UPDATES');"


@pytest.fixture
def planned(project, cli):
    """Plans the project with one more migration or other definitions, when its own are the deployed ones."""

    async def run(*flags, migration="", definitions=DEFINITIONS, previous=DEFINITIONS):
        (project / "migrations/2_next.sql").write_text(migration)
        (project / "views.sql").write_text(definitions)
        (project / "previous.sql").write_text(previous)
        files = ("--definitions", "views.sql", "--previous", "previous.sql")
        return await cli("plan", *files, *flags, "--schema", "migrations")

    return run


def actions(out):
    return {change["view"]: change["action"] for change in json.loads(out)["changes"]}


async def test_a_harmless_migration_leaves_nothing_to_change(planned):
    status, out, _ = await planned("--check", "--json", migration="ALTER TABLE orders ADD COLUMN extra Int32;")
    assert (status, actions(out), json.loads(out)["warnings"]) == (0, {"v": "nothing"}, [])


async def test_a_renamed_output_is_a_rebuild_and_fails_the_check(planned):
    status, out, _ = await planned("--check", definitions=DEFINITIONS.replace("AS name", "AS customer"))
    assert status == 1 and out.startswith("v: rebuild: ") and "name" in out.splitlines()[0]
    assert "/local" not in out


async def test_an_output_from_a_new_column_is_a_change_in_place(planned):
    definitions = DEFINITIONS.replace("o.id AS id,", "o.id AS id, o.extra AS extra,")
    status, out, _ = await planned(migration="ALTER TABLE orders ADD COLUMN extra Int32;", definitions=definitions)
    assert status == 0 and "v: change in place" in out and "ALTER TABLE `v` ADD COLUMN `extra` Int32;" in out


@pytest.mark.parametrize(
    "migration",
    [
        FEED,
        "ALTER TABLE orders ADD INDEX ydbmv_customer_id GLOBAL ON (status);",
        "ALTER TABLE orders DROP COLUMN customer_id;",
        "ALTER TABLE customers RENAME TO clients;",
    ],
)
async def test_a_migration_that_clashes_with_what_the_last_deploy_made_is_an_error(planned, migration):
    status, _, err = await planned(migration=migration)
    assert status == 1 and "2_next.sql:1:1: error" in err and "[bad-migration]" in err and "--since" in err


async def test_since_puts_the_deploy_after_a_migration_that_made_the_feed(project, planned):
    (project / "migrations/3_new.sql").write_text("ALTER TABLE orders ADD COLUMN extra Int32;")
    status, out, _ = await planned("--check", "--json", "--since", "3_new.sql", migration=FEED)
    assert (status, actions(out)) == (0, {"v": "nothing"})
    status, _, err = await planned("--since", "4_absent.sql")
    assert status == 1 and "not among the migrations" in err


async def test_a_migration_that_blocks_the_deployed_view_until_the_deploy_is_warned_of(planned):
    definitions = DEFINITIONS.replace("c.name AS name", "c.note AS name")
    status, out, _ = await planned(migration=DROP_NAME, definitions=definitions)
    assert status == 0 and "until this deploy, the migrations block the previous definition" in out
    status, _, err = await planned("--strict", migration=DROP_NAME, definitions=definitions)
    assert status == 1 and "error: until this deploy, the migrations block the previous definition" in err
    assert (await planned("--strict", definitions=definitions))[0] == 0


async def test_previous_definitions_that_never_fit_are_an_error(planned):
    status, _, err = await planned(previous=DEFINITIONS.replace("c.name", "c.absent"))
    assert status == 1 and "previous.sql:4" in err and "check --previous and --schema" in err


async def test_removed_views_and_those_in_a_destination_are_listed(planned):
    more = (
        "CREATE ASYNC MATERIALIZED VIEW w AS SELECT o.id AS id FROM orders AS o;"
        "CREATE ASYNC MATERIALIZED VIEW x DESTINATION far AS SELECT o.id AS id FROM orders AS o;"
    )
    previous = more + DEFINITIONS.replace("PROCESS v", "PROCESS v, PROCESS w, PROCESS x")
    definitions = previous.replace(", PROCESS w", "").split(";", 1)[1]
    _, out, _ = await planned("--json", previous=previous, definitions=definitions)
    assert actions(out) == {"v": "nothing", "w": "left over", "x": "nothing"}
    assert [each["code"] for each in json.loads(out)["warnings"]] == ["not-checked"]


async def test_with_no_previous_file_it_is_the_first_deploy(project, cli):
    status, out, _ = await cli("plan", "--json", "--definitions", "views.sql", "--schema", "migrations")
    assert (status, actions(out)) == (0, {"v": "create"})
    assert (await cli("plan", "--url", "grpc://127.0.0.1:1/local", "--previous", "views.sql"))[0] == 2
