"""Owners and permissions. Sources, in ydb-platform/ydb: `aclib.cpp`, `schemereq.cpp` and `describe.cpp` in `tx_proxy`,
`kqp_acl_ut.cpp`, `read_init_auth_actor.cpp`, and the coordination service's `grpc_service.cpp`."""

import pytest
import ydb

from materializer.localdb import LocalServer, Status
from materializer.localdb.protos import scheme_pb
from tests.localdb.client import Client, refused
from tests.localdb.wire import FEED, NODE, CoordinationSession, Reader, call

USERS = {"root": "a", "ann": "b"}
CREATE = "CREATE TABLE `{}` (k Int32, n Int32, PRIMARY KEY (k))"
ADD_FEED = "ALTER TABLE t ADD CHANGEFEED {} WITH (MODE = 'KEYS_ONLY', FORMAT = 'JSON')"


@pytest.fixture
def server_options():
    return {"users": USERS, "check_rights": True, "partitions": 1}


@pytest.fixture
async def root(server):
    async with Client.log_in(server, "root") as root:
        await root.run(f"{CREATE.format('t')}; {CREATE.format('dir/u')}; {ADD_FEED.format('f')}")
        await root.run("ALTER TOPIC `t/f` ADD CONSUMER c; GRANT CONNECT ON `/local` TO ann")
        yield root


@pytest.fixture
async def ann(server, root):
    async with Client.log_in(server, "ann") as ann:
        yield ann


def ticket(server, user="ann"):
    return [("x-ydb-auth-ticket", server.state.access.login(user, USERS[user]))]


async def test_rights_are_off_unless_asked_for():
    async with LocalServer(users=USERS) as server, Client.log_in(server, "ann") as ann:
        await ann.run(CREATE.format("t"))


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="needs users"):
        LocalServer(check_rights=True)
    with pytest.raises(TypeError, match="collection of names"):
        LocalServer(admins="root")


async def test_any_call_takes_the_right_to_connect(server, channel, root):
    assert await call(channel, "WhoAmI", headers=ticket(server)) == Status.SUCCESS
    await root.run("REVOKE CONNECT ON `/local` FROM ann")
    assert await call(channel, "WhoAmI", headers=ticket(server)) == Status.UNAUTHORIZED


@pytest.mark.parametrize(
    ("text", "needed"),
    [
        ("SELECT * FROM t", ["SELECT ROW"]),
        ("UPSERT INTO t (k) VALUES (1)", ["UPDATE ROW"]),
        ("UPSERT INTO t SELECT * FROM t WHERE false", ["SELECT ROW", "UPDATE ROW"]),
        ("INSERT INTO t (k) VALUES (1)", ["SELECT ROW", "UPDATE ROW"]),
        ("DELETE FROM t ON (k) VALUES (1)", ["ERASE ROW"]),
        ("DELETE FROM t WHERE n = 1", ["SELECT ROW", "ERASE ROW"]),
    ],
)
async def test_a_missing_row_right_aborts_the_execution_but_not_the_compilation(root, ann, text, needed):
    await root.run("GRANT DESCRIBE SCHEMA, SELECT ROW, UPDATE ROW, ERASE ROW ON `/local` TO ann")
    for missing in needed:
        await root.run(f"REVOKE {missing} ON `/local` FROM ann")
        assert await ann.pool.explain_with_retries(text)
        with pytest.raises(ydb.Aborted, match="Failed to resolve table `/local/t` status: AccessDenied") as caught:
            await ann.run(text)
        assert caught.value.issues[0].issue_code == 2028
        await root.run(f"GRANT {missing} ON `/local` TO ann")
    await root.run(
        f"REVOKE SELECT ROW, UPDATE ROW, ERASE ROW ON `/local` FROM ann; GRANT {', '.join(needed)} ON t TO ann"
    )
    await ann.run(text)


async def test_a_table_that_one_may_not_describe_is_missing_for_queries(root, ann):
    await root.run("GRANT SELECT ROW ON t TO ann")
    for _ in range(2):
        await root.run("SELECT * FROM t")
        with refused("SCHEME_ERROR", "Cannot find table"):
            await ann.run("SELECT * FROM t")
        for path in "t", "missing":
            with refused("UNAUTHORIZED"):
                await ann.describe(path)
        await root.run("GRANT LIST ON t TO ann")
        await ann.run("SELECT * FROM t")
        await root.run("REVOKE LIST ON t FROM ann")


async def test_permissions_are_inherited_until_that_is_interrupted(root, ann):
    await root.run("GRANT SELECT ON `/local` TO ann")
    await ann.run("SELECT * FROM `dir/u`")
    request = scheme_pb.ModifyPermissionsRequest(path="/local/dir", interrupt_inheritance=True)
    await root.driver(request, ydb._apis.SchemeService.Stub, "ModifyPermissions")
    with refused("SCHEME_ERROR"):
        await ann.run("SELECT * FROM `dir/u`")


@pytest.mark.parametrize(
    ("text", "grants"),
    [
        (CREATE.format("dir/new/deep"), ["CREATE TABLE ON dir"]),
        ("DROP TABLE t", ["REMOVE SCHEMA ON t"]),
        ("ALTER TABLE t ADD INDEX i GLOBAL ON (n)", ["ALTER SCHEMA ON t"]),
        (ADD_FEED.format("g"), ["ALTER SCHEMA ON t"]),
        ("ALTER TOPIC `t/f` ADD CONSUMER d", ["ALTER SCHEMA ON t"]),
        ("ALTER TABLE `dir/u` RENAME TO w", ["SELECT ROW ON dir", "REMOVE SCHEMA ON dir", "CREATE TABLE ON `/local`"]),
        ("GRANT UPDATE ROW ON t TO bob", ["GRANT ON t", "UPDATE ROW ON t"]),
    ],
)
async def test_a_schema_change_takes_each_of_its_rights_and_no_other(root, ann, text, grants):
    await root.run("GRANT DESCRIBE SCHEMA ON `/local` TO ann; " + "; ".join(f"GRANT {one} TO ann" for one in grants))
    for missing in grants:
        await root.run(f"REVOKE {missing} FROM ann")
        with refused("UNAUTHORIZED", "Access denied for ann"):
            await ann.run(text)
        await root.run(f"GRANT {missing} TO ann")
    await ann.run(text)


async def test_attributes_take_a_generic_permission_or_ownership(root, ann):
    async def set_attribute():
        await ann.table_call("AlterTable", path="/local/own", alter_attributes={"a": "b"})

    async def give_to(owner):
        await ann.driver.scheme_client.modify_permissions(
            "/local/own", ydb.ModifyPermissionsSettings().change_owner(owner)
        )

    await root.run("GRANT CREATE TABLE, ALTER SCHEMA, MODIFY ATTRIBUTES, GRANT ON `/local` TO ann")
    await ann.run(CREATE.format("own"))
    await set_attribute()
    await give_to("root")
    with refused("UNAUTHORIZED"):
        await set_attribute()
    with refused("UNAUTHORIZED"):
        await give_to("ann")
    await root.run("GRANT 'ydb.generic.write' ON own TO ann")
    await set_attribute()


async def test_a_feed_is_described_read_and_committed_by_the_rights_on_its_table(server, channel, root):
    headers = ticket(server)

    async def statuses():
        return [
            await call(channel, "DescribeConsumer", headers=headers, path=FEED, consumer="c"),
            await call(channel, "CommitOffset", headers=headers, path=FEED, consumer="c"),
            Status((await (await Reader.connect(channel, headers=headers)).receive()).status),
        ]

    assert await statuses() == [Status.SCHEME_ERROR, Status.UNAUTHORIZED, Status.UNAUTHORIZED]
    await root.run("GRANT DESCRIBE SCHEMA ON t TO ann")
    assert await statuses() == [Status.SUCCESS, Status.UNAUTHORIZED, Status.UNAUTHORIZED]
    await root.run("GRANT SELECT ROW ON t TO ann")
    assert await statuses() == [Status.SUCCESS] * 3


async def test_a_lock_is_seen_with_select_row_and_taken_with_update_row(server, channel, root):
    headers = ticket(server)
    assert await call(channel, "CreateNode", headers=headers, path=NODE) == Status.UNAUTHORIZED
    assert await call(channel, "CreateNode", headers=ticket(server, "root"), path=NODE) == Status.SUCCESS
    assert await (await CoordinationSession.connect(channel, headers=headers)).failure() == Status.UNAUTHORIZED

    await root.run("GRANT SELECT ROW ON locks TO ann")
    watcher = await CoordinationSession.open(channel, headers=headers)
    assert (await watcher.try_lock()).status == Status.UNAUTHORIZED
    await root.run("GRANT UPDATE ROW ON locks TO ann")
    owner = await CoordinationSession.open(channel, headers=headers)
    assert (await owner.try_lock()).acquired
    assert await watcher.holders() == ([owner.id], [])
