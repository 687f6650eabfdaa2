"""Reading a table by some of its columns: the access path, lookups that find NULL, and pages."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from materializer.planning.schema import Column, Table, Type
from materializer.planning.yql import Query, RowList, quote

Nulls = tuple[bool, ...]
"""Which columns of a key are NULL. Joins and comparisons skip NULL, so each pattern has its own query."""
KEYS = "AS_TABLE($keys)"


@attrs.frozen
class Access:
    """A way into a table: its primary key or a synchronous index. By a `complete` one, no unwanted row is read."""

    table: Table
    index: str | None
    order: tuple[str, ...]
    complete: bool

    def source(self, alias: str) -> str:
        """The table as an item of FROM or JOIN."""
        if self.table.column_store:
            return f"{quote(self.table.path)} AS {quote(alias)}"
        path = quote(self.index) if self.index else "PRIMARY KEY"
        return f"{quote(self.table.path)} VIEW {path} AS {quote(alias)}"


def leading(order: Sequence[str], columns: Iterable[str]) -> tuple[str, ...]:
    """The longest start of `order` that is made of `columns`."""
    given = set(columns)
    return tuple(order[: next((at for at, name in enumerate(order) if name not in given), len(order))])


def index_orders(table: Table) -> dict[str | None, tuple[str, ...]]:
    """The sort order of each usable path. An asynchronous index lags, so it is never one."""
    orders: dict[str | None, tuple[str, ...]] = {None: table.key}
    for index in table.indexes:
        if index.synchronous and index.ready:
            orders[index.name] = tuple(dict.fromkeys(index.columns + table.key))
    return orders


def best_access(table: Table, columns: Iterable[str]) -> Access:
    """The way whose order starts with most of `columns`. In a tie, the primary key wins."""
    wanted = set(columns)
    if wanted >= set(table.key):
        return Access(table, None, table.key, complete=True)
    index, order = max(index_orders(table).items(), key=lambda path: len(leading(path[1], wanted)))
    return Access(table, index, order, complete=len(leading(order, wanted)) == len(wanted))


def column_of(alias: str, name: str) -> str:
    return f"{quote(alias)}.{quote(name)}"


def select(outputs: Iterable[str], sources: Iterable[str], conditions: Iterable[str] = (), tail: str = "") -> str:
    lines = ["SELECT " + ",\n       ".join(outputs), "FROM " + "\n".join(sources)]
    if where := "\n  AND ".join(conditions):
        lines.append(f"WHERE {where}")
    if tail:
        lines.append(tail)
    return "\n".join(lines)


def named(alias: str, names: Iterable[str]) -> list[str]:
    return [f"{column_of(alias, name)} AS {quote(name)}" for name in names]


def keyed_source(
    source: str, columns: Sequence[str], nulls: Nulls, values: Sequence[str] = (), keys: str = KEYS
) -> tuple[list[str], list[str]]:
    """FROM items and WHERE conditions for the rows of `source` whose `columns` equal a row of `$keys`.

    `values` are expressions over that row, if its members do not have the columns' types.
    `keys` is a table to read in place of the parameter.
    """
    values = values or [f"sys_keys.sys_k{at}" for at in range(len(columns))]
    pairs = list(enumerate(zip(columns, nulls, strict=True)))
    on = " AND ".join(f"{column} = {values[at]}" for at, (column, null) in pairs if not null)
    conditions = [f"{column} IS NULL" for _, (column, null) in pairs if null]
    if not on:
        return [source], conditions
    return [f"{keys} AS sys_keys", f"INNER JOIN {source} ON {on}"], conditions


class KeyedQuery:
    """A query over a list of keys, in one variant for each pattern of NULLs."""

    def __init__(self, types: Sequence[Type], body: Callable[[Nulls], str]) -> None:
        self._types = tuple(types)
        self._body = body
        self._variants: dict[Nulls, Query] = {}

    @functools.cached_property
    def plain(self) -> Query:
        return self.variant((False,) * len(self._types))

    def variant(self, nulls: Nulls) -> Query:
        """The query whose `$keys` hold the columns that are not NULL."""
        if nulls not in self._variants:
            members = tuple(
                Column(f"sys_k{at}", kind.nullable(False)) for at, kind in enumerate(self._types) if not nulls[at]
            )
            self._variants[nulls] = Query(self._body(nulls), {"keys": members} if members else {})
        return self._variants[nulls]


def lookup(
    table: Table,
    by: Sequence[str],
    outputs: Sequence[str],
    *,
    types: Sequence[Type] = (),
    rewrites: Sequence[Callable[[str], str]] = (),
    tail: str = "",
) -> KeyedQuery:
    """The query for `outputs` of the rows that have given values in `by`.

    Values that come from other columns have their `types`, and `rewrites` that make YQL for these columns of them.
    """
    source = best_access(table, by).source("t")
    types = types or [column.type for column in table.select(tuple(by))]
    values = [rewrite(f"sys_keys.sys_k{at}") for at, rewrite in enumerate(rewrites)]

    def body(nulls: Nulls) -> str:
        sources, conditions = keyed_source(source, [column_of("t", name) for name in by], nulls, values)
        return select(named("t", outputs), sources, conditions, tail) + ";"

    return KeyedQuery(types, body)


def after_cursor(columns: Sequence[str], nulls: Nulls, name: str) -> str:
    """The condition for the rows that sort after `$name0, $name1, ...`. NULL sorts first."""
    if not any(nulls):
        cursor = ", ".join(f"${name}{at}" for at in range(len(columns)))
        return f"({', '.join(columns)}) > ({cursor})" if len(columns) > 1 else f"{columns[0]} > {cursor}"
    equal = [f"{c} IS NULL" if nulls[at] else f"{c} = ${name}{at}" for at, c in enumerate(columns)]
    greater = [f"{c} IS NOT NULL" if nulls[at] else f"{c} > ${name}{at}" for at, c in enumerate(columns)]
    return "(" + " OR ".join(f"({' AND '.join([*equal[:at], greater[at]])})" for at in range(len(columns))) + ")"


@attrs.frozen
class Filter:
    """A condition `column operator $parameter`, which narrows the pages of a table. `type` is the parameter's.

    With the operator IS NULL, the parameter is left out.
    """

    column: str
    operator: str
    parameter: str
    type: Type
    rewrite: Callable[[str], str] = str
    """What makes the YQL that the column is compared with, if that is not the parameter itself."""

    @property
    def has_parameter(self) -> bool:
        return self.operator != "IS NULL"

    @property
    def condition(self) -> str:
        test = f"{column_of('t', self.column)} {self.operator}"
        return f"{test} {self.rewrite(f'${self.parameter}')}" if self.has_parameter else test


class Pager:
    """The queries that read rows in order, `$limit` at a time. Each row starts with its cursor columns.

    `order` is the cursor with the columns that filters fix. YDB stops at a LIMIT only if ORDER BY names those too.
    """

    def __init__(
        self,
        source: str,
        cursor: Sequence[Column],
        outputs: Sequence[str] = (),
        filters: Sequence[Filter] = (),
        parameters: Mapping[str, Type | RowList] | None = None,
        order: Sequence[str] = (),
    ) -> None:
        self.cursor = tuple(cursor)
        self.columns = tuple(dict.fromkeys([*(column.name for column in cursor), *outputs, *order]))
        self._order = order or [column.name for column in cursor]
        self.source = source
        self._filters = filters
        own = {each.parameter: each.type.nullable(False) for each in filters if each.has_parameter}
        self._parameters = {**(parameters or {}), **own}
        self._variants: dict[tuple[Nulls | None, Nulls | None], Query] = {}

    @classmethod
    def of(
        cls, table: Table, outputs: Sequence[str] = (), filters: Sequence[Filter] = (), access: Access | None = None
    ) -> "Pager":
        """Pages of a table: by this way into it, or else the one that best serves the filters' equalities."""
        fixed = [item.column for item in filters if item.operator in ("=", "IS NULL")]
        access = access or best_access(table, fixed)
        cursor = tuple(name for name in access.order if name not in fixed) or access.order
        return cls(access.source("t"), table.select(cursor), outputs, filters, order=access.order)

    @classmethod
    def over(cls, query: Query, cursor: Sequence[Column], outputs: Sequence[str] = ()) -> "Pager":
        """Pages of one SELECT's result."""
        return cls(f"(\n{query.body.removesuffix(';')}\n) AS `t`", cursor, outputs, parameters=query.parameters)

    def variant(self, after: Nulls | None, until: Nulls | None = None) -> Query:
        """The query for the page after a cursor with these NULLs, or the first, which ends at `until` at the latest."""
        if (after, until) not in self._variants:
            order = [column_of("t", column.name) for column in self.cursor]
            conditions = [each.condition for each in self._filters]
            parameters = {**self._parameters, "limit": Type("Uint64")}
            for name, nulls, form in (("after", after, "{}"), ("until", until, "NOT COALESCE({}, false)")):
                if nulls is not None:
                    conditions.append(form.format(after_cursor(order, nulls, name)))
                    types = [column.type.nullable(False) for column in self.cursor]
                    parameters |= {f"{name}{at}": kind for at, kind in enumerate(types) if not nulls[at]}
            tail = f"ORDER BY {', '.join(map(quote, self._order))}\nLIMIT $limit;"
            body = select(named("t", self.columns), [self.source], conditions, tail)
            self._variants[after, until] = Query(body, parameters)
        return self._variants[after, until]
