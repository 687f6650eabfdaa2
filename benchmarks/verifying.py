"""The CPU that `verify` takes in its own process on a right view. All sides read the same tables of one server."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence

import attrs

from benchmarks import report
from benchmarks.rig import Rig
from benchmarks.sides import CURRENT, Side
from benchmarks.sites import open_site
from benchmarks.trial import peer
from benchmarks.workloads import Shop, definitions

ROWS = 100_000
_ROW_BY_ROW = "row by row"
_TO_MANY = (
    "SELECT c.id AS customer_id, o.id AS id, c.name AS name, o.amount AS amount, o.note AS note"
    " FROM customers AS c INNER JOIN orders AS o ON o.customer_id = c.id"
)
_GROUPED = (
    "CREATE MATERIALIZED VIEW v AS SELECT customer_id, COUNT(*) AS n, SUM(amount) AS amount, MAX(placed) AS latest"
    " FROM orders GROUP BY customer_id;"
)


@attrs.frozen
class Case:
    """A view over the shop. With no `prefill`, the engine fills it. One that `is_released` also runs in the release."""

    name: str
    definitions: str
    prefill: Callable[[Rig], Awaitable[object]] | None = None
    is_released: bool = False


CASES = (
    Case("Join", Shop.definitions, Shop().prefill, is_released=True),
    Case(
        "One-to-many",
        definitions(_TO_MANY, "customers", "orders"),
        lambda rig: rig.sql(f"UPSERT INTO v {_TO_MANY}"),
    ),
    Case("Grouped", _GROUPED),
)


async def costs_of(case: Case, released: Sequence[Side], rows: int) -> dict[str, tuple[float, int]]:
    """By the way of comparing: the CPU seconds of one call, and the rows that the server has read for it."""
    ways = [("checksums", CURRENT, True), (_ROW_BY_ROW, CURRENT, False)]
    ways += [(side.name, side, True) for side in released if case.is_released]
    costs = {}
    async with contextlib.AsyncExitStack() as stack:
        site = await stack.enter_async_context(open_site(CURRENT))
        await Shop().load(site.rig, rows)
        if case.prefill:
            await site.rig.engine(case.definitions).setup()
            await case.prefill(site.rig)
        else:
            await (await site.new_owner(case.definitions, {"job.scan.rate": 10**9})).call("stop")
        checked = set()
        for name, side, sifts in ways:
            pod = await stack.enter_async_context(peer("pod", site.rig.url, side=side))
            await pod.call("configure", case.definitions, {}, sifts)
            await pod.call("validate")  # The parser's tables are built once in a process.
            await site.server.ask("start")
            before = await pod.call("cpu_seconds")
            checked.add(await pod.call("verify", "v"))
            costs[name] = await pod.call("cpu_seconds") - before, (await site.server.ask("read"))["rows_read"]
    if len(checked) != 1 or not min(checked):
        raise AssertionError(f"{case.name}: the sides have checked {checked} rows")
    return costs


async def measure(sides: Sequence[Side], scale: int) -> report.Findings:
    rows = ROWS * scale
    lines = []
    checks: list[report.Check] = []
    for case in CASES:
        costs = await costs_of(case, sides[1:], rows)
        ours = costs["checksums"][0]
        for name, (seconds, read) in costs.items():
            lines.append([case.name, name, *map(report.number, (seconds, seconds / ours, read / rows))])
        other, (theirs, _) = costs.popitem()
        checks.append((f"Verify, {case.name.lower()}: CPU over that of {other}", f"{rows:,}", ours / theirs, 0.1, ""))
    head = ["Verify", "By", "CPU seconds", "Times that of checksums", "Rows read for each order"]
    return report.Findings(report.table(head, lines), checks)
