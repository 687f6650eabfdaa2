"""What the new table inherits, and what is said before any work about the rest."""

import pytest
import ydb

from materializer import ConfigError
from materializer.localdb.protos import table_pb
from materializer.localdb.services.table import TableService
from tests.rebuild.test_rebuilding import WIDER, tables
from tests.shop import JOINED, ORDERS, stock
from tests.world import script

DEFAULTS = {
    "Bool": "false",
    "Int8": "-128",
    "Uint64": "18446744073709551615ul",
    "Float": "0.1f",
    "Double": "-1e300",
    "Decimal(22,9)": "Decimal('-0.000000001', 22, 9)",
    "DyNumber": "DyNumber('15')",
    "Utf8": r"'ё\'\\'u",
    "String": r"'\xff\x00'",
    "Json": """Json('{"a": 1}')""",
    "JsonDocument": "JsonDocument('[1]')",
    "Uuid": "Uuid('00112233-4455-6677-8899-aabbccddeeff')",
    "Date": "Date('2020-02-29')",
    "Datetime": "Datetime('2020-02-29T01:02:03Z')",
    "Timestamp": "Timestamp('2020-02-29T01:02:03.000004Z')",
    "Interval": "Interval('-PT1.5S')",
}


async def described(world):
    """As it comes over the wire: the SDK's own description leaves the defaults out."""
    request = table_pb.DescribeTableRequest(path=f"{world.database}/v", include_shard_key_bounds=True)
    reply = await world.driver(request, ydb._apis.TableService.Stub, "DescribeTable")
    return table_pb.DescribeTableResult.FromString(reply.operation.result.value)


async def access(world):
    entry = await world.driver.scheme_client.describe_path(f"{world.database}/v")
    return entry.owner, entry.interrupt_permission_inheritance, [each.subject for each in entry.permissions]


async def test_storage_access_and_what_is_altered_meanwhile_are_carried_over(world, caplog):
    await stock(world)
    spare = "".join(f"d{at} {kind} DEFAULT {value}, " for at, (kind, value) in enumerate(DEFAULTS.items()))
    await world.sql(
        f"CREATE TABLE v (id Int64 NOT NULL, status Text FAMILY cold, name Text FAMILY cold DEFAULT 'x'u, {spare}"
        " expires Timestamp, PRIMARY KEY (id), FAMILY default (COMPRESSION = 'lz4'), FAMILY cold (DATA = 'rot'))"
        " WITH (PARTITION_AT_KEYS = (3, 7), TTL = Interval('PT1H') ON expires)",
        "GRANT SELECT ON `/local/v` TO ann, bob",
    )
    settings = ydb.ModifyPermissionsSettings().change_owner("carol")
    settings.to_pb().interrupt_inheritance = True  # The SDK has no method for it.
    await world.driver.scheme_client.modify_permissions(f"{world.database}/v", settings)
    before, new = await described(world), world.engine(WIDER, {"view.v.key": "id, status"})
    async with world.running(ORDERS):
        await new.rebuild("v", hold=True)
        assert "status leaves the family cold" in caplog.text
        await world.sql(
            "ALTER TABLE v ADD INDEX late GLOBAL ON (name)",
            "ALTER TABLE v SET (TTL = Interval('P9D') ON expires, AUTO_PARTITIONING_BY_LOAD = ENABLED)",
            "REVOKE SELECT ON `/local/v` FROM bob",
        )
        await new.swap_rebuild("v")
        after = await described(world)
        assert {c.name: c.family for c in after.columns if c.family} == {"name": "cold"}
        assert [(f.name, f.data.media, f.compression == f.COMPRESSION_LZ4) for f in after.column_families] == [
            ("default", "", True),
            ("cold", "rot", False),
        ]
        assert {c.name: c.from_literal for c in after.columns if c.name != "code"} == {
            c.name: c.from_literal for c in before.columns
        }
        assert after.shard_key_bounds == before.shard_key_bounds
        assert [index.name for index in after.indexes] == ["late"]
        assert after.ttl_settings.date_type_column.expire_after_seconds == 9 * 86_400
        assert after.partitioning_settings.partitioning_by_load != before.partitioning_settings.partitioning_by_load
        assert await access(world) == ("carol", True, ["ann"])


async def test_what_cannot_be_carried_over_is_said_before_any_work(world, monkeypatch):
    describe, exotic = TableService.describe_table, []

    async def as_a_newer_server_would(service, request, call):
        result = await describe(service, request, call)
        for index in result.indexes if exotic and request.path == "/local/v" else ():
            index.ClearField("global_index")
            index.MergeFromString(b"\x4a\x00")  # Field 9 is the vector index.
        return result

    monkeypatch.setattr(TableService, "describe_table", as_a_newer_server_would)
    await world.server.restart()
    await stock(world)
    await world.sql(
        "CREATE TABLE v (id Int64 NOT NULL, status Text DEFAULT 'x'u, name Text, at Timestamp,"
        " INDEX by_status GLOBAL ON (status), PRIMARY KEY (id)) WITH (TTL = Interval('PT1H') ON at)",
        "CREATE TABLE w (id Int64 NOT NULL, status Text, name Text, PRIMARY KEY (id)) WITH (STORE = COLUMN)",
    )
    old = script(v=JOINED.replace("SELECT", "SELECT #[ CAST(o.id AS Timestamp) ]# AS at,"))
    async with world.running(old):
        pass
    retyped = script(v="SELECT o.id AS id, #[ 1.5 * o.id ]# AS status, o.id AS at FROM orders AS o")
    warnings = "\n".join((await world.engine(retyped).plan_rebuild("v")).warnings)
    assert all(words in warnings for words in ("the default of status", "the index by_status", "the TTL"))
    with pytest.raises(ConfigError, match="cannot have the index same"):
        await world.engine(old, {"view.v.index.same": "id"}).rebuild("v")
    with pytest.raises(ConfigError, match="column table"):
        await world.engine(script(w=JOINED)).rebuild("w")
    circular = await world.engine(script(v="SELECT x.id AS id FROM v AS x")).plan_rebuild("v")
    assert "in a circle" in "".join(circular.warnings)
    exotic.append(True)
    with pytest.raises(ConfigError, match="index by_status of v is of a kind"):
        await world.engine(old).rebuild("v")
    assert await tables(world) == ["v"]
