"""TPC-H's 22 queries as views, held against DuckDB after each round of changes. It times nothing.

Run it as `python -m benchmarks.tpch [QUERY...]`, after `pip install duckdb tpchgen-cli`.
"""

import argparse
import asyncio
import csv
import datetime as dt
import logging
import re
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import attrs
import duckdb
import ydb

from benchmarks import report
from benchmarks.rig import Rig, open_rig
from benchmarks.tpch_data import KEYS, Changes, History, Row, Tables, generate, generator
from materializer import DefinitionError, Materializer

QUERIES = dict(re.findall(r"VIEW (\w+) AS\n(.*?);", Path(__file__).with_suffix(".sql").read_text(), re.DOTALL))
LAST_PLACE = Decimal("1e-9")
PATIENCE_SECONDS = 1200

_YDB_TYPES = {
    int: ydb.PrimitiveType.Int64,
    Decimal: ydb.DecimalType(22, 9),
    dt.date: ydb.PrimitiveType.Date,
    str: ydb.PrimitiveType.Utf8,
}
_DUCKDB_TYPES = {int: "BIGINT", Decimal: "DECIMAL(15,2)", dt.date: "DATE", str: "VARCHAR"}


@attrs.define
class Outcome:
    """What became of one query. `results` are DuckDB's, one for each round."""

    refusal: str = ""
    warnings: list[str] = attrs.Factory(list)
    faults: list[str] = attrs.Factory(list)
    results: list[list[Row]] = attrs.Factory(list)

    @property
    def changes(self) -> int:
        return sum(bool(differences(*pair)) for pair in zip(self.results, self.results[1:], strict=False))

    @property
    def verdict(self) -> str:
        if self.refusal:
            return "refused"
        if self.faults:
            return "wrong"
        return "right" if self.changes else "unproved"

    def cells(self) -> list[str]:
        if self.refusal:
            return [self.verdict, "", "", self.refusal]
        sizes = [len(rows) for rows in self.results]
        remarks = self.faults[:1] or [f"`{code}`" for code in self.warnings]
        return [self.verdict, f"{min(sizes)} to {max(sizes)}", str(self.changes), ", ".join(remarks)]


def _agree(due: object, found: object) -> bool:
    """DuckDB gives an average or a ratio as a float, where the view rounds it to nine places. All else is exact."""
    if isinstance(due, float) and isinstance(found, Decimal):
        return found.is_finite() and abs(Decimal(due) - found) <= LAST_PLACE
    return due == found


def differences(due: Sequence[Row], found: Sequence[Row]) -> list[str]:
    """Of two multisets. Beside its query's columns, a view may only have those that were added for its key."""
    extra = [{name: value for name, value in row.items() if not name.startswith("_mv_")} for row in found]
    missing = []
    for row in due:
        alike = (each for each in extra if each.keys() == row.keys() and all(_agree(row[c], each[c]) for c in row))
        if (match := next(alike, None)) is None:
            missing.append(row)
        else:
            extra.remove(match)
    return [f"missing {row}" for row in missing] + [f"extra {row}" for row in extra]


def _types(tables: Tables, table: str) -> dict[str, type]:
    return {column: type(value) for column, value in next(iter(tables[table].values())).items()}


def duckdb_results(tables: Tables, names: Sequence[str], folder: Path) -> dict[str, list[Row]]:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config={"threads": 1, **offline}) as db:
        db.execute("CREATE MACRO substring_from_0(s, start, n) AS substring(s, start + 1, n)")
        for table, rows in tables.items():
            with (path := folder / f"{table}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(row.values() for row in rows.values())
            columns = ", ".join(f"{name} {_DUCKDB_TYPES[kind]}" for name, kind in _types(tables, table).items())
            db.execute(f"CREATE TABLE {table} ({columns}); COPY {table} FROM '{path}' (AUTO_DETECT false)")
        results = {}
        for name in names:
            cursor = db.execute(QUERIES[name].replace("Unicode::Substring", "substring_from_0"))
            columns = [column[0] for column in cursor.description]
            results[name] = [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]
    return results


def _listed(rows: list[Row]) -> tuple[list[Row], Any]:
    struct = ydb.StructType()
    for column, value in rows[0].items():
        struct.add_member(column, _YDB_TYPES[type(value)])
    return rows, ydb.ListType(struct)


async def create_tables(rig: Rig, tables: Tables) -> None:
    for table, key in KEYS.items():
        columns = (f"{name} {_YDB_TYPES[kind]} NOT NULL" for name, kind in _types(tables, table).items())
        await rig.sql(f"CREATE TABLE {table} ({', '.join(columns)}, PRIMARY KEY ({', '.join(key)}))")


async def write(rig: Rig, changes: Changes) -> None:
    for table, rows in changes.items():
        upserts = [row for row in rows.values() if row]
        deletes = [dict(zip(KEYS[table], key, strict=True)) for key, row in rows.items() if not row]
        for verb, some in ((f"UPSERT INTO {table}", upserts), (f"DELETE FROM {table} ON", deletes)):
            for start in range(0, len(some), 2000):
                parameters = {"$rows": _listed(some[start : start + 2000])}
                await rig.sql(f"{verb} SELECT * FROM AS_TABLE($rows)", parameters=parameters)


def _engine(rig: Rig, names: Sequence[str]) -> Materializer:
    return rig.engine("".join(f"CREATE MATERIALIZED VIEW {name} AS\n{QUERIES[name]};\n" for name in names))


async def _try_to_set_up(rig: Rig, name: str) -> Outcome:
    engine = _engine(rig, [name])
    try:
        await engine.setup()
        problems = (await engine.validate()).problems
    except DefinitionError as error:
        problems = error.problems
    errors = [f"`{each.code}`: {each.message}" for each in problems if each.severity == "error"]
    warnings = {each.code for each in problems if each.severity == "warning"}
    return Outcome(refusal=errors[0] if errors else "", warnings=sorted(warnings))


async def play(names: Sequence[str], scale: float, seed: int) -> dict[str, Outcome]:
    generated = generate(scale)
    history = History(generated, seed)
    rounds = history.rounds()
    async with open_rig(cdc_delay=0) as rig:
        await create_tables(rig, generated)
        first_title, first_rows = next(rounds)
        await write(rig, first_rows)
        outcomes = {name: await _try_to_set_up(rig, name) for name in names}
        if not (kept := [name for name in names if not outcomes[name].refusal]):
            return outcomes
        engine = _engine(rig, kept)

        async def compare(title: str) -> None:
            parked = (await engine.caught_up(timeout=PATIENCE_SECONDS)).parked
            for name, due in duckdb_results(history.tables, kept, rig.folder).items():
                faults = [f"parked: {key.error}" for key in parked if key.view == name]
                faults += differences(due, await rig.sql(f"SELECT * FROM {name}"))
                outcomes[name].results.append(due)
                outcomes[name].faults += [f"{title}: {fault}" for fault in faults]
            wrong = [name for name in kept if outcomes[name].faults]
            print(f"{title}: {len(wrong)} wrong so far", *wrong, file=sys.stderr)

        async with engine.running():
            await compare(first_title)
            for title, changes in rounds:
                await write(rig, changes)
                await compare(title)
            for name in kept:  # It also compares the helper tables, which DuckDB cannot.
                if not (verification := await engine.verify(name)).ok:
                    outcomes[name].faults.append(f"verify: {verification}")
    return outcomes


def summary(outcomes: Mapping[str, Outcome]) -> str:
    head = ["Query", "Verdict", "Rows", "Rounds that changed it", "Remarks"]
    verdicts = [outcome.verdict for outcome in outcomes.values()]
    counts = ", ".join(f"{verdicts.count(each)} {each}" for each in ("right", "refused", "wrong", "unproved"))
    return f"{report.table(head, ([name, *outcome.cells()] for name, outcome in outcomes.items()))}\n\n{counts}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tpch", description=__doc__)
    add = parser.add_argument
    add("queries", nargs="*", metavar="QUERY", help="any of q1 to q22; by default all")
    add("--scale", type=float, default=0.001, help="TPC-H's scale factor; the queries' parameters suit the default")
    add("--seed", type=int, default=1, help="chooses the rows that change")
    options = parser.parse_args()
    if unknown := [name for name in options.queries if name not in QUERIES]:
        parser.error(f"there is no query {unknown[0]}; choose from q1 to q22")
    if options.scale < 0.001:
        parser.error("--scale takes at least 0.001")
    if generator() is None:
        parser.error("the data needs `pip install tpchgen-cli`")
    logging.getLogger("ydb").setLevel(logging.CRITICAL)
    logging.getLogger("materializer").setLevel(logging.ERROR)
    outcomes = asyncio.run(play(list(dict.fromkeys(options.queries or QUERIES)), options.scale, options.seed))
    print(summary(outcomes))
    sys.exit(any(outcome.verdict in ("wrong", "unproved") for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
