"""What a view's query gives: by SQLite for the Java form, and by DuckDB for plain SQL.

It shares nothing with the parser or the planner.
"""

import collections
import contextlib
import datetime as dt
import graphlib
import json
import re
import sqlite3

_VIEW = re.compile(r"MATERIALIZED VIEW (`[^`]+`|\w+)\s*(\([^)]*\))?[^;]*?\bAS\b\s*(.*?);", re.DOTALL)
_TABLE = re.compile(r"(?:FROM|JOIN) (?!_renamed)(`[^`]+`|\w+)")


def queries(definitions):
    """By view, whatever clauses stand before AS. A list of columns renames those of the query."""
    return {name.strip("`"): _renamed(query, columns) for name, columns, query in _VIEW.findall(definitions)}


def _renamed(query, columns):
    return f"WITH _renamed {columns} AS ({query}) SELECT * FROM _renamed" if columns else query


def tables_of(query):
    return list(dict.fromkeys(name.strip("`") for name in _TABLE.findall(query)))


def _in_sqlite(part):
    part = re.sub(r"^\s*\((.*)\)\s*AS \w+\s*$", r"\1", part, flags=re.DOTALL)
    part = re.sub(r"COMPUTE ON [^#]*", "", part).replace("#[", "(").replace("]#", ")")
    part = re.sub(r"\b(\d+)u?l\b", r"\1", re.sub(r"('[^']*')[us]\b", r"\1", part))
    return re.sub(r"\bAS (Utf8|String)\b", "AS TEXT", part).replace("Unwrap(", "(")


def evaluate(query, tables):
    """`tables` gives each table's column names and rows. The result's rows are dicts with every part's columns."""
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        for name, (columns, rows) in tables.items():
            db.execute(f"CREATE TABLE `{name}` ({', '.join(f'`{column}`' for column in columns)})")
            values = [[row[column] for column in columns] for row in rows]
            db.executemany(f"INSERT INTO `{name}` VALUES ({', '.join('?' * len(columns))})", values)
        texts = [query] if query.startswith("WITH _renamed") else query.split("UNION ALL")
        cursors = [db.execute(_in_sqlite(text)) for text in texts]
        parts = [([column[0] for column in cursor.description], cursor.fetchall()) for cursor in cursors]
    blank = dict.fromkeys(name for names, _ in parts for name in names)
    return [blank | dict(zip(names, row, strict=True)) for names, rows in parts for row in rows]


def differences(key, expected, stored):
    """Where the query gives several rows for one key, any of them is right."""
    given = {}
    for row in expected:
        given.setdefault(tuple(row[name] for name in key), []).append(row)
    found = []
    for row in stored:
        candidates = given.pop(tuple(row[name] for name in key), None)
        if candidates is None:
            found.append(f"extra {row}")
        elif not any(candidate.items() <= row.items() for candidate in candidates):
            found.append(f"stale {row}, not {candidates[0]}")
    return found + [f"missing {rows[0]}" for rows in given.values()]


_DUCKDB_TYPES = {"Int32": "INTEGER", "Int64": "BIGINT", "Uint8": "UTINYINT", "Utf8": "VARCHAR", "Bool": "BOOLEAN"}
_DUCKDB_SPELLINGS = {
    r"CREATE MATERIALIZED VIEW": "CREATE VIEW",
    r"PRIMARY KEY \(.*?\)|INDEX \w+ ON \(.*?\)": "",
    r"Unicode::ToLower\(": "lower(",
    r"\bCOUNT_IF\(": "count_true(",
    r"OPTIONS \w+ 'true'": "",
    r"#\[(.*?)\]#": r"(\1)",
    r"`": '"',
    r"('[^']*'): ": r"\1, ",
    r"\bCURRENT_DATE\b": "CAST(NOW() AS DATE)",
    r"\b(NOW\(\)|CURRENT_TIMESTAMP|CurrentUtcTimestamp\(\))": "CAST(getvariable('now') AS TIMESTAMP)",
}


def _with_json_lists(text):
    """DuckDB has no JSON_ARRAYAGG that takes an order, and its `list` keeps NULL as ours does."""
    while call := re.search(r"JSON_ARRAYAGG\(", text):
        end = _end_of_brackets(text, call.end())
        if text.startswith(" FILTER (", end):
            end = _end_of_brackets(text, end + len(" FILTER ("))
        text = f"{text[: call.start()]}to_json(list({text[call.end() : end]}){text[end:]}"
    return text


def _end_of_brackets(text, inside):
    end = inside
    while text.count("(", inside - 1, end) > text.count(")", inside - 1, end):
        end += 1
    return end


class Duck(contextlib.AbstractContextManager):
    """DuckDB with plain definitions, over tables that are given as the YQL type of each column."""

    def __init__(self, tables, definitions):
        import duckdb  # Every test imports this module, and few need DuckDB.

        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        self._db = duckdb.connect(config={"threads": 1, **offline})
        self._db.execute("SET integer_division = true; SET error_on_division_by_zero = false")
        self._db.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
        self._db.execute("CREATE MACRO count_true(x) AS count(*) FILTER (WHERE x)")
        self._tables = tables
        for table, types in tables.items():
            columns = ", ".join(f"{name} {_DUCKDB_TYPES.get(kind, kind)}" for name, kind in types.items())
            self._db.execute(f"CREATE TABLE {table} ({columns})")
        for ours, theirs in _DUCKDB_SPELLINGS.items():
            definitions = re.sub(ours, theirs, definitions)
        definitions = _with_json_lists(definitions)
        statements = {re.search(r"VIEW (\w+)", text)[1]: text for text in definitions.split(";\n") if "VIEW" in text}
        reads = {view: set(re.findall(r"\w+", text)) & statements.keys() - {view} for view, text in statements.items()}
        for view in graphlib.TopologicalSorter(reads).static_order():
            self._db.execute(statements[view])

    def __exit__(self, *_):
        self._db.close()

    def set_time(self, moment):
        """Makes this the present time of the queries."""
        self._db.execute(f"SET VARIABLE now = TIMESTAMP '{moment}'")

    def load(self, table, rows):
        """Makes these dicts the table's rows."""
        self._db.execute(f"DELETE FROM {table}")
        names = self._tables[table]
        if values := [row[name] for row in rows for name in names]:
            marks = ", ".join([f"({', '.join('?' * len(names))})"] * (len(values) // len(names)))
            self._db.execute(f"INSERT INTO {table} VALUES {marks}", values)

    def differences(self, view, stored):
        """Compares multisets. Beside its query's columns, a view may only have those that were added for its key."""
        result = self._db.execute(f"SELECT * FROM {view}")
        names = [column[0] for column in result.description]
        if stored and (own := {name for name in stored[0] if not name.startswith("_mv_")}) != set(names):
            return [f"has the columns {sorted(own)}, not {names}"]
        documents = [str(column[1]) == "JSON" for column in result.description]
        expected = _multiset(result.fetchall(), documents)
        actual = _multiset(([row[name] for name in names] for row in stored), documents)
        wrong = {"missing": expected - actual, "extra": actual - expected}
        return [f"{how} {dict(zip(names, row, strict=True))}" for how, rows in wrong.items() for row in rows.elements()]


def _multiset(rows, documents):
    """`documents` says of each column whether it is JSON."""
    readers = [_document if is_document else _comparable for is_document in documents]
    return collections.Counter(tuple(read(value) for read, value in zip(readers, row, strict=True)) for row in rows)


def _document(value):
    """The two spell a whole float differently."""
    text = value if value is None or isinstance(value, str) else json.dumps(value)
    return text and json.dumps(json.loads(text, parse_int=float))


def _comparable(value):
    """The two differ in which results are bytes or text, and a day or its first moment, and in how they round."""
    match value:
        case bytes():
            return value.decode()
        case float():
            return float(f"{value:.12g}")
        case dt.date() if not isinstance(value, dt.datetime):
            return dt.datetime.combine(value, dt.time())
    return value
