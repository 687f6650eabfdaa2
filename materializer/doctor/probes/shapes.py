"""The query shapes that are tried, as data. To try another, add it to `SHAPES`.

All read the same few tables, which never change. A shape's view starts out wrong, and must be right once reconciled.
"""

from collections.abc import Mapping, Sequence

import attrs

from materializer.database import Key
from materializer.planning.joins.ownership import Ownership

_DAY = 86_400_000_000

SOURCES: Mapping[str, tuple[str, Sequence[Key]]] = {
    "customers": (
        "id Int64 NOT NULL, name Utf8, kind Utf8, code String, since Timestamp, PRIMARY KEY (id),"
        " INDEX ix_code GLOBAL SYNC ON (code), INDEX ix_since GLOBAL SYNC ON (since)",
        [(1, "Ann", "person", b"a", 10 * _DAY), (2, "Acme", "firm", b"b", 20 * _DAY + 1)],
    ),
    "orders": (
        "id Int64 NOT NULL, customer_id Int64, code Utf8, day Date, price Int64, PRIMARY KEY (id),"
        " INDEX ix_customer GLOBAL SYNC ON (customer_id), INDEX ix_code GLOBAL SYNC ON (code),"
        " INDEX ix_day GLOBAL SYNC ON (day)",
        # The customer of order 3 is gone.
        [(1, 1, "a", 10, 100), (2, 2, "b", 20, 200), (3, 7, "c", 30, 300), (4, None, None, None, 400)],
    ),
    "items": (
        "order_id Int64 NOT NULL, line Int64 NOT NULL, product Utf8, PRIMARY KEY (order_id, line)",
        [(1, 1, "p"), (1, 2, "q"), (1, 3, "r"), (1, 4, "s"), (2, 1, "p")],
    ),
    "notes": (
        "a Int64, b Int64, note Utf8, PRIMARY KEY (a, b)",
        [(None, None, "v"), (1, None, "w"), (1, 1, "x"), (2, None, "y"), (2, 2, "z")],
    ),
}
"""By name: the body of CREATE TABLE, and the rows."""


@attrs.frozen(kw_only=True)
class QueryShape:
    """A view over `SOURCES`, which `query` names in braces. Rows have the values of its outputs, in their order.

    Args:
        name: Of the probe.
        query: What follows AS in the definition.
        key: Of the view's table.
        ownership: The case that the planner must find, or else the shape would not try what it is meant to.
        before: The view's rows at the start.
        after: Its rows once every unit, and the `deleted` one, has been reconciled.
        deleted: A unit that has no row.
        extra_keys: The keys in `after` that the query does not give.
        changes: By alias: values of a changed row's join columns, and the units that they lead to.
        options: What stands before AS in the definition.
        table: The body of CREATE TABLE, if the table is not the one that `setup` would make.
        sliced: Whether to reconcile each unit in slices, as if it had very many rows.
        shared: Whether to reconcile as shared mode does.
    """

    name: str
    query: str
    key: tuple[str, ...] = ("id",)
    ownership: Ownership = Ownership.COMPUTED
    before: Sequence[Key]
    after: Sequence[Key]
    deleted: Key = (9,)
    extra_keys: Sequence[Key] = ()
    changes: Mapping[str, tuple[Key, Sequence[Key]]] = attrs.field(factory=dict)
    options: str = ""
    table: str | None = None
    sliced: bool = False
    shared: bool = False


_WITH_NAMES = "SELECT o.id AS id, c.name AS name FROM {orders} AS o"
_ORDER_LINES = (
    "SELECT o.id AS id, i.line AS line, i.product AS product FROM {orders} AS o JOIN {items} AS i ON i.order_id = o.id"
)
_LINES = [(1, 1, "p"), (1, 2, "q"), (1, 3, "r"), (1, 4, "s"), (2, 1, "p")]

_BY_PREFIX = QueryShape(
    name="query: ownership by key prefix",
    query=_ORDER_LINES,
    key=("id", "line"),
    ownership=Ownership.PREFIX,
    before=[(1, 1, "stale"), (1, 5, "stale"), (3, 1, "stale"), (9, 1, "stale")],
    after=_LINES,
    changes={"i": ((2,), [(2,)])},
)
_BY_INDEX = attrs.evolve(
    _BY_PREFIX, name="query: ownership by index", key=("product", "id", "line"), ownership=Ownership.INDEX
)

SHAPES = (
    QueryShape(
        name="query: inner join",
        query=_WITH_NAMES + " JOIN {customers} AS c ON c.id = o.customer_id",
        before=[(1, "stale"), (3, "stale"), (9, "stale")],
        after=[(1, "Ann"), (2, "Acme")],
        changes={"c": ((2,), [(2,)])},
    ),
    QueryShape(
        name="query: left join with a constant",
        query=_WITH_NAMES + " LEFT JOIN {customers} AS c ON c.id = o.customer_id AND c.kind = 'person'",
        before=[(2, "stale"), (9, "stale")],
        after=[(1, "Ann"), (2, None), (3, None), (4, None)],
        changes={"c": ((1,), [(1,)])},
    ),
    QueryShape(
        name="query: filter on a join column",
        query=_WITH_NAMES + " JOIN {customers} AS c ON c.id = o.customer_id WHERE #[ o.customer_id != 2 ]#",
        before=[(2, "stale")],
        after=[(1, "Ann")],
    ),
    QueryShape(
        name="query: join of Utf8 and String",
        query=_WITH_NAMES + " JOIN {customers} AS c ON c.code = o.code",
        key=("id", "name"),
        ownership=Ownership.PREFIX,
        before=[(3, "stale")],
        after=[(1, "Ann"), (2, "Acme")],
        changes={"c": ((b"b",), [(2,)])},
    ),
    QueryShape(
        name="query: join of Date and Timestamp",
        query=_WITH_NAMES + " JOIN {customers} AS c ON c.since = o.day",
        key=("id", "name"),
        ownership=Ownership.PREFIX,
        before=[(2, "stale")],
        after=[(1, "Ann")],
        changes={"c": ((10 * _DAY,), [(1,)])},
    ),
    QueryShape(
        name="query: left join with conditions",
        query=_WITH_NAMES + " LEFT JOIN {customers} AS c ON c.id = o.customer_id AND c.name != 'Acme' AND o.price > 0",
        before=[(2, "stale"), (9, "stale")],
        after=[(1, "Ann"), (2, None), (3, None), (4, None)],
        changes={"c": ((1,), [(1,)])},
    ),
    QueryShape(
        name="query: left join to pairs",
        query="SELECT n.a, n.b, i.line FROM {notes} AS n LEFT JOIN {items} AS i"
        " ON i.order_id = n.a AND i.line > COALESCE(n.b, 2) + 1",
        key=("a", "b", "line"),
        ownership=Ownership.PREFIX,
        before=[(1, None, 1), (9, None, 1)],
        after=[(None, None, None), (1, None, 4), (1, 1, 3), (1, 1, 4), (2, None, None), (2, 2, None)],
        deleted=(9, None),
    ),
    QueryShape(
        name="query: join on a sum",
        query=_WITH_NAMES + " JOIN {customers} AS c ON c.id = o.customer_id - 5",
        before=[(1, "stale")],
        after=[(3, "Acme")],
        changes={"c": ((2,), [(3,)])},
    ),
    QueryShape(
        name="query: join on a day",
        query="SELECT c.id, o.id AS order_id FROM {customers} AS c JOIN {orders} AS o ON o.day = CAST(c.since AS Date)",
        key=("id", "order_id"),
        ownership=Ownership.PREFIX,
        before=[(1, 2)],
        after=[(1, 1), (2, 2)],
        changes={"o": ((20,), [(2,)])},
    ),
    QueryShape(
        name="query: NULL in expressions",
        query="SELECT o.id, o.code NOT LIKE '_' AS unlike, o.customer_id NOT IN (1, NULL) AS absent,"
        " NULLIF(o.code, 'a') || '!' AS code, CASE WHEN NOT o.customer_id = 1 THEN 'other' END AS who FROM {orders} o",
        before=[(9, None, None, "stale", None)],
        after=[
            (1, False, False, None, None),
            (2, False, None, "b!", "other"),
            (3, False, None, "c!", "other"),
            (4, None, None, None, None),
        ],
    ),
    QueryShape(
        name="query: NULL keys and pages",
        query="SELECT n.a AS a, n.b AS b, n.note AS note FROM {notes} AS n",
        key=("a", "b"),
        before=[(1, None, "stale"), (9, None, "stale")],
        after=SOURCES["notes"][1],
        deleted=(9, None),
    ),
    QueryShape(
        name="query: conversions",
        query="SELECT o.id AS id, o.price AS amount, o.price AS label, o.day AS at FROM {orders} AS o",
        table="id Int32 NOT NULL, amount Decimal(22,9), label Utf8 NOT NULL, at Timestamp, PRIMARY KEY (id)",
        before=[(9, 0, "stale", 0)],
        after=[
            (1, 100 * 10**9, "100", 10 * _DAY),
            (2, 200 * 10**9, "200", 20 * _DAY),
            (3, 300 * 10**9, "300", 30 * _DAY),
            (4, 400 * 10**9, "400", None),
        ],
    ),
    QueryShape(
        name="query: ownership by computed key",
        query="SELECT #[ o.id + 10 ]# AS id, #[ o.price * 2 ]# AS total FROM {orders} AS o",
        before=[(11, 0), (19, 0)],
        after=[(11, 200), (12, 400), (13, 600), (14, 800)],
    ),
    _BY_PREFIX,
    _BY_INDEX,
    QueryShape(
        name="query: ownership of a passing key",
        query="SELECT c.name AS name, c.id AS id FROM {customers} AS c",
        key=("name",),
        ownership=Ownership.HELD,
        before=[("Ann", 2), ("stale", 1), ("gone", 9)],
        after=[("Ann", 1), ("Acme", 2)],
    ),
    QueryShape(
        name="query: unknown ownership",
        query="SELECT c.name AS name, c.kind AS kind FROM {customers} AS c",
        key=("name",),
        ownership=Ownership.UNKNOWN,
        before=[("Ann", "stale"), ("gone", "stale")],
        after=[("Ann", "person"), ("Acme", "firm"), ("gone", "stale")],
        extra_keys=[("gone",)],
    ),
    attrs.evolve(_BY_PREFIX, name="query: slices", sliced=True),
    attrs.evolve(_BY_INDEX, name="query: sorted slices", sliced=True),
    QueryShape(
        name="query: UNION ALL",
        query="(SELECT o.id AS id, o.code AS label FROM {orders} AS o WHERE #[ o.price > 200 ]#) AS dear"
        " UNION ALL (SELECT c.id AS id, c.name AS label FROM {customers} AS c) AS buyers",
        before=[(1, "stale"), (9, "stale")],
        after=[(1, "Ann"), (2, "Acme"), (3, "c"), (4, None)],
    ),
    QueryShape(
        name="query: UNION ALL with a passing key",
        query="(SELECT o.id AS id, o.code AS label FROM {orders} AS o WHERE #[ o.price < 200 ]#) AS cheap"
        " UNION ALL (SELECT #[ c.id + 1 ]# AS id, c.name AS label FROM {customers} AS c) AS buyers",
        before=[(2, "stale"), (4, "stale"), (10, "stale")],
        after=[(1, "a"), (2, "Ann"), (3, "Acme")],
    ),
    # The queries of a wide view pass the 10 KB that YDB documents as a limit, and does not enforce by default.
    QueryShape(
        name="query: long text",
        query="SELECT c.id AS id, c.name AS name FROM {customers} AS c" + f" WHERE #[ c.name != '{'x' * 20_000}'u ]#",
        before=[(9, "stale")],
        after=[(1, "Ann"), (2, "Acme")],
    ),
    QueryShape(
        name="query: SKIP_DELETES",
        query="SELECT o.id AS id, o.price AS price, c.name AS name FROM {orders} AS o"
        " LEFT JOIN {customers} AS c ON c.id = o.customer_id",
        options="OPTIONS SKIP_DELETES 'true'",
        before=[(1, 0, "stale"), (3, 0, "kept"), (9, 0, "kept")],
        after=[(1, 100, "Ann"), (2, 200, "Acme"), (3, 300, "kept"), (4, 400, None), (9, 0, "kept")],
        extra_keys=[(9,)],
    ),
    # With a NOT NULL column, `$given` has an Unwrap in it.
    attrs.evolve(
        _BY_PREFIX,
        name="shared mode: transaction",
        table="id Int64 NOT NULL, line Int64 NOT NULL, product Utf8 NOT NULL, PRIMARY KEY (id, line)",
        shared=True,
    ),
)
