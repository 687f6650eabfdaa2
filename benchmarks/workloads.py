"""What a workload is, and those over a two-table join of ten columns."""

import asyncio
from collections.abc import Iterable
from typing import Any, ClassVar, Protocol

from benchmarks.rig import Rig

CONSUMER = "bench"


class Stage(Protocol):
    """A server and the contender that runs against it."""

    rig: Rig

    async def hold_feeds(self) -> None: ...

    async def start(self) -> None:
        """Starts the measurement and lets the feeds flow."""

    async def drain(self, table: str) -> None: ...

    async def fill_view(self, rows: int) -> None: ...

    async def write_and_wait(self, statement: str, parameters: Any) -> float:
        """The seconds from sending the statement to the next write of the view."""


def handler(name: str, views: Iterable[str], tables: Iterable[str]) -> str:
    clauses = [f"PROCESS {view}" for view in views] + [f"INPUT {table} CHANGEFEED feed AS STREAM" for table in tables]
    return f"CREATE ASYNC HANDLER {name} CONSUMER {CONSUMER} {', '.join(clauses)};"


def definitions(query: str, *tables: str) -> str:
    return f"CREATE ASYNC MATERIALIZED VIEW v AS {query};\n{handler('h', ['v'], tables)}"


class Workload:
    """It keeps a view `v`. `selects` are the baseline's queries, by changed table, and `page` is that of its fill."""

    size: int
    definitions: str
    selects: ClassVar[dict[str, str]]
    page = ""
    fills = False

    def keys_to_select(self, records: list[dict[str, Any]]) -> set[object]:
        """The baseline's `$keys` for these records of a feed."""
        return {record["key"][0] for record in records if "key" in record}

    async def load(self, rig: Rig, size: int) -> None:
        """Creates the sources, with the rows that precede their feeds."""

    async def prefill(self, rig: Rig) -> None:
        """Fills the view before the contender starts."""

    async def play(self, stage: Stage, size: int) -> list[float]:
        """Makes the changes, and starts the measurement. Returns write-to-view delays, if it takes any."""
        raise NotImplementedError

    async def check(self, rig: Rig, size: int) -> None:
        """Fails unless the contender has done the work."""
        raise NotImplementedError


async def expect(rig: Rig, count: int, condition: str) -> None:
    [row] = await rig.sql(f"SELECT COUNT(*) AS found FROM v WHERE {condition}")
    if row["found"] != count:
        raise AssertionError(f"{row['found']} rows of the view have {condition}, where {count} are due")


_CUSTOMERS = 1000
_OUTPUTS = """o.id AS id, o.customer_id AS customer_id, o.amount AS amount, o.quantity AS quantity, o.status AS status,
  o.note AS note, o.placed AS placed, c.name AS name, c.city AS city, c.tier AS tier"""
_JOIN = "INNER JOIN customers AS c ON c.id = o.customer_id"
_QUERY = f"SELECT {_OUTPUTS} FROM orders AS o {_JOIN}"


class Shop(Workload):
    definitions = definitions(_QUERY, "orders", "customers")
    selects: ClassVar = {
        "orders": f"{_QUERY} WHERE o.id IN $keys",
        "customers": f"SELECT {_OUTPUTS} FROM orders VIEW by_customer AS o {_JOIN} WHERE o.customer_id IN $keys",
    }
    page = f"SELECT {_OUTPUTS} FROM (SELECT * FROM orders WHERE id > $after ORDER BY id LIMIT 1000) AS o {_JOIN}"
    customer_of_order = f"n % {_CUSTOMERS}"

    def stock(self, size: int) -> int:
        """How many orders there are at the start."""
        return size

    async def load(self, rig: Rig, size: int) -> None:
        await rig.sql(
            "CREATE TABLE customers (id Int64 NOT NULL, name Text, city Text, tier Int32, PRIMARY KEY (id))",
            "CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, amount Int64, quantity Int32, status Text,"
            " note Text, placed Timestamp, visits Int64, INDEX by_customer GLOBAL ON (customer_id), PRIMARY KEY (id))",
        )
        name = "'Customer 'u || CAST(n AS Utf8)"
        await rig.fill("customers", _CUSTOMERS, id="n", name=name, city="'Lisbon'u", tier="CAST(n % 3 AS Int32)")
        await self.place_orders(rig, self.stock(size))

    async def place_orders(self, rig: Rig, count: int) -> None:
        await rig.fill(
            "orders",
            count,
            id="n",
            customer_id=self.customer_of_order,
            amount="n * 7 % 100000",
            quantity="CAST(n % 9 + 1 AS Int32)",
            status="'new'u",
            note="'Leave it at door 'u || CAST(n AS Utf8)",
            placed="CAST(1700000000000000 + n AS Timestamp)",
        )

    async def prefill(self, rig: Rig) -> None:
        await rig.sql(f"UPSERT INTO v {_QUERY}")


class Backlog(Shop):
    """New orders wait in the feed."""

    size = 10_000

    def stock(self, size: int) -> int:
        return 0

    async def play(self, stage: Stage, size: int) -> list[float]:
        await stage.hold_feeds()
        await self.place_orders(stage.rig, size)
        await stage.start()
        await stage.drain("orders")
        return []

    async def check(self, rig: Rig, size: int) -> None:
        await expect(rig, size, "status = 'new'u")


class Updates(Shop):
    """One update of each order waits in the feed, so that every record has two images."""

    size = 5000

    async def play(self, stage: Stage, size: int) -> list[float]:
        await stage.hold_feeds()
        await stage.rig.fill("orders", size, id="n", status="'paid'u")
        await stage.start()
        await stage.drain("orders")
        return []

    async def check(self, rig: Rig, size: int) -> None:
        await expect(rig, size, "status = 'paid'u")


class HotKeys(Shop):
    """Updates of the same 100 orders wait in the feed."""

    size = 5000

    def stock(self, size: int) -> int:
        return 100

    async def play(self, stage: Stage, size: int) -> list[float]:
        await stage.hold_feeds()
        for turn in range(1, size // 100 + 1):
            await stage.rig.sql("UPDATE orders SET amount = $amount", parameters={"$amount": -turn})
        await stage.start()
        await stage.drain("orders")
        return []

    async def check(self, rig: Rig, size: int) -> None:
        await expect(rig, 100, f"amount = {-(size // 100)}")


class Trickle(Shop):
    """Single writes, each made once the one before shows in the view."""

    size = 20
    update = "UPDATE orders SET status = 'paid'u WHERE id = $id"
    pause = 0.01

    async def play(self, stage: Stage, size: int) -> list[float]:
        delays = []
        await stage.start()
        for order in range(size):
            await asyncio.sleep(self.pause)
            delays.append(await stage.write_and_wait(self.update, {"$id": order}))
        return delays

    async def check(self, rig: Rig, size: int) -> None:
        await expect(rig, size, "status = 'paid'u")


class Partner(Trickle):
    """Customers are renamed one by one, and six views show them. The delay is that of the last."""

    views = ("a", "b", "c", "d", "e", "v")
    definitions = "".join(f"CREATE ASYNC MATERIALIZED VIEW {view} AS {_QUERY};" for view in views)
    definitions += handler("h", views, ["orders", "customers"])
    update = "UPDATE customers SET name = 'Renamed'u WHERE id = $id"
    pause = 0.1

    async def check(self, rig: Rig, size: int) -> None:
        await expect(rig, size, "name = 'Renamed'u")


class OneToMany(Partner):
    """The same for one view whose main table is `customers`, so that the rows that one owns must be read."""

    query = """SELECT c.id AS customer, o.id AS id, c.name AS name FROM customers AS c
      INNER JOIN orders AS o ON o.customer_id = c.id"""
    definitions = definitions(query, "orders", "customers")

    async def prefill(self, rig: Rig) -> None:
        """The engine fills the view."""


class FanOut(Shop):
    """The customer of all the orders is renamed. Each view row counts as a change."""

    size = 10_000
    customer_of_order = "0"

    async def play(self, stage: Stage, size: int) -> list[float]:
        await stage.hold_feeds()
        await stage.rig.sql("UPDATE customers SET name = 'Renamed'u WHERE id = 0")
        await stage.start()
        await stage.drain("customers")
        return []

    async def check(self, rig: Rig, size: int) -> None:
        await expect(rig, size, "name = 'Renamed'u")


class FirstFill(Shop):
    """An empty view is filled, at no set rate. Each view row counts as a change."""

    size = 5000
    fills = True

    async def prefill(self, rig: Rig) -> None:
        """The view stays empty."""

    async def play(self, stage: Stage, size: int) -> list[float]:
        await stage.start()
        await stage.fill_view(size)
        return []

    async def check(self, rig: Rig, size: int) -> None:
        await expect(rig, size, "status = 'new'u")


class Idle(Shop):
    """Nothing changes. The size is in seconds."""

    size = 2

    async def play(self, stage: Stage, size: int) -> list[float]:
        await stage.start()
        await asyncio.sleep(size)
        return []

    async def check(self, rig: Rig, size: int) -> None:
        await expect(rig, size, "status = 'new'u")
