"""Rows that stand in each other's way: under one computed key, or in a unique index. And what parked keys cost."""

import hashlib

import pytest

from tests.world import script, until

TABLE = "CREATE TABLE t (id Int64 NOT NULL, n Int64, note Utf8, PRIMARY KEY (id))"
PLAIN = script(v="SELECT t.id AS id, t.n AS n FROM t AS t")
TENS = script(v="SELECT t.id AS id, #[ t.id / 10 ]# AS k FROM t AS t WHERE #[ t.n = 1 ]#")
BOTH_MODES = pytest.mark.parametrize("mode", [{}, {"job.shared": True}], ids=["exclusive", "shared"])


def unique_view(n="Int64", more=""):
    return f"CREATE TABLE v (id Int64 NOT NULL, n {n}, {more} INDEX u GLOBAL UNIQUE SYNC ON (n), PRIMARY KEY (id))"


async def problems(engine):
    return {problem.code: problem for problem in (await engine.validate()).problems}


@BOTH_MODES
async def test_main_rows_that_share_a_computed_key_leave_each_others_row_alone(world, mode):
    await world.sql(TABLE, "UPSERT INTO t (id, n) VALUES (10, 0), (11, 1), (20, 1), (21, 0), (30, 1), (31, 1)")
    async with world.running(TENS, {"view.v.key": "k"} | mode) as engine:
        await world.sql("DELETE FROM t WHERE n = 0")
        [loser] = (await engine.caught_up()).parked
        assert loser.key in [(30,), (31,)]
        await world.assert_converges(engine)
        for gone, heir in ((30, 31), (31, 30)):
            await world.sql("UPSERT INTO t (id, n) VALUES (30, 1), (31, 1)", f"DELETE FROM t WHERE id = {gone}")
            assert (await engine.caught_up()).ok
            assert await world.rows("v", "id") == [(11,), (20,), (heir,)]


@BOTH_MODES
async def test_such_a_view_starts_without_its_index_and_setup_adds_it_with_a_scan(world, mode, caplog):
    await world.sql(
        TABLE,
        "CREATE TABLE v (k Int64, id Int64 NOT NULL, PRIMARY KEY (k))",
        "UPSERT INTO t (id, n) VALUES (11, 1), (12, 0), (20, 1)",
        "UPSERT INTO v (k, id) VALUES (1, 11)",  # The row of 20 was lost while the key passed for one-to-one.
    )
    engine = world.engine(TENS, mode)
    await engine.setup(feeds_only=True)
    async with engine.running():
        await world.sql("DELETE FROM t WHERE id = 12")
        await engine.caught_up()
        assert "which two main keys may share" in caplog.text
        assert await world.rows("v", "id") == [(11,)]
        assert any("ADD INDEX" in statement for statement in await engine.setup())
        await world.assert_converges(engine)
        assert await problems(engine) == {}


@pytest.mark.parametrize(
    ("key", "is_proved"),
    [
        ("t.id + 1000", True),
        ("'order-'u || CAST(t.id AS Utf8)", True),
        ("Unwrap(CAST(t.id AS Uint64))", True),
        ("CAST(t.id AS Uint64)", False),
        ("t.id % 7", False),
        ("Substring(CAST(t.id AS String), 0, 2)", False),
    ],
)
async def test_a_computed_key_without_the_main_key_is_a_warning_unless_it_is_proved(world, key, is_proved):
    await world.sql(TABLE)
    engine = world.engine(script(v=f"SELECT #[ {key} ]# AS k, t.n AS n FROM t AS t"))
    await engine.setup()
    report = (await engine.validate()).judged(strict=True)
    assert report.ok == is_proved
    assert is_proved or "add the outputs t.id AS id" in report.problems[0].fix


@BOTH_MODES
@pytest.mark.parametrize("n", ["Int64", "Int64 NOT NULL"])
async def test_values_shift_and_rotate_under_a_unique_index(world, mode, n):
    await world.sql(TABLE, unique_view(n))
    await world.fill("t", 300, id="n", n="n")
    async with world.running(PLAIN, mode) as engine:
        for change in ("n + 1", "(n + 7) % 300", "299 - n"):
            await world.sql(f"UPDATE t SET n = {change}")
            assert (await engine.caught_up()).ok
            await world.assert_converges(engine)


async def test_rotating_values_converge_with_no_wait_and_keep_other_columns(world):
    await world.sql(TABLE, unique_view(more="own Text,"))
    await world.fill("t", 20, id="n", n="n")
    async with world.running(PLAIN):
        await world.sql("UPDATE v SET own = 'mine'u", "UPDATE t SET n = (n + 1) % 20")

        async def converged():
            return not await world.differences(PLAIN)

        await until(converged)
        assert set(await world.rows("v", "own")) == {("mine",)}


@BOTH_MODES
async def test_a_real_duplicate_is_parked_and_both_rows_stay(world, mode):
    await world.sql(TABLE, unique_view("Int64 NOT NULL"))
    await world.fill("t", 5, id="n", n="n")
    async with world.running(PLAIN, mode) as engine:
        await world.sql("UPSERT INTO t (id, n) VALUES (1, 2), (3, 30)")
        [parked] = (await engine.caught_up()).parked
        assert parked.key == (1,)
        assert "[2] has the same value in the unique index u" in parked.error
        assert await world.rows("v") == [(0, 0), (1, 1), (2, 2), (3, 30), (4, 4)]
        await world.sql("DELETE FROM t WHERE id = 2")
        await world.assert_converges(engine)


@BOTH_MODES
async def test_values_rotate_under_an_index_with_a_column_that_the_view_does_not_write(world, mode):
    await world.sql(TABLE, unique_view(more="own Int64 DEFAULT 1,").replace("ON (n)", "ON (own, n)"))
    await world.fill("t", 24, id="n", n="n")
    async with world.running(PLAIN, mode) as engine:
        await world.sql("UPDATE t SET n = (n + 1) % 24")
        assert (await engine.caught_up()).ok
        await world.assert_converges(engine)
        assert set(await world.rows("v", "own")) == {(1,)}


async def test_duplicates_are_retried_together_although_no_view_key_tells_its_main_key(world):
    await world.sql(TABLE, unique_view().replace("id Int64", "id Text"))
    await world.fill("t", 150, id="n", n="0")
    async with world.running(PLAIN.replace("t.id AS", "#[ 'u'u || CAST(t.id AS Utf8) ]# AS")) as engine:
        world.server.queries.clear()
        await world.sql("UPSERT INTO t (id, n) VALUES (500, 500)")
        assert len((await engine.caught_up()).parked) == 149
        assert len(world.server.queries.matching("/local/t`")) < 149


FAILING = script(v="SELECT t.id AS id, #[ Unwrap(t.n) ]# AS n FROM t AS t")


async def test_a_wait_does_not_pay_for_parked_keys(world):
    async def queries_of_a_wait():
        world.server.queries.clear()
        parked = (await engine.caught_up()).parked
        return len(parked), len(world.server.queries.matching("/local/t`"))

    await world.sql(TABLE)
    await world.fill("t", 150, id="n")
    async with world.running(FAILING) as engine:
        count, queries = await queries_of_a_wait()
        assert count == 150
        assert queries < 30
        with world.faults.hold_feed("t/feed"):
            await world.sql("UPDATE t SET n = 1")
            assert await engine.retry_parked("v") == []


async def test_nor_does_it_repeat_a_search_for_extra_rows_that_they_fail(world):
    await world.sql(TABLE, "CREATE TABLE v (n Int64, PRIMARY KEY (n))")
    await world.fill("t", 40, id="n")
    async with world.running(FAILING.replace("t.id AS id, ", "")) as engine:
        await world.sql("UPSERT INTO v (n) VALUES (99)")
        await engine.scan("v")
        world.server.queries.clear()
        assert len((await engine.caught_up()).parked) == 40
        assert len(world.server.queries.matching("/local/t`")) < 30
        await world.sql("UPDATE t SET n = id")
        await world.assert_converges(engine)


def parked_id(id):
    return hashlib.sha256(f"default\n[{id}]".encode()).hexdigest()[:32]


async def test_many_keys_that_were_parked_in_passing_are_mended_by_one_wait(world):
    await world.sql(TABLE)
    await world.fill("t", 60, id="n", n="n")
    async with world.running(PLAIN):
        pass
    await world.sql(
        "DELETE FROM v WHERE id > 0",
        *(
            "UPSERT INTO `mv/parked` (view_path, id, route, main_key, key_types, error, parked_at) VALUES"
            f" ('{world.database}/v'u, '{parked_id(id)}'u, 'default'u, '[{id}]'u,"
            " 'Int64'u, 'INTERNAL_ERROR'u, CurrentUtcTimestamp())"
            for id in range(1, 60)
        ),
    )
    async with world.running(PLAIN) as engine:
        assert await engine.parked() == []
        await world.assert_converges(engine)
