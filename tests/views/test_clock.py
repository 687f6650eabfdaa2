"""Views that compare a column with the present time."""

import contextlib
import datetime as dt

import pytest

from tests.views.grouped import SALES, helper, view
from tests.world import until

NOON = dt.datetime(2024, 3, 10, 12)
HOUR = dt.timedelta(hours=1)
LAST_DAY = "at > CurrentUtcTimestamp() - INTERVAL '1' DAY"
RECENT = view(f"SELECT id FROM sales WHERE {LAST_DAY}")
ONLY_ON_REQUEST = {"job.clock.lag.seconds": 3600}
VISITS = "CREATE TABLE visits (id Int64 NOT NULL, shop Utf8, at Timestamp, until Datetime, day Date, PRIMARY KEY (id))"

# Each condition, and the same in Python.
FORMS = {
    LAST_DAY: lambda row, now: row.at > now - 24 * HOUR,
    "NOW() - at <= INTERVAL '90' MINUTE": lambda row, now: now - row.at <= 1.5 * HOUR,
    "at + Interval('PT2H') >= CurrentUtcDatetime() OR id = 0": lambda row, now: row.at + 2 * HOUR >= now or row.id == 0,
    "CURRENT_TIMESTAMP BETWEEN at AND until": lambda row, now: row.at <= now <= row.until,
    "CAST(at AS Date) = CURRENT_DATE": lambda row, now: row.at.date() == now.date(),
    "NOT (day < CURRENT_DATE - INTERVAL '1' DAY)": lambda row, now: row.day >= (now - 24 * HOUR).date(),
    "day > NOW()": lambda row, now: row.day > now.date(),
    "DATE_TRUNC('hour', at) - INTERVAL '1' HOUR != DATE_TRUNC('day', NOW(), 'Asia/Tokyo')": lambda row, now: (
        row.at.replace(minute=0) - HOUR != (now + 9 * HOUR).replace(hour=0, minute=0) - 9 * HOUR
    ),
}


class Visit:
    def __init__(self, number):
        self.id = number
        self.shop = "ab"[number % 2]
        self.at = NOON + (number - 60) * HOUR / 2
        self.until = self.at + 3 * HOUR
        self.day = self.at.date()


def literal(moment):
    return f"Timestamp('{moment.isoformat()}Z')"


async def add_sales(world, *moments):
    rows = ", ".join(f"({number}, {literal(moment)})" for number, moment in enumerate(moments))
    await world.sql(SALES, f"UPSERT INTO sales (id, at) VALUES {rows}")


async def ids(world, table="v"):
    return sorted(row["id"] for row in await world.sql(f"SELECT id FROM {table}"))


async def test_each_form_follows_the_time_with_no_write(world):
    visits = [Visit(number) for number in range(130)]
    at = f"{literal(visits[0].at)} + Interval('PT30M') * n"
    shops = (
        "CREATE TABLE shops (shop Utf8 NOT NULL, PRIMARY KEY (shop))",
        "UPSERT INTO shops (shop) VALUES ('a'u), ('b'u)",
    )
    await world.sql(VISITS, *shops)
    columns = {"at": at, "until": f"CAST({at} + Interval('PT3H') AS Datetime)", "day": f"CAST({at} AS Date)"}
    await world.fill("visits", len(visits), id="n", shop="IF(n % 2 = 0, 'a'u, 'b'u)", **columns)
    views = {f"v{number}": f"SELECT id FROM visits WHERE {form}" for number, form in enumerate(FORMS)}
    views["counts"] = (
        f"SELECT shop, COUNT(*) FILTER (WHERE {LAST_DAY}) AS n FROM visits WHERE at <= NOW() GROUP BY shop"
    )
    views["ended"] = "SELECT shop FROM visits GROUP BY shop HAVING MAX(at) < NOW()"
    latest = "SELECT MAX(at) FROM visits v WHERE v.shop = p.shop AND p.shop > 'a' HAVING MIN(at) < NOW()"
    views["b_ended"] = f"SELECT shop FROM shops p WHERE ({latest}) < NOW()"
    joined = "FROM shops p LEFT JOIN visits v ON v.shop = p.shop GROUP BY p.shop"
    views["joined"] = f"SELECT p.shop, COUNT_IF(v.at <= NOW() AND NOW() - v.at < INTERVAL '1' DAY) AS n {joined}"
    world.set_time(NOON)
    definitions = "".join(f"CREATE MATERIALIZED VIEW {name} AS {query};" for name, query in views.items())
    async with world.running(definitions, ONLY_ON_REQUEST | {"job.apply.threads": 1}) as engine:
        assert not [each for each in (await engine.validate()).problems if each.severity != "note"]
        for hours in (0, 0.25, 0.5, 3, 11.75, 12, 34.25, 60):
            world.set_time(now := NOON + hours * HOUR)
            world.server.queries.clear()
            await engine.caught_up()
            assert not world.server.queries.scans["visits"]
            for number, (form, holds) in enumerate(FORMS.items()):
                assert await ids(world, f"v{number}") == [row.id for row in visits if holds(row, now)], (form, now)
            counts = [(shop, sum(v.shop == shop and now - 24 * HOUR < v.at <= now for v in visits)) for shop in "ab"]
            assert await world.rows("counts", "shop, n") == await world.rows("joined", "shop, n") == counts
            ended = [(shop,) for shop in "ab" if max(v.at for v in visits if v.shop == shop) < now]
            assert await world.rows("ended", "shop") == ended
            assert await world.rows("b_ended", "shop") == [row for row in ended if row == ("b",)]


async def test_a_row_leaves_by_the_real_clock_with_nobody_waiting(world):
    await world.sql(SALES)
    async with world.running(RECENT, {"job.clock.lag.seconds": 0.2}):
        soon = "CurrentUtcTimestamp() - Interval('P1D') + Interval('PT2S')"
        await world.sql(f"UPSERT INTO sales (id, at) VALUES (1, {soon}), (2, CurrentUtcTimestamp())")
        await until(lambda: ids(world))

        async def has_left():
            return await ids(world) == [2]

        await until(has_left)


async def test_only_the_rows_that_cross_are_read(world):
    await world.sql(SALES)
    await world.fill("sales", 500, id="n", at=f"{literal(NOON - 24 * HOUR)} + Interval('PT1M') * n")
    world.set_time(NOON)
    async with world.running(RECENT, ONLY_ON_REQUEST) as engine:
        world.set_time(NOON + dt.timedelta(minutes=3))
        world.server.queries.clear()
        await engine.caught_up()
        # Four rows lie on or between the bounds. Each is read once for its key, and once for the view.
        assert world.server.queries.rows_read["sales"] == 8
        assert await ids(world) == list(range(4, 500))


async def test_a_server_whose_clock_is_behind_brings_no_row_back(world):
    await add_sales(world, NOON - 25 * HOUR, NOON)
    world.set_time(NOON)
    async with world.running(RECENT, ONLY_ON_REQUEST) as engine:
        world.faults.set_time(NOON - 2 * HOUR, lambda text: "AS present" in text or "/sales" in text)
        await world.sql(f"UPSERT INTO sales (id, at) VALUES (2, {literal(NOON - 25 * HOUR)})")
        await engine.caught_up()
        assert await ids(world) == [1]


async def test_rows_that_cross_around_a_stop_are_not_lost(world):
    await add_sales(world, NOON - 23 * HOUR, NOON - 22 * HOUR, NOON)
    world.set_time(NOON)
    async with world.running(RECENT, {"job.clock.lag.seconds": 0.1}) as engine:
        # The stored time is raised, and the process ends before it has written the row that has crossed.
        failing = world.faults.fail_queries("DELETE FROM `/local/v`", "UNAVAILABLE", times=None)
        world.set_time(NOON + 1.5 * HOUR)
        await failing.wait()
    failing.lift()
    world.set_time(NOON + 3 * HOUR)
    async with engine.running():
        await engine.caught_up()
        assert await ids(world) == [2]


@pytest.mark.parametrize("is_running", [True, False])
async def test_verify_minds_the_clock(world, is_running):
    await add_sales(world, NOON - 23 * HOUR, NOON)
    world.set_time(NOON)
    async with contextlib.AsyncExitStack() as stack:
        engine = await stack.enter_async_context(world.running(RECENT, ONLY_ON_REQUEST))
        if not is_running:
            await stack.aclose()
            engine = world.engine(RECENT, ONLY_ON_REQUEST)
        world.set_time(NOON + 0.5 * HOUR)
        assert (await engine.verify("v")).ok
        world.set_time(NOON + 2 * HOUR)
        if not is_running:
            [difference] = (await engine.verify("v")).examples
            assert "clock stands at 2024-03-10T12:00:00Z" in str(difference)
        assert (await engine.verify("v", repair=not is_running)).ok
        assert await ids(world) == [1]


async def test_a_clock_that_has_jumped_ahead_is_reported_and_set_back(world, caplog):
    await add_sales(world, NOON - 30 * HOUR, NOON)
    world.set_time(NOON + 1000 * HOUR)
    async with world.running(RECENT, ONLY_ON_REQUEST) as engine:
        world.set_time(NOON)
        [difference] = (await engine.verify("v")).examples
        assert "far ahead" in str(difference) and "its clock is far ahead" in caplog.text
        assert await ids(world) == []
        assert (await engine.verify("v", repair=True)).ok
        assert await ids(world) == [1]


async def test_a_lost_clock_is_made_again_with_a_scan(world):
    await add_sales(world, NOON - 23 * HOUR, NOON)
    world.set_time(NOON)
    async with world.running(RECENT, ONLY_ON_REQUEST) as engine:
        await world.sql(f"DELETE FROM `{await helper(world, 'clock1')}`")
        world.set_time(NOON + 2 * HOUR)
        await engine.caught_up()
        assert await ids(world) == [1]


async def test_other_uses_of_the_present_time_are_refused_in_plain_sql_and_warned_of_in_the_java_form(world):
    await world.sql(VISITS)
    for query in (
        "SELECT id FROM visits WHERE EXTRACT(HOUR FROM NOW()) = id",
        "SELECT id FROM visits WHERE at + (until - at) > NOW()",
        "SELECT id FROM visits WHERE at > NOW() - Interval('PT1H') * id",
        "SELECT id FROM visits WHERE at > DateTime::MakeTimestamp(DateTime::ShiftMonths(NOW(), -1))",
        "SELECT id FROM visits WHERE day + INTERVAL '1' HOUR > NOW()",
        "SELECT id FROM visits WHERE NOW() > TIMESTAMP '2024-01-01 00:00:00'",
        "SELECT id FROM visits WHERE day IN (CURRENT_DATE)",
        "SELECT id FROM visits WHERE #[ visits.at > CurrentUtcTimestamp() ]#",
        "SELECT COUNT(*) FILTER (WHERE day IN (CURRENT_DATE)) AS n FROM visits",
        "SELECT 1 AS n FROM (SELECT at FROM visits UNION ALL SELECT DATE '2030-01-01' FROM visits) u WHERE at > NOW()",
        "SELECT id FROM visits ORDER BY NOW() - at LIMIT 3",
    ):
        codes = [
            each.code for each in (await world.engine(view(query)).validate()).problems if each.severity == "error"
        ]
        assert [code for code in codes if not code.startswith("missing-")] == ["volatile-condition"], query
    java_form = f"CREATE ASYNC MATERIALIZED VIEW v AS SELECT id FROM visits WHERE {LAST_DAY};"
    assert "volatile-expression" in [each.code for each in (await world.engine(java_form).validate()).problems]
