"""A catalog in memory, some tables for it, and short ways to run the real planner on them."""

import posixpath
import re

import attrs

from materializer.config import ViewSettings
from materializer.language import parse
from materializer.planning.catalog import Evaluation, QueryRefused
from materializer.planning.planner import Planner
from materializer.planning.schema import Column, Index, Table, Type
from materializer.tuning import PlanLimits

LIMITS = PlanLimits(most_rows=100, fan_out=10)


def type_of(text):
    return Type(text.removesuffix("?"), optional=text.endswith("?"))


def index(name, columns, **fields):
    return Index(name, tuple(columns.split()), **fields)


def table(name, columns, key, *indexes, **fields):
    """An existing table, as in `table("t", "id Int64, note Utf8?", "id")`."""
    described = tuple(Column(name, type_of(kind)) for name, kind in map(str.split, columns.split(", ")))
    return Table(f"/db/{name}", described, tuple(key.split()), indexes, identity="1", **fields)


ORDERS = table(
    "orders", "id Int64, customer_id Int64?, code Utf8?, status Utf8?", "id", index("by_customer", "customer_id")
)
CUSTOMERS = table("customers", "id Int64, name Utf8?, region_id Int64?", "id", index("by_region", "region_id"))
REGIONS = table("regions", "id Int64, name Utf8?", "id")
LINES = table("lines", "order_id Int64, n Int32, title Utf8?", "order_id n")
ITEMS = table("items", "id Int64, order_id Int64?, title Utf8?", "id", index("by_order", "order_id"))
DOCS = table("docs", "doc Int32, rev Int32, live Bool?, body Utf8?", "doc rev")

PLAIN = "SELECT o.id AS id, o.code AS code FROM orders AS o"
JOINED = "SELECT o.id AS id, c.name AS name FROM orders AS o INNER JOIN customers AS c ON c.id = o.customer_id"
WITH_LINES = "SELECT o.id AS id, l.n AS n, l.title AS title FROM orders AS o INNER JOIN lines AS l ON l.order_id = o.id"


@attrs.frozen
class Answer:
    """What a server says of an opaque expression: its type, whether the main key gives it, and a constant's value."""

    type: str
    of_key: bool = False
    value: object = None


class MemoryCatalog:
    """A `Catalog` of the tables above and of those given, which replace any with the same path.

    Attributes:
        expressions: The answer for each opaque output, by its text.
        refusals: The server's message for any query that holds the given text.
        server_plan: The server's plan for every query.
        asked: The texts of the queries that it was asked about.
    """

    name = "/db"

    def __init__(self, *tables, expressions=None, refusals=None, server_plan="{}"):
        self.tables = {each.path: each for each in (ORDERS, CUSTOMERS, REGIONS, LINES, ITEMS, DOCS, *tables)}
        self.expressions = expressions or {}
        self.refusals = refusals or {}
        self.server_plan = server_plan
        self.asked = []

    def path(self, name):
        return posixpath.join(self.name, name)

    async def source_table(self, path):
        return self.tables.get(path)

    async def list_tables(self, folder):
        parent = self.path(folder).rstrip("/")
        return [posixpath.basename(path) for path in self.tables if posixpath.dirname(path) == parent]

    async def view_table(self, view):
        path = self.path(view.name)
        return path, self.tables.get(path)

    async def evaluate(self, query):
        self._receive(query)
        if "sys_one" in query.body:  # The question for types, which has one output on each line.
            outputs = re.findall(r"^ +\((.*)\) AS `(\w+)`,?$", query.body, re.MULTILINE)
            return Evaluation([Column(name, type_of(self.expressions[text].type)) for text, name in outputs], [])
        constants = re.findall(r"(.+?) AS `\w+`[,;]", query.body.removeprefix("SELECT"))
        return Evaluation([], [tuple(map(self._value, constants))])

    async def compile(self, query, destination):
        self._receive(query)
        key_function = re.match(r"SELECT \((.*)\) AS sys_value", query.body)
        if key_function and not self.expressions[key_function[1]].of_key:
            raise QueryRefused("Member not found")
        return self.server_plan

    def _receive(self, query):
        self.asked.append(query.text)
        for text, message in self.refusals.items():
            if text in query.text:
                raise QueryRefused(message)

    def _value(self, yql):
        """The value of a given expression, or else of the first literal, whatever converts it."""
        for text, answer in self.expressions.items():
            if f"({text})" in yql:
                return answer.value
        literal = re.search(r"'(\w*)'|\b\d+", yql)
        return int(literal[0]) if literal[1] is None else literal[1].encode()


def finished(coroutine):
    """The result of a coroutine that waits for nothing."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("the planner waited for something other than its catalog")


def definitions(**queries):
    return parse("".join(f"CREATE ASYNC MATERIALIZED VIEW {name} AS {query};\n" for name, query in queries.items()))


def new_planner(catalog, views, *, key="", indexes=None, remembered=None):
    settings = ViewSettings(key=tuple(key.split()), indexes=indexes or {})
    return Planner(catalog, views, lambda _: settings, LIMITS, {} if remembered is None else remembered)


@attrs.frozen
class Planned:
    """A view's plan, or None if an error stopped the planner, and its findings besides `missing-view-table`."""

    plan: object
    findings: list

    @property
    def codes(self):
        return [each.problem.code for each in self.findings]

    @property
    def route(self):
        [route] = self.plan.routes
        return route

    @property
    def unit(self):
        return [column.name for column in self.route.unit]

    def finding(self, code):
        [found] = [each for each in self.findings if each.problem.code == code]
        return found

    def walk(self, alias):
        [walk] = [each for each in self.plan.walks if each.alias == alias]
        return walk


def planned(query, *tables, expressions=None, catalog=None, skip_deletes=False, **options):
    """Plans `query` as the view `v`. The `options` are those of `new_planner`."""
    view = attrs.evolve(definitions(v=query).views["v"], skip_deletes=skip_deletes)
    planner = new_planner(catalog or MemoryCatalog(*tables, expressions=expressions), [view], **options)
    findings = finished(planner.plan(view))
    return Planned(planner.plans.get("v"), [each for each in findings if each.problem.code != "missing-view-table"])


def union(*queries):
    """The queries as the parts a, b, c..."""
    return " UNION ALL ".join(f"({query}) AS {alias}" for query, alias in zip(queries, "abcdef", strict=False))
