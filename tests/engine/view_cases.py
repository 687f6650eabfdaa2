"""Files of views in plain SQL, and a shop under seeded writes in which DuckDB runs the same text.

A case starts at a line `-- case: NAME`, and has one or more views. If `validate` must warn of them, a line
`-- warns: CODE ...` follows. A line `-- may scan` says that the first or the last row of a subquery starts a scan.
"""

import datetime as dt
import json
import random
import re
from decimal import Decimal

import attrs


def _moments(*texts):
    return [*map(dt.datetime.fromisoformat, texts), None]


# Few distinct values, so that rows meet, part and collide often.
ID = ("Int64", [1, 2, 3, 4])
WORD = ("Utf8", ["a", "b", 'Ж"\\', None])
SMALL = ("Int64", [-2, 0, 1, 2, 3, 5, None])
REFERENCE = ("Int64", [1, 1, 2, 2, 3, 4, 9, None])
MONEY = ("Decimal(22,9)", [*map(Decimal, ("0.1", "0.2", "-7.25", "1234567890.123456789")), None])
TIME = ("Timestamp", _moments("2024-01-31T23:59:59.999999", "2024-02-01", "2024-02-01T00:30", "2024-02-29T13:00"))
DAYS = [dt.date(2024, 1, 29), dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(2024, 2, 2), dt.date(2024, 2, 29)]

# By table: the number of its key columns, and each column's type and values. A key column that takes NULL is nullable.
SHOP = {
    "regions": (1, {"id": ID, "title": WORD}),
    "customers": (1, {"id": ID, "name": WORD, "region_id": REFERENCE, "referrer_id": REFERENCE}),
    "products": (1, {"id": ID, "name": WORD, "category": WORD, "price": SMALL}),
    "orders": (1, {
        "id": ("Int64", range(1, 11)), "customer_id": REFERENCE, "status": ("Utf8", ["new", "paid", "paid", None]),
        "amount": SMALL, "total": MONEY, "weight": ("Double", [0.1, 2.5, 2.5, -1.0, None]), "placed": TIME,
    }),
    "items": (2, {"order_id": ID, "line": ("Int64", [1, 2, 3]), "product_id": REFERENCE, "qty": SMALL}),
    "reviews": (1, {"id": ("Int64", range(1, 9)), "product_id": REFERENCE, "customer_id": REFERENCE, "stars": SMALL}),
    "rates": (1, {"day": ("Date", DAYS), "rate": SMALL}),
    "events": (1, {
        "code": ("Utf8", ["", "a", "A", "b", "c", "d", "e", None]),
        "ref": ("Utf8", ["1", "2", "02", "order-1", "order-2", "order-02", "order-", "<a>", "<b>", None]),
        "level": ("Uint8", [0, 1, 2, 3, 255, None]), "n": ("Int32", [-1, 0, 1, 2, 3, None]), "seen": TIME,
        "done": ("Bool", [True, False, None]),
    }),
}  # fmt: skip


@attrs.frozen
class Case:
    """Its views are renamed after its number, so that several cases can share a database."""

    name: str
    definitions: str
    views: tuple
    warns: frozenset
    may_scan: bool


def read_cases(file):
    pieces = re.split(r"^-- case: (.*)\n", file.read_text(), flags=re.MULTILINE)[1:]
    return [_case(number, *pair) for number, pair in enumerate(zip(pieces[::2], pieces[1::2], strict=True))]


def _case(number, name, text):
    names = re.findall(r"MATERIALIZED VIEW (\w+)", text)
    text = re.sub(rf"\b({'|'.join(names)})\b", rf"\1_{number}", text)
    warns = frozenset(" ".join(re.findall(r"^-- warns: (.*)", text, flags=re.MULTILINE)).split())
    definitions = re.sub(r"^--.*\n", "", text, flags=re.MULTILINE)
    return Case(name, definitions, tuple(f"{view}_{number}" for view in names), warns, "\n-- may scan" in f"\n{text}")


def _literal(value, kind):
    match value:
        case None:
            return "NULL"
        case str():
            return json.dumps(value, ensure_ascii=False) + "u"
        case Decimal():
            return f"Decimal('{value}', 22, 9)"
        case dt.datetime():
            return f"Timestamp('{value.isoformat()}Z')"
    return f"{kind}('{str(value).lower()}')"


class Shop:
    """The tables that some definitions name. `rows` has what each should hold, by key."""

    def __init__(self, world, definitions, seed):
        self._world = world
        self._random = random.Random(seed)
        self.rows = {table: {} for table in SHOP if re.search(rf"\b{table}\b", definitions)}
        self.types = {table: {name: kind for name, (kind, _) in SHOP[table][1].items()} for table in self.rows}

    async def create(self):
        for table in self.rows:
            width, columns = SHOP[table]
            required = [name for name, (_, values) in list(columns.items())[:width] if None not in values]
            listed = ", ".join(f"{c} {kind}{' NOT NULL' * (c in required)}" for c, kind in self.types[table].items())
            await self._world.sql(f"CREATE TABLE {table} ({listed}, PRIMARY KEY ({', '.join(list(columns)[:width])}))")

    async def write(self, count, deletes=0.1):
        """Makes `count` writes in one transaction, each in a table chosen at random. That share of them are deletes."""
        changes = {table: {} for table in self.rows}
        for table in self._random.choices(list(self.rows), k=count):
            width, columns = SHOP[table]
            row = {name: self._random.choice(values) for name, (_, values) in columns.items()}
            changes[table][tuple(row.values())[:width]] = None if self._random.random() < deletes else row
        await self._commit(changes)

    async def empty(self):
        await self._commit({table: dict.fromkeys(rows) for table, rows in self.rows.items()})

    async def _commit(self, changes):
        """`changes` has, by table and key, the new row, or None for a delete."""
        statements = []
        for table, rows in changes.items():
            self.rows[table] = {key: row for key, row in (self.rows[table] | rows).items() if row}
            if upserted := [row.values() for row in rows.values() if row]:
                statements.append(f"UPSERT INTO {table} {self._values(table, upserted)};")
            if deleted := [key for key, row in rows.items() if not row]:
                statements.append(f"DELETE FROM {table} ON {self._values(table, deleted)};")
        await self._world.sql("\n".join(statements))

    def _values(self, table, rows):
        """Of the table's first columns."""
        types = self.types[table]
        listed = ", ".join(f"({', '.join(map(_literal, row, types.values()))})" for row in rows)
        return f"({', '.join(list(types)[: len(rows[0])])}) VALUES {listed}"
