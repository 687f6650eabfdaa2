"""The demo's shop: its tables, a stream of writes, and its own idea of what the views should hold."""

import collections
import random

from materializer.database import Database, Key, retry
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query

DEFINITIONS = """
CREATE MATERIALIZED VIEW order_list AS
SELECT o.id, c.name AS customer, p.title AS product, o.quantity, o.quantity * p.price AS total
FROM orders o
JOIN customers c ON c.id = o.customer_id
LEFT JOIN products p ON p.id = o.product_id;

CREATE MATERIALIZED VIEW product_sales AS
SELECT p.title AS product, COUNT(*) AS orders, SUM(o.quantity * p.price) AS revenue
FROM orders o JOIN products p ON p.id = o.product_id
GROUP BY p.title;
"""
VIEW_COLUMNS = {
    "order_list": ("id", "customer", "product", "quantity", "total"),
    "product_sales": ("product", "orders", "revenue"),
}

_ID = Column("id", Type("Int64"))
_NUMBER = Type("Int64", optional=True)
_TEXT = Type("Utf8", optional=True)
_TABLES = {
    "customers": (_ID, Column("name", _TEXT)),
    "products": (_ID, Column("title", _TEXT), Column("price", _NUMBER)),
    "orders": (_ID, *(Column(name, _NUMBER) for name in ("customer_id", "product_id", "quantity"))),
}
_PRODUCTS = ("Kettle", "Lamp", "Chair", "Teapot", "Rug", "Clock", "Mirror", "Shelf")
_CUSTOMERS = 40


class Shop:
    """The demo's source tables, with a copy in memory of every row written to them."""

    def __init__(self, db: Database) -> None:
        self.changes = 0
        self.last_order = 0
        self._db = db
        self._random = random.Random(1)
        self._rows: dict[str, dict[int, Key]] = {name: {} for name in _TABLES}

    async def create(self) -> None:
        for name, columns in _TABLES.items():
            body = ", ".join(f"{c.name} {c.type.name}{'' if c.type.optional else ' NOT NULL'}" for c in columns)
            await self._db.ddl(f"CREATE TABLE {name} ({body}, PRIMARY KEY (id));")
        await self._upsert("customers", [(number, f"Customer {number}") for number in range(_CUSTOMERS)])
        await self._upsert("products", [(number, title, 10 + number) for number, title in enumerate(_PRODUCTS)])
        await self._add_orders(200)

    async def trade(self) -> None:
        """Writes new orders, and now and then a change that many rows of the views depend on."""
        match self._random.randrange(12):
            case 0:
                number = self._random.randrange(len(_PRODUCTS))
                await self._upsert("products", [(number, _PRODUCTS[number], self._random.randint(5, 99))])
            case 1:
                number = self._random.randrange(_CUSTOMERS)
                suffix = self._random.choice(("", " Ltd", " & Co"))
                await self._upsert("customers", [(number, f"Customer {number}{suffix}")])
            case 2 | 3:
                cancelled = self._random.choice(list(self._rows["orders"]))
                query = Query("DELETE FROM orders WHERE id = $id;", {"id": _ID.type})
                await retry(lambda: self._db.write(query, {"id": cancelled}))
                del self._rows["orders"][cancelled]
                self.changes += 1
        await self._add_orders(5)

    async def _add_orders(self, count: int) -> None:
        rows: list[Key] = []
        for number in range(self.last_order + 1, self.last_order + count + 1):
            customer = self._random.randrange(_CUSTOMERS)
            product = self._random.randrange(len(_PRODUCTS))
            quantity = self._random.randint(1, 5)
            rows.append((number, customer, product, quantity))
        await self._upsert("orders", rows)
        self.last_order += count

    async def _upsert(self, table: str, rows: list[Key]) -> None:
        query = Query(f"UPSERT INTO {table} SELECT * FROM AS_TABLE($rows);", {"rows": _TABLES[table]})
        await retry(lambda: self._db.write(query, {"rows": rows}))
        self._rows[table] |= {row[0]: row for row in rows}
        self.changes += len(rows)

    def expected_orders(self) -> set[Key]:
        customers = self._rows["customers"]
        products = self._rows["products"]
        return {
            (number, customers[customer][1], products[product][1], quantity, quantity * products[product][2])
            for number, customer, product, quantity in self._rows["orders"].values()
        }

    def expected_sales(self) -> set[Key]:
        totals = collections.defaultdict(list)
        for _, _, product, _, total in self.expected_orders():
            totals[product].append(total)
        return {(product, len(each), sum(each)) for product, each in totals.items()}

    async def view_rows(self, view: str, tail: str = "") -> list[Key]:
        query = Query(f"SELECT {', '.join(VIEW_COLUMNS[view])} FROM {view} {tail};")
        [rows] = await retry(lambda: self._db.read(query))
        return rows.tuples()
