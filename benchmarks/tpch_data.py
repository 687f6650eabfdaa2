"""TPC-H's tables as `tpchgen-cli` makes them, and seeded rounds of changes to them."""

import csv
import datetime as dt
import random
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Key = tuple[int, ...]
Tables = dict[str, dict[Key, Row]]
Changes = dict[str, dict[Key, Row | None]]
"""By table and key, the new row, or None for a delete."""

KEYS = {
    "region": ("r_regionkey",),
    "nation": ("n_nationkey",),
    "supplier": ("s_suppkey",),
    "customer": ("c_custkey",),
    "part": ("p_partkey",),
    "partsupp": ("ps_partkey", "ps_suppkey"),
    "orders": ("o_orderkey",),
    "lineitem": ("l_orderkey", "l_linenumber"),
}
_INTEGERS = ("key", "_linenumber", "_size", "_availqty", "_shippriority")
_DECIMALS = ("price", "_acctbal", "_supplycost", "_quantity", "_discount", "_tax")


def generator() -> str | None:
    """The program's path, also in an environment that is not activated."""
    return shutil.which("tpchgen-cli", path=sysconfig.get_path("scripts")) or shutil.which("tpchgen-cli")


def _value(column: str, text: str) -> object:
    if column.endswith(_INTEGERS):
        return int(text)
    if column.endswith(_DECIMALS):
        return Decimal(text)
    return dt.date.fromisoformat(text) if column.endswith("date") else text


def generate(scale: float) -> Tables:
    """With few suppliers the generator repeats keys of `partsupp`. The last row of each stands."""
    tables: Tables = {}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([generator(), "csv", "--quiet", f"--scale-factor={scale}", f"--output-dir={folder}"], check=True)
        for table, key in KEYS.items():
            lines = csv.DictReader(Path(folder, f"{table}.csv").read_text().splitlines())
            rows = ({column: _value(column, text) for column, text in line.items()} for line in lines)
            tables[table] = {tuple(row[column] for column in key): row for row in rows}
    return tables


class History:
    """The rounds of changes. `tables` has the rows as the latest round has left them."""

    def __init__(self, generated: Tables, seed: int) -> None:
        self._generated = generated
        self._random = random.Random(seed)
        self.tables: Tables = {table: {} for table in KEYS}

    def rounds(self) -> Iterator[tuple[str, Changes]]:
        for title, changes in self._script():
            for table, rows in changes.items():
                self.tables[table] = {key: row for key, row in (self.tables[table] | rows).items() if row}
            yield title, changes

    def _script(self) -> Iterator[tuple[str, Changes]]:
        orders = self._random.sample(list(self._generated["orders"]), len(self._generated["orders"]))
        tenth = len(orders) // 10
        yield "the first fill", self._generated | self._sales(orders[2 * tenth :])
        yield "new sales", self._sales(orders[:tenth])
        yield "old sales go", _deletes(self._sales(orders[-tenth:]))
        yield "sales are edited", self._shuffled(orders=0.1, lineitem=0.1)
        gone = self._sample(supplier=0.2, customer=0.2, part=0.2, partsupp=0.2)
        yield "suppliers, customers, parts and offers go", _deletes(gone)
        yield "they come back, with new sales", gone | self._sales(orders[tenth : 2 * tenth])
        yield "complaints", self._complaints()
        yield "they are edited", self._shuffled(supplier=0.4, customer=0.3, part=0.3, partsupp=0.3)
        gone = {"nation": self._named("nation", "PERU"), "region": self._named("region", "AMERICA")}
        yield "a nation and a region go", _deletes(gone)
        yield "they come back", gone
        yield "nations are edited", self._shuffled(nation=0.4)
        yield "half of the sales go", _deletes(self._sales(orders[: 5 * tenth]))

    def _sales(self, orders: Iterable[Key]) -> Changes:
        """Orders with their lines, as the refresh functions insert and delete them."""
        chosen = set(orders)
        return {
            table: {key: row for key, row in self._generated[table].items() if key[:1] in chosen}
            for table in ("orders", "lineitem")
        }

    def _sample(self, **shares: float) -> Tables:
        return {
            table: dict(self._random.sample(list(self.tables[table].items()), round(len(self.tables[table]) * share)))
            for table, share in shares.items()
        }

    def _shuffled(self, **shares: float) -> Changes:
        """Some rows, among which the values of each column outside the key are dealt out anew."""
        changes: Changes = {}
        for table, rows in self._sample(**shares).items():
            changes[table] = edited = {key: dict(row) for key, row in rows.items()}
            for column in (name for name in next(iter(rows.values())) if name not in KEYS[table]):
                values = self._random.sample([row[column] for row in rows.values()], len(rows))
                for row, value in zip(edited.values(), values, strict=True):
                    row[column] = value
        return changes

    def _complaints(self) -> Changes:
        """The generator gives one to 5 suppliers in 10,000, which at a small scale is none."""
        suppliers = self._sample(supplier=0.2)["supplier"]
        return {"supplier": {key: row | {"s_comment": "Customer sent Complaints"} for key, row in suppliers.items()}}

    def _named(self, table: str, name: str) -> dict[Key, Row]:
        return {key: row for key, row in self.tables[table].items() if row[f"{table[0]}_name"] == name}


def _deletes(rows: Changes) -> Changes:
    return {table: dict.fromkeys(keys) for table, keys in rows.items()}
