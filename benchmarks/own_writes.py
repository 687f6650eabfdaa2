"""How soon a process can read its own write: `sync_rows` in the owner and in a standby, and many waits at once."""

import asyncio
import contextlib
import random
from collections.abc import Sequence
from statistics import median

import attrs

from benchmarks import report
from benchmarks.sides import CURRENT, Side
from benchmarks.sites import Site, open_site
from benchmarks.trial import Peer
from benchmarks.workloads import Shop, handler

ROUNDS = 9
WAITS = 200
_ORDERS = 100
_ROLES = ("owner", "standby")
_JOIN = """CREATE ASYNC MATERIALIZED VIEW {} AS SELECT o.id AS id, o.amount AS amount, c.name AS name
  FROM orders AS o INNER JOIN customers AS c ON c.id = o.customer_id;"""
_TWO_VIEWS = f"""{_JOIN.format("below")}
CREATE ASYNC MATERIALIZED VIEW v AS SELECT b.id AS id, b.amount AS amount, b.name AS name FROM below AS b;"""
_GROUPED = """CREATE MATERIALIZED VIEW v AS SELECT c.id AS id, COUNT(*) AS orders, SUM(o.amount) AS amount
  FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY c.id;"""


@attrs.frozen
class Shape:
    """In its view `v`, the row with an order's `id` shows that order's `amount`."""

    title: str
    definitions: str
    is_released: bool = True


SHAPES = (
    Shape("A join", _JOIN.format("v") + handler("h", ["v"], ["orders", "customers"])),
    Shape("A view over a view", _TWO_VIEWS + handler("h", ["below", "v"], ["orders", "customers", "below"])),
    Shape(
        "The same in two handlers",
        _TWO_VIEWS + handler("h", ["below"], ["orders", "customers"]) + handler("above", ["v"], ["below"]),
    ),
    Shape("A grouped view", _GROUPED, is_released=False),
)


async def owner_and_standby(site: Site, shape: Shape, settings: dict[str, object]) -> dict[str, Peer]:
    await Shop().load(site.rig, _ORDERS)
    owner = await site.new_owner(shape.definitions, settings)
    standby = await site.new_pod(shape.definitions, settings)
    await standby.call("start")
    return dict(zip(_ROLES, (owner, standby), strict=True))


async def delay_of_write(site: Site, pod: Peer, amount: int) -> float:
    parameters = {"$id": (order := amount % _ORDERS), "$amount": amount}
    await site.rig.sql("UPDATE orders SET amount = $amount WHERE id = $id", parameters=parameters)
    seconds = await pod.call("sync_row", "orders", order)
    if not await site.rig.sql("SELECT id FROM v WHERE id = $id AND amount = $amount", parameters=parameters):
        raise AssertionError(f"{site.side.name}: sync_rows returned before order {order} was in the view")
    return seconds


async def cost_of_waits(site: Site, role: str, pod: Peer) -> list[str]:
    await site.server.ask("start")
    seconds = await pod.call("caught_up", WAITS)
    traffic = await site.server.ask("traffic")
    streams, calls = (sum(traffic[kind].values()) for kind in ("streams", "calls"))
    return [role, site.side.name, f"{streams:,}", f"{calls:,}", report.number(seconds)]


async def measure(sides: Sequence[Side], settings: dict[str, object], rounds: int) -> report.Findings:
    delay_rows, wait_rows, checks = [], [], []
    pauses, amounts = random.Random(0), iter(range(10**6, 10**7))
    for shape in SHAPES:
        async with contextlib.AsyncExitStack() as stack:
            able = [side for side in sides if shape.is_released or side is CURRENT]
            sites = [await stack.enter_async_context(open_site(side)) for side in able]
            pods = {site: await owner_and_standby(site, shape, settings) for site in sites}
            delays: dict[tuple[Site, str], list[float]] = {(site, role): [] for site in sites for role in _ROLES}
            for _ in range(1 + rounds):
                for (site, role), seconds in delays.items():
                    # Or else each write would come at the same point between two barriers, or two polls.
                    await asyncio.sleep(pauses.uniform(0.1, 0.4))
                    seconds.append(await delay_of_write(site, pods[site][role], next(amounts)))
            for site in sites:
                owner, standby = (median(delays[site, role][1:]) * 1000 for role in _ROLES)
                delay_rows.append([shape.title, site.side.name, *map(report.number, (owner, standby, standby / owner))])
                if site.side is CURRENT:
                    checks.append(("A standby's `sync_rows` over the owner's", shape.title, standby / owner, 10, ""))
                if shape is SHAPES[0]:
                    wait_rows += [await cost_of_waits(site, role, pod) for role, pod in pods[site].items()]
    tables = (
        report.table(["`sync_rows` for", "Code", "Owner, ms", "Standby, ms", "Ratio"], delay_rows),
        report.table([f"{WAITS} calls of `caught_up` in the", "Code", "Streams opened", "Calls", "Seconds"], wait_rows),
    )
    return report.Findings("\n\n".join(tables), checks)
