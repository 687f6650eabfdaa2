"""The views that `benchmarks.groups` measures. Their baseline recomputes each group that a record's images name."""

import math
from typing import Any, ClassVar

from benchmarks.rig import Rig
from benchmarks.workloads import Shop, Workload, definitions

_JOIN = "INNER JOIN customers AS c ON c.id = o.customer_id"
_TOTALS = """o.customer_id AS customer_id, COUNT(*) AS orders, SUM(o.amount) AS amount, AVG(o.amount) AS mean,
  MIN(o.amount) AS least, MAX(o.amount) AS most"""
_BALANCES = "a.bid AS bid, COUNT(*) AS accounts, SUM(a.abalance) AS balance, AVG(a.abalance) AS mean"
_BRANCH = "INNER JOIN pgbench_branches AS b ON b.bid = a.bid"
BRANCHES = 100


def _values_in_images(records: list[dict[str, Any]], column: str) -> set[object]:
    return {record[image][column] for record in records for image in ("oldImage", "newImage") if image in record}


async def _expect_rows_of(rig: Rig, query: str, key: str) -> None:
    due, found = await rig.sql(f"{query} ORDER BY {key}"), await rig.sql(f"SELECT * FROM v ORDER BY {key}")
    for one, other in zip(due, found, strict=True):
        if not all(math.isclose(value, other[name], rel_tol=1e-12) for name, value in one.items()):
            raise AssertionError(f"the view has {other}, where {one} is due")


class Joined(Shop):
    """The rows that `Grouped` aggregates, as a view with no more columns than that needs."""

    query = f"SELECT o.id AS id, o.customer_id AS customer_id, o.amount AS amount FROM orders AS o {_JOIN}"
    definitions = definitions(query, "orders", "customers")
    selects: ClassVar = {"orders": f"{query} WHERE o.id IN $keys"}

    async def prefill(self, rig: Rig) -> None:
        await rig.sql(f"UPSERT INTO v {self.query}")

    async def check(self, rig: Rig, size: int) -> None:
        await _expect_rows_of(rig, self.query, "id")


class Grouped(Joined):
    """Totals of orders for each of 1,000 customers."""

    query = f"SELECT {_TOTALS} FROM orders AS o {_JOIN} GROUP BY o.customer_id"
    definitions = definitions(query, "orders", "customers")
    selects: ClassVar = {
        "orders": f"SELECT {_TOTALS} FROM orders VIEW by_customer AS o {_JOIN}"
        " WHERE o.customer_id IN $keys GROUP BY o.customer_id"
    }

    def keys_to_select(self, records: list[dict[str, Any]]) -> set[object]:
        return _values_in_images(records, "customer_id")

    async def check(self, rig: Rig, size: int) -> None:
        await _expect_rows_of(rig, self.query, "customer_id")


class OneGroup(Grouped):
    """All the orders are one customer's."""

    customer_of_order = "0"


class ManyGroups(Workload):
    """Each row is a group, and the contender fills the view as it starts."""

    definitions = definitions(
        "SELECT t.owner AS owner, COUNT(*) AS n, SUM(t.amount) AS amount FROM t AS t GROUP BY t.owner", "t"
    )

    async def load(self, rig: Rig, size: int) -> None:
        await rig.sql("CREATE TABLE t (id Int64 NOT NULL, owner Int64, amount Int64, PRIMARY KEY (id))")
        await rig.fill("t", size, id="n", owner="n", amount="n")

    async def check(self, rig: Rig, size: int) -> None:
        [due] = await rig.sql("SELECT COUNT(*) AS n, SUM(amount) AS amount FROM t")
        [found] = await rig.sql("SELECT COUNT(*) AS n, SUM(amount) AS amount FROM v")
        if found != due:
            raise AssertionError(f"the view comes to {found}, where {due} is due")


class Pgbench(Workload):
    """The aggregate example of pg_ivm, over pgbench's accounts and branches."""

    query = f"SELECT {_BALANCES} FROM pgbench_accounts AS a {_BRANCH} GROUP BY a.bid"
    definitions = definitions(query, "pgbench_accounts", "pgbench_branches")
    selects: ClassVar = {
        "pgbench_accounts": f"SELECT {_BALANCES} FROM pgbench_accounts VIEW by_branch AS a {_BRANCH}"
        " WHERE a.bid IN $keys GROUP BY a.bid"
    }

    def keys_to_select(self, records: list[dict[str, Any]]) -> set[object]:
        return _values_in_images(records, "bid")

    async def load(self, rig: Rig, size: int) -> None:
        await rig.sql(
            "CREATE TABLE pgbench_branches (bid Int64 NOT NULL, bbalance Int32, PRIMARY KEY (bid))",
            "CREATE TABLE pgbench_accounts (aid Int64 NOT NULL, bid Int64, abalance Int32,"
            " INDEX by_branch GLOBAL ON (bid), PRIMARY KEY (aid))",
        )
        await rig.fill("pgbench_branches", BRANCHES, bid="n", bbalance="0")
        await rig.fill("pgbench_accounts", size, aid="n", bid=f"n * {BRANCHES} / {size}", abalance="0")

    async def prefill(self, rig: Rig) -> None:
        await rig.sql(f"UPSERT INTO v {self.query}")

    async def check(self, rig: Rig, size: int) -> None:
        await _expect_rows_of(rig, self.query, "bid")
