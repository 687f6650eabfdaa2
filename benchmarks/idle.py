"""What a process costs while nothing changes, and what it costs to start."""

import asyncio
import contextlib
import functools
from collections import Counter
from collections.abc import Sequence

import attrs

from benchmarks import report
from benchmarks.rig import Rig, until
from benchmarks.sides import Side
from benchmarks.sites import Site, open_site
from benchmarks.trial import Peer
from benchmarks.workloads import CONSUMER, handler

WINDOW_SECONDS = 60.0
_SETTLING_SECONDS = 10


@attrs.frozen
class Estate:
    """Joined views, dealt out to the handlers. Each handler has two source tables of its own."""

    views: int
    handlers: int

    def __str__(self) -> str:
        return f"{self.views} views in {self.handlers} handlers"

    @property
    def sources(self) -> list[str]:
        return [f"{table}{number}" for number in range(self.handlers) for table in ("orders", "customers")]

    @property
    def definitions(self) -> str:
        statements = []
        for number in range(self.handlers):
            orders, customers = f"orders{number}", f"customers{number}"
            views = [f"v{view}" for view in range(number, self.views, self.handlers)]
            statements += [
                f"CREATE ASYNC MATERIALIZED VIEW {view} AS SELECT o.id AS id, o.amount AS amount, c.name AS name"
                f" FROM {orders} AS o INNER JOIN {customers} AS c ON c.id = o.customer_id;"
                for view in views
            ]
            statements.append(handler(f"h{number}", views, [orders, customers]))
        return "\n".join(statements)

    async def load(self, rig: Rig) -> None:
        for number in range(self.handlers):
            await rig.sql(
                f"CREATE TABLE customers{number} (id Int64 NOT NULL, name Text, PRIMARY KEY (id))",
                f"CREATE TABLE orders{number} (id Int64 NOT NULL, customer_id Int64, amount Int64,"
                " INDEX by_customer GLOBAL ON (customer_id), PRIMARY KEY (id))",
                f"UPSERT INTO customers{number} (id, name) VALUES (1, 'Ann'u)",
                f"UPSERT INTO orders{number} (id, customer_id, amount) VALUES (1, 1, 0)",
            )

    async def check(self, rig: Rig) -> None:
        """Waits for a change to reach every view, since a process that has stopped working is quiet too."""
        await rig.sql(*(f"UPDATE orders{number} SET amount = 1" for number in range(self.handlers)))
        async with asyncio.timeout(120):
            for view in range(self.views):
                await until(functools.partial(rig.sql, f"SELECT id FROM v{view} WHERE amount = 1"))


FEW, MANY = Estate(20, 20), Estate(200, 30)


@attrs.frozen
class Cost:
    """`calls` and `messages` are those of a second, by name."""

    start_cpu: float
    load: float
    calls: Counter[str]
    messages: Counter[str]

    @property
    def cells(self) -> list[str]:
        rates = self.calls["ExecuteQuery"], self.calls.total(), self.messages.total()
        return [*map(report.number, (*rates, self.load * 100, self.start_cpu))]


def _most_frequent(rates: Counter[str]) -> str:
    return ", ".join(f"{name} {report.number(rate)}" for name, rate in rates.most_common(5))


async def _is_read(rig: Rig, table: str) -> bool:
    consumer = await rig.driver.topic_client.describe_consumer(f"/local/{table}/feed", CONSUMER, include_stats=True)
    return all(partition.partition_consumer_stats.read_session_id for partition in consumer.partitions)


async def restart(site: Site, estate: Estate, settings: dict[str, object]) -> tuple[Peer, float]:
    """A new process on views that are filled, and its CPU seconds from `running()` until it reads every feed."""
    await estate.load(site.rig)
    await (await site.new_owner(estate.definitions, settings)).call("stop")
    pod = await site.new_pod(estate.definitions, settings)
    before = await pod.call("cpu_seconds")
    await pod.call("start")
    for table in estate.sources:
        await until(functools.partial(_is_read, site.rig, table), pause=0.1)
    return pod, await pod.call("cpu_seconds") - before


async def watch(site: Site, pod: Peer, start_cpu: float, window: float) -> Cost:
    began, cpu = (await site.server.ask("start"))["now"], await pod.call("cpu_seconds")
    await asyncio.sleep(window)
    traffic, cpu = await site.server.ask("traffic"), await pod.call("cpu_seconds") - cpu
    seconds = traffic["now"] - began
    rates = (Counter({name: n / seconds for name, n in traffic[kind].items()}) for kind in ("calls", "messages"))
    return Cost(start_cpu, cpu / seconds, *rates)


async def costs_of(estate: Estate, sides: Sequence[Side], settings: dict[str, object], window: float) -> list[Cost]:
    """The sides start one after the other, and are watched over the same seconds."""
    async with contextlib.AsyncExitStack() as stack:
        sites = [await stack.enter_async_context(open_site(side)) for side in sides]
        started = [(site, *await restart(site, estate, settings)) for site in sites]
        await asyncio.sleep(min(_SETTLING_SECONDS, window))
        costs = await asyncio.gather(*(watch(*each, window) for each in started))
        for site in sites:
            await estate.check(site.rig)
    return costs


async def measure(sides: Sequence[Side], settings: dict[str, object], window: float) -> report.Findings:
    costs = {estate: await costs_of(estate, sides, settings, window) for estate in (FEW, MANY)}
    rows = [(str(estate), side.name, cost) for estate in costs for side, cost in zip(sides, costs[estate], strict=True)]
    head = ["Queries a second", "Calls a second", "Messages a second", "Per cent of a core", "CPU seconds to start"]
    tables = (
        report.table(["Idle", "Code", *head], ([*names, *cost.cells] for *names, cost in rows)),
        report.table(
            ["Idle", "Code", "Most frequent calls, a second", "Messages to and from the server, a second"],
            ([*names, _most_frequent(cost.calls), _most_frequent(cost.messages)] for *names, cost in rows),
        ),
    )
    few, (many, *released) = costs[FEW][0], costs[MANY]
    checks: list[report.Check] = [
        ("Idle: queries a second", str(FEW), few.calls["ExecuteQuery"], 1, ""),
        ("Idle: calls a second", str(MANY), many.calls.total(), 10, ""),
        ("Idle: per cent of a core", str(MANY), many.load * 100, 5, ""),
        *(("Start: CPU over the release's", str(MANY), many.start_cpu / old.start_cpu, 1 / 3, "") for old in released),
    ]
    return report.Findings("\n\n".join(tables), checks)
