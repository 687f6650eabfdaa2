"""Replicas of tables: reading, options, and errors."""

import asyncio
import dataclasses
from datetime import timedelta

import attrs
import pytest

from materializer import ConfigError
from materializer.replica import Change, Entity, FellBehindError, Hub, NotLoadedError, ReplicaError
from materializer.replica.storage import HISTORY
from tests.replica.every_type import INSERT, ROW, ROW_KEY, create_every_type, spelled
from tests.replica.support import becomes_its_table, create, put
from tests.world import until


async def test_a_replica_needs_only_a_url_and_reads_as_a_dict(world):
    await create(world, rows=3)
    rows = world.engine().replica("t")
    for read in (len, list, lambda rows: rows.get((1,)), lambda rows: (1,) in rows):
        with pytest.raises(NotLoadedError):
            read(rows)
    assert (rows.loaded, rows.solid, rows.lag) == (False, False, None)
    async with rows, world.engine().replica("t") as second:
        assert rows == {(n,): {"id": n, "n": n} for n in range(3)}
        assert (rows[1], rows.get((7,)), 2 in rows, (7,) in rows) == ({"id": 1, "n": 1}, None, True, False)
        with pytest.raises(ConfigError, match=r"whose key is \(id\)"):
            rows.get((1, 2))
        rows[(1,)]["n"] = "scribble"
        standing = rows.items()
        await world.sql("DELETE FROM t WHERE id = 0", "UPSERT INTO t (id, n) VALUES (2, 20), (3, 30)")
        await becomes_its_table(world, rows)
        await becomes_its_table(world, second)
        assert dict(standing) == {(n,): {"id": n, "n": n} for n in range(3)}
        with pytest.raises(ConfigError, match="open already"):
            await rows.__aenter__()
    assert (rows.solid, len(rows)) == (False, 3)
    with pytest.raises(ReplicaError, match="closed"):
        await rows.caught_up()
    await put(world, 4, 4)
    async with rows:
        assert len(rows) == 4
    assert not (await world.driver.topic_client.describe_topic("/local/t/f")).consumers


async def test_changes_are_real_and_stored_and_end_with_the_replica(world):
    await create(world, rows=1)
    async with world.engine().replica("t") as rows:
        changes, slow = rows.changes(), rows.changes()
        with pytest.raises(TimeoutError):  # It must not end the stream.
            await asyncio.wait_for(anext(changes), 0.001)
        await put(world, 0, 0)
        await world.sql("DELETE FROM t WHERE id = 99")
        await rows.sync_rows([0, 99])
        row = {"id": 1, "n": 5}
        for statement, expected in (
            ("UPSERT INTO t (id, n) VALUES (1, 5)", Change((1,), None, row)),
            ("DELETE FROM t WHERE id = 1", Change((1,), row, None)),
            ("UPSERT INTO t (id, n) VALUES (1, 5)", Change((1,), None, row)),
            ("UPSERT INTO t (id, n) VALUES (1, NULL)", Change((1,), row, {"id": 1, "n": None})),
        ):
            await world.sql(statement)
            assert await anext(changes) == expected
            assert rows.get((1,)) == expected.new
    assert [change async for change in changes] == []
    assert [change async for change in slow] == [Change((1,), None, {"id": 1, "n": None})]


async def test_a_reader_that_falls_too_far_behind_is_told(world):
    await create(world, rows=1)
    async with world.engine().replica("t") as rows:
        changes = rows.changes()
        rows._follower.storage._limit = 2
        for n in range(1, 4):
            await put(world, 0, n)
            await rows.sync_rows([(0,)])
        with pytest.raises(FellBehindError, match=f"{HISTORY:,} changes of t"):
            await anext(changes)


async def test_every_type_is_decoded_without_loss_as_a_value_and_as_a_key(world):
    await create_every_type(world)
    async with world.engine().replica("t") as followed:
        await world.sql(INSERT)
        await until(lambda: len(followed))
        async with world.engine().replica("t", prefix=ROW_KEY) as loaded:
            assert spelled(followed[ROW_KEY]) == spelled(loaded[ROW_KEY]) == spelled(ROW)
            as_text = [value if isinstance(value, bytes | timedelta) else str(value) for value in ROW_KEY]
            without_zones = [value.replace(tzinfo=None) if hasattr(value, "tzinfo") else value for value in ROW_KEY]
            assert tuple(as_text) in loaded and tuple(without_zones) in loaded
            changes = loaded.changes()
            await world.sql(INSERT)
            await loaded.sync_rows([ROW_KEY])
            await world.sql("DELETE FROM t")
            assert (await anext(changes)).new is None
        await until(lambda: not len(followed))


async def test_a_row_that_is_there_never_passes_for_absent(world):
    @attrs.frozen
    class Named:
        n: str = attrs.field(converter=lambda n: {}[n])

    await create(world, "name String, id Int32, n Int64, PRIMARY KEY (name, id)")
    await world.sql("UPSERT INTO t (name, id, n) VALUES ('a', 1, 5)")
    async with world.engine().replica("t") as rows, world.engine().replica("t", row_type=Named) as named:
        assert rows.get(("a", 1)) == rows[b"a", "1"] == {"name": b"a", "id": 1, "n": 5}
        assert [rows.get(key, "none") for key in (("b", 1), ("a", 2**40), (None, 1))] == ["none"] * 3
        with pytest.raises(ConfigError, match="not a key of t: 1 is not a valid String"):
            rows.get((1, "a"))
        with pytest.raises(KeyError, match="5"):
            named.get((b"a", 1))


async def test_null_keys_are_loaded_across_pages_and_followed(world):
    world.tune(replicas={"page_rows": 2})
    await create(world, "a Int64, b Utf8, n Int64, PRIMARY KEY (a, b)")
    keys = [(a, b) for a in ("NULL", "1", "2") for b in ("NULL", "'x'u", "'y'u")]
    for a, b in keys:
        await world.sql(f"UPSERT INTO t (a, b, n) VALUES ({a}, {b}, 0)")
    async with world.engine().replica("t") as rows, world.engine().replica("t", prefix=1) as some:
        assert (len(rows), set(some)) == (9, {(1, None), (1, "x"), (1, "y")})
        await world.sql("UPDATE t SET n = 1", "DELETE FROM t WHERE a IS NULL AND b = 'x'u")
        await becomes_its_table(world, rows)


async def test_a_prefix_and_columns_choose_what_is_held(world):
    await create(world, "tenant Utf8 NOT NULL, id Int64 NOT NULL, name Utf8, secret Utf8, PRIMARY KEY (tenant, id)")
    await world.sql("UPSERT INTO t (tenant, id, name) VALUES ('o\\'x'u, 1, 'a'u), ('other'u, 1, 'b'u)")
    async with world.engine().replica("t", prefix=("o'x",), columns=["name"]) as rows:
        assert rows == {("o'x", 1): {"name": "a"}}
        changes = rows.changes()
        await world.sql("UPDATE t SET secret = 's'u", "UPSERT INTO t (tenant, id) VALUES ('other'u, 2)")
        await rows.sync_rows([("o'x", 1), ("other", 2)])
        await world.sql("UPDATE t SET name = 'c'u")
        assert await anext(changes) == Change(("o'x", 1), {"name": "a"}, {"name": "c"})
        assert len(rows) == 1


@attrs.frozen
class Backwards:
    n: int | None
    id: int


@dataclasses.dataclass(kw_only=True)
class WithDefault:
    n: int | None
    note: str = "none"


async def test_row_types(world):
    await create(world, rows=1)
    await put(world, 0, 5)
    engine = world.engine()
    async with (
        engine.replica("t", row_type=Backwards) as first,
        engine.replica("t", row_type=Backwards, columns=["id", "n"]) as second,
        engine.replica("t", row_type=WithDefault, columns=["n"]) as third,
    ):
        assert [*first.values(), second[0], third[0]] == [Backwards(5, 0), Backwards(5, 0), WithDefault(n=5)]


async def test_bad_arguments_are_named(world):
    await create(world, rows=3)
    for message, (name, options) in {
        "no table tt in /local. Did you mean t?": ("tt", {}),
        "needs the name": (None, {}),
        "t has no column idd. Did you mean id": ("t", {"columns": ["idd"]}),
        "list of one or more names": ("t", {"columns": "id"}),
        "t has no column note": ("t", {"row_type": WithDefault}),
        "do not make a Backwards": ("t", {"row_type": Backwards, "columns": ["n"]}),
        "attrs class or a dataclass": ("t", {"row_type": dict}),
        "longer than the key": ("t", {"prefix": (1, 2)}),
        "not a valid Int64": ("t", {"prefix": ("one",)}),
        "holds None": ("t", {"prefix": None}),
        "positive whole number": ("t", {"max_rows": 0}),
    }.items():
        with pytest.raises(ConfigError, match=message):
            await world.engine().replica(name, **options).__aenter__()
    async with world.engine().replica("t") as rows:
        for message, keys in {"list of keys": "12", "not a key of": [(1, 2)]}.items():
            with pytest.raises(ConfigError, match=message):
                await rows.sync_rows(keys)
        with pytest.raises(ConfigError, match="timeout must be a number"):
            await rows.caught_up(timeout=timedelta(seconds=1))


async def test_the_row_limit_fails_at_the_start_and_later(world):
    await create(world, rows=3)
    with pytest.raises(ReplicaError, match="t has more than 2 rows: raise max_rows"):
        await world.engine().replica("t", max_rows=2).__aenter__()
    async with world.engine().replica("t", max_rows=3) as rows:
        await put(world, 3, 3)
        with pytest.raises(ReplicaError, match="more than 3 rows"):
            await rows.sync_rows([3])
        assert (rows.solid, len(rows)) == (False, 3) and "more than 3 rows" in rows.error
        await world.sql("DELETE FROM t WHERE id = 0")
        await becomes_its_table(world, rows)
        assert rows.error is None


async def test_a_date_that_python_cannot_hold_names_its_column(world):
    await create(world, "id Int64 NOT NULL, day Date32, PRIMARY KEY (id)")
    await world.sql("UPSERT INTO t (id, day) VALUES (1, CAST(40000000 AS Date32))")
    with pytest.raises(ReplicaError, match=r"column day of t .* outside the years"):
        await world.engine().replica("t").__aenter__()


async def test_a_missing_feed_comes_with_ddl_that_works(world):
    await world.sql("CREATE TABLE t (id Int64 NOT NULL, n Int64, INDEX replica GLOBAL ON (n), PRIMARY KEY (id))")
    with pytest.raises(ReplicaError, match="materializer setup --replica t") as raised:
        await world.engine().replica("t").__aenter__()
    await world.sql(str(raised.value).splitlines()[-1])
    async with world.engine().replica("t") as rows:
        assert rows == {}
    assert await world.engine().setup_replica("t") == []


async def test_a_replica_is_a_source_for_a_hub(world):
    await create(world, rows=1)
    entity = Entity("table", "t")
    async with Hub() as hub:
        async with world.engine().replica("t", row_type=Backwards) as rows:
            publishing, subscriber = asyncio.create_task(rows.publish_to(hub, entity)), hub.subscriber()
            subscriber.subscribe(entity)
            assert (await anext(subscriber))[1].changed == {(0,): Backwards(0, 0)}
            await put(world, 1, 7)
            assert (await anext(subscriber))[1].changed == {(1,): Backwards(7, 1)}
            await until(lambda: hub[entity].solid)
        with pytest.raises(ReplicaError, match="closed"):
            await publishing
        assert not hub[entity].solid and len(hub[entity].value) == 2


async def test_a_hub_is_no_more_solid_than_the_replica_that_is_its_source(world):
    await create(world, rows=1)
    entity = Entity("table", "t")
    async with Hub() as hub, world.engine().replica("t") as rows:
        await world.sql("ALTER TABLE t DROP CHANGEFEED f")
        await until(lambda: rows.error)
        publishing, subscriber = asyncio.create_task(rows.publish_to(hub, entity)), hub.subscriber()
        subscriber.subscribe(entity)
        await anext(subscriber)
        assert not hub[entity].solid
        publishing.cancel()
        await asyncio.wait([publishing])
