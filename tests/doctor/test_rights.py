"""The rights that `doctor` finds lacking, held against what the server then refuses."""

import pytest

from materializer import Config, DatabaseError, Materializer
from materializer.database import open_database
from materializer.database.scheme import PathEntry, User
from materializer.doctor.permissions import ALL_RIGHTS, NO_RIGHTS, Right, held
from materializer.localdb.services.discovery import DiscoveryService
from materializer.localdb.status import Status, YdbError
from materializer.testing import LocalServer
from tests.doctor.support import paths, results
from tests.world import FAST_SERVER, script

DEFINITIONS = script(v="SELECT t.id AS id, t.note AS note FROM t AS t")


def config(server, user, definitions=DEFINITIONS):
    login = {"ydb.auth.mode": "STATIC", "ydb.auth.username": user, "ydb.auth.password": "secret"}
    return Config(url=server.url, definitions=definitions, settings=login)


async def as_root(server, *statements):
    async with open_database(config(server, "root").connection) as db:
        for statement in statements:
            await db.ddl(statement)


@pytest.fixture
async def server():
    async with LocalServer(**FAST_SERVER, users={"root": "secret", "ann": "secret"}, check_rights=True) as server:
        table = "CREATE TABLE t (id Int64 NOT NULL, note Utf8, PRIMARY KEY (id))"
        await as_root(server, table, "GRANT CONNECT, DESCRIBE SCHEMA, SELECT ROW ON `/local` TO ann")
        yield server


def failed(found):
    return {name.removeprefix("rights: ") for name, result in found.items() if result.outcome == "failed"}


async def test_a_user_who_cannot_make_the_folder_still_learns_their_rights(server):
    await Materializer(config(server, "root")).setup()
    await as_root(server, "GRANT UPDATE ROW, ERASE ROW ON `/local/mv`, `/local/v` TO ann")
    before = paths(server)
    server.queries.clear()
    found = await results(config(server, "ann"), "fence")
    assert failed(found) == {"scratch folder", "setup", "rebuild"}
    assert "ydb.granular.create_directory on /local/mv" in found["scratch folder"].detail
    assert found["fence"].outcome == "skipped"
    assert "ann lacks ydb.granular.alter_schema on /local/v, /local/t." in found["rights: setup"].detail
    assert "ydb.generic.write, ydb.access.grant on /local/v" in found["rights: rebuild"].detail
    assert (paths(server), server.queries.rows_written) == (before, {})

    engine = Materializer(config(server, "ann"))
    assert (await engine.validate()).ok
    async with engine.running():
        await engine.caught_up()
        assert (await engine.verify("v")).ok


@pytest.mark.parametrize(
    ("path", "lacking"),
    [("v", {"run, scan", "jobs"}), ("mv", {"run, scan", "jobs", "verify", "pause, resume", "deliveries"})],
)
async def test_one_missing_right_fails_the_commands_that_need_it(server, path, lacking):
    await Materializer(config(server, "root")).setup()
    await as_root(
        server,
        "GRANT UPDATE ROW, ERASE ROW ON `/local/mv`, `/local/v` TO ann",
        f"REVOKE ERASE ROW ON `/local/{path}` FROM ann",
    )
    found = await results(config(server, "ann"))
    assert failed(found) - {"scratch folder", "setup", "rebuild"} == lacking
    assert f"lacks ydb.granular.erase_row on /local/{path}" in found["rights: run, scan"].detail


async def test_what_is_missing_must_be_creatable(server):
    engine = Materializer(config(server, "ann"))
    assert "ydb.granular.create_table on /local" in (await results(engine.config))["rights: setup"].detail
    with pytest.raises(DatabaseError, match="UNAUTHORIZED"):
        await engine.setup()

    await as_root(server, "GRANT CREATE TABLE, CREATE DIRECTORY ON `/local` TO ann; GRANT ALTER SCHEMA ON t TO ann")
    assert failed(await results(engine.config)) == set()
    await engine.setup()
    assert failed(await results(engine.config)) == set()


async def test_the_right_to_make_a_folder_is_all_that_the_probes_need(server):
    await as_root(server, "GRANT CREATE DIRECTORY ON `/local` TO ann")
    before = paths(server)
    found = await results(config(server, "ann"), "swap", "handler", "eviction")
    assert {result.outcome for name, result in found.items() if not name.startswith("rights")} == {"passed"}
    assert paths(server) == before


async def test_the_rights_that_pass_for_a_rebuild_suffice_for_one(server):
    await Materializer(config(server, "root")).setup()
    await as_root(server, 'GRANT "ydb.generic.write" ON `/local` TO ann')
    engine = Materializer(config(server, "ann"))
    assert failed(await results(engine.config)) == {"rebuild"}
    await as_root(server, 'GRANT "ydb.access.grant" ON `/local` TO ann')
    assert failed(await results(engine.config)) == set()
    async with engine.running():
        await engine.caught_up()
        assert (await engine.rebuild("v")).phase == "done"


async def test_an_owner_of_a_grouped_view_runs_without_the_right_to_make_helper_tables(server):
    grouped = "CREATE MATERIALIZED VIEW v AS SELECT n.note FROM (SELECT DISTINCT note FROM t) AS n;"
    await Materializer(config(server, "root", grouped)).setup()
    await as_root(server, "GRANT UPDATE ROW, ERASE ROW ON `/local/mv`, `/local/v` TO ann")
    engine = Materializer(config(server, "ann", grouped))
    found = await results(engine.config)
    assert failed(found) == {"scratch folder", "setup", "rebuild"}
    assert found["rights: helper tables"].outcome == "warning"
    for name in ("rights: helper tables", "rights: rebuild"):
        assert "ydb.granular.create_table, ydb.granular.remove_schema on /local/mv/helpers" in found[name].detail
    assert "rights: helper tables" not in await results(config(server, "ann"))
    async with engine.running():
        await engine.caught_up()

    await as_root(server, "GRANT CREATE TABLE, REMOVE SCHEMA ON `/local/mv/helpers` TO ann")
    assert (await results(engine.config))["rights: helper tables"].outcome == "passed"
    [totals] = [path for path in paths(server) if path.endswith("_totals1")]
    await as_root(server, f"DROP TABLE `{totals}`", f"CREATE TABLE `{totals}2` (id Int64, PRIMARY KEY (id))")
    async with engine.running():
        await engine.caught_up()
    assert [path for path in paths(server) if "_totals" in path] == [totals]


async def test_each_form_that_has_helper_tables_has_their_folder_judged(server):
    for query, has_helpers in {
        "SELECT id FROM t WHERE EXISTS (SELECT 1 FROM t AS u WHERE u.note = t.note)": True,
        "SELECT id, RANK() OVER (ORDER BY note) AS place FROM t": True,
        "SELECT id FROM t ORDER BY note LIMIT 1": True,
        "SELECT t.id FROM t JOIN t AS u ON u.id = t.id AND u.seen < NOW()": True,
        "SELECT id, NOW() AS seen FROM t WHERE id > 0": False,
    }.items():
        found = await results(config(server, "ann", f"CREATE MATERIALIZED VIEW v AS {query};"))
        assert ("rights: helper tables" in found) == has_helpers, query


async def test_a_path_that_cannot_be_seen_is_named(server):
    await as_root(server, "REVOKE DESCRIBE SCHEMA ON `/local` FROM ann")
    found = await results(config(server, "ann"))
    assert "ydb.granular.describe_schema" in found["rights: check"].detail


async def test_an_administrator_is_not_judged_by_the_lists(server):
    found = await results(config(server, "root"))
    assert failed(found) == set()
    assert found["rights: setup"].outcome == "skipped"


async def test_a_client_without_a_token_may_do_all(world, monkeypatch):
    async def refuse(self, request, call):
        raise YdbError(Status.GENERIC_ERROR, "No token provided")

    monkeypatch.setattr(DiscoveryService, "who_am_i", refuse)
    await world.server.restart()
    assert (await results(world.config()))["rights: setup"].detail.startswith("A client without a token has them")


async def test_broken_definitions_and_unknown_rights_hide_nothing_else(world):
    found = await results(world.config("CREATE nonsense"), "write order")
    assert failed(found) == {"definitions"}
    assert found["rights: setup"].outcome == "passed"
    world.faults.fail_calls("WhoAmI", "INTERNAL_ERROR")
    assert failed(await results(world.config(), "write order")) == {"rights"}


def test_rights_come_from_groups_and_from_ownership():
    ann = User("ann", ("staff",))
    permissions = {"staff": {"ydb.tables.modify"}, "ann": {"ydb.granular.write_attributes"}, "bob": {"ydb.generic.use"}}
    assert held(ann, PathEntry("bob", permissions)) == Right.UPDATE_ROW | Right.ERASE_ROW
    assert held(ann, PathEntry("staff", {})) == ALL_RIGHTS
    assert held(User("eve"), PathEntry("bob", permissions)) == NO_RIGHTS
