"""What one change costs in a top ten, a subquery and a document, in the server's own counts of rows; and the clock.

The server shares the engine's process, since no CPU is measured.
"""

import asyncio
import contextlib
import datetime as dt
import functools
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from statistics import median
from typing import Any

import attrs

from benchmarks import nested_workloads, report
from benchmarks.nested_workloads import Case
from benchmarks.rig import Rig, connect, until
from benchmarks.workloads import expect
from materializer import Materializer
from materializer.testing import LocalServer

Settings = Mapping[str, object]
QUIET_SECONDS = 1.0
"""Longer than the engine waits before it deletes a change's notices."""
LAG_SECONDS = 5
CROSSING = 100


@attrs.frozen
class Cost:
    """Rows of the sources, the helper tables and the view are `data`; those of all other tables are `control`."""

    data: int
    control: int
    written: int

    @classmethod
    def of(cls, queries: Iterable[Any]) -> "Cost":
        data = control = written = 0
        for query in queries:
            data += sum(rows for table, rows in query.rows_read.items() if _is_data(table))
            control += sum(rows for table, rows in query.rows_read.items() if not _is_data(table))
            written += query.rows_written.get("v", 0)
        return cls(data, control, written)

    @property
    def read(self) -> int:
        return self.data + self.control

    def __str__(self) -> str:
        return f"{self.data} + {self.control}"


def _is_data(table: str) -> bool:
    return not table.startswith("mv/") or table.startswith("mv/helpers/")


@contextlib.asynccontextmanager
async def _keeping(
    query: str, load: Callable[[Rig], Awaitable[None]], settings: Settings
) -> AsyncIterator[tuple[LocalServer, Rig, Materializer]]:
    async with LocalServer(cdc_delay=0) as server, connect(server.url) as rig:
        await load(rig)
        engine = rig.engine(f"CREATE MATERIALIZED VIEW v AS {query};", {"job.scan.rate": 10**9, **settings})
        await engine.setup()
        async with engine.running():
            await engine.caught_up(timeout=None)
            yield server, rig, engine


async def _quiet(server: LocalServer) -> None:
    seen = None
    while seen != (seen := sum(any(map(_is_data, {*q.rows_read, *q.rows_written})) for q in server.queries)):
        await asyncio.sleep(QUIET_SECONDS)


async def _cost_of(statement: str, server: LocalServer, rig: Rig, engine: Materializer) -> Cost:
    """All that follows the statement. `caught_up` proves that nothing was left, but its own polling is not counted."""
    with server.faults.hold_feed():
        await rig.sql(statement)
        server.queries.clear()
    await _quiet(server)
    control = Cost.of(server.queries).control
    await engine.caught_up(timeout=None)
    return attrs.evolve(Cost.of(server.queries), control=control)


async def _checked_rows(case: Case, rig: Rig) -> dict[object, object]:
    due, found = [[tuple(row.values()) for row in await rig.sql(query)] for query in (case.due, case.found)]
    if sorted(found) != sorted(case.expected(due)):
        raise AssertionError(f"the view has {found}, where {case.expected(due)} is due")
    return {row[0]: row for row in found}


async def _play(case: Case, size: int, settings: Settings) -> dict[str, tuple[Cost, int]]:
    """For each change, its cost and the number of view rows that it alters."""
    costs = {}
    async with _keeping(case.query, functools.partial(case.load, size=size), settings) as (server, rig, engine):
        await _quiet(server)
        before = await _checked_rows(case, rig)
        for title, statement in case.changes(size).items():
            cost = await _cost_of(statement, server, rig, engine)
            after = await _checked_rows(case, rig)
            costs[title] = cost, sum(before.get(key) != after.get(key) for key in before | after)
            before = after
    return costs


async def measure_case(case: Case, scale: int, settings: Settings) -> report.Findings:
    sizes = case.least, case.size * scale, case.size * scale * 10
    runs = {size: await _play(case, size, settings) for size in sizes}
    least, checks = runs[case.least], []
    for size in sizes[1:]:
        run = runs[size]
        if case.most_rows:
            most = max(cost.read for cost, _ in run.values())
            checks.append((f"{case.title}: most rows read for a change", f"{size:,}", most, case.most_rows, ""))
        else:
            more = max(cost.data - least[title][0].data for title, (cost, _) in run.items())
            checks.append(
                (f"{case.title}: rows read beyond those with {case.least} {case.unit}", f"{size:,}", more, 0, "")
            )
        needless = sum(cost.written for cost, altered in run.values() if not altered)
        checks.append((f"{case.title}: view rows written when no output changes", f"{size:,}", needless, 0, ""))
    head = [case.title, *(f"Read, {size:,} {case.unit}" for size in sizes), "View rows altered", "Written"]
    rows = [
        [title, *(str(run[title][0]) for run in runs.values()), str(altered), str(cost.written)]
        for title, (cost, altered) in runs[sizes[-1]].items()
    ]
    return report.Findings(report.table(head, rows), checks)


def _leaving_at(moment: float) -> str:
    """YQL for the time of a visit that is a day old at this moment."""
    return f"CAST({round((moment - dt.timedelta(days=1).total_seconds()) * 1e6)} AS Timestamp)"


async def _load_visits(rig: Rig, size: int) -> None:
    """Half are in the view and half are not, and none is within an hour of crossing."""
    await rig.sql("CREATE TABLE visits (id Int64 NOT NULL, seen Timestamp, PRIMARY KEY (id))")
    distance = "(Interval('PT1H') + Interval('PT0.001S') * n) * (n % 2 * 2 - 1)"
    await rig.fill("visits", size, id="n", seen=f"{_leaving_at(time.time())} + {distance}")


async def _add_visits(rig: Rig, engine: Materializer, first: int, count: int, step: float) -> list[float]:
    """Puts rows in the view that will soon leave it, `step` seconds apart. It returns the moments."""
    start = time.time() + LAG_SECONDS
    seen = f"{_leaving_at(start)} + Interval('PT{step}S') * (n - {first})"
    await rig.fill("visits", count, first, id="n", seen=seen)
    await engine.caught_up(timeout=None)
    if time.time() >= start:
        raise RuntimeError("the machine is too busy to time the clock")
    return [start + step * number for number in range(count)]


async def _written(server: LocalServer, rows: int) -> float:
    """The moment at which the view has had so many writes."""
    while server.queries.rows_written["v"] < rows:
        await asyncio.sleep(0.005)
    return time.time()


def _ticks(server: LocalServer) -> Iterator[Cost]:
    """All that was read from each look at the database's time to the next."""
    queries = list(server.queries)
    starts = [at for at, query in enumerate(queries) if "AS present" in query.text]
    return (Cost.of(queries[start:end]) for start, end in itertools.pairwise(starts))


async def _play_clock(size: int, settings: Settings) -> tuple[list[float], Cost, Cost]:
    """The lags of 40 rows, the cost of a tick in which no row crosses, and that of one in which many do."""
    query = "SELECT id, seen FROM visits WHERE seen > CurrentUtcTimestamp() - INTERVAL '1' DAY"
    async with _keeping(query, functools.partial(_load_visits, size=size), settings) as (server, rig, engine):
        moments = await _add_visits(rig, engine, size, 40, 0.37)
        server.queries.clear()
        lags = [await _written(server, number) - moment for number, moment in enumerate(moments, 1)]
        await _add_visits(rig, engine, size + len(moments), CROSSING, 0)
        server.queries.clear()

        async def has_idled_since() -> bool:
            return any(tick.written for tick in list(_ticks(server))[:-1])

        await until(has_idled_since, pause=0.2)
        *_, busy, idle = _ticks(server)
        await expect(rig, size // 2, "TRUE")
    if min(lags) < 0 or (busy.written, idle.written) != (CROSSING, 0):
        raise AssertionError(f"rows left the view at the wrong times: {lags}, {busy!r}, {idle!r}")
    return lags, idle, busy


async def measure_clock(scale: int, settings: Settings) -> report.Findings:
    rows, checks = [], []
    for size in (10_000 * scale, 100_000 * scale):
        lags, idle, busy = await _play_clock(size, settings)
        rows.append([f"{size:,} rows", f"{median(lags):.2f}", f"{max(lags):.2f}", str(idle), str(busy)])
        checks.append(("The clock: longest lag, s", f"{size:,}", max(lags), LAG_SECONDS, ""))
    head = ["The clock", "Median lag, s", "Longest, s", "Read in a tick", f"Read when {CROSSING} rows cross"]
    return report.Findings(report.table(head, rows), checks)


MEASURES: dict[str, Callable[[int, Settings], Awaitable[report.Findings]]] = {
    "top-ten": functools.partial(measure_case, nested_workloads.TopTen()),
    "limit": functools.partial(measure_case, nested_workloads.Limit()),
    "leaderboard": functools.partial(measure_case, nested_workloads.Leaderboard()),
    "exists": functools.partial(measure_case, nested_workloads.Exists()),
    "count": functools.partial(measure_case, nested_workloads.Count()),
    "document": functools.partial(measure_case, nested_workloads.Document()),
    "clock": measure_clock,
}
