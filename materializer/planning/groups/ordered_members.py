"""Members that are read in an order: the column that holds it, and the queries that go by it."""

import functools
from collections.abc import Mapping, Sequence

import attrs

from materializer.language.sql.branches import Order
from materializer.language.syntax import View
from materializer.planning.access import (
    Access,
    Filter,
    KeyedQuery,
    Nulls,
    Pager,
    column_of,
    index_orders,
    keyed_source,
    named,
    select,
)
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.schema import Column, Index, Table, Type
from materializer.planning.yql import Query, quote
from materializer.tuning import PlanLimits


def sort_columns(orders: Sequence[Order]) -> dict[Order, str]:
    """For each order, the members' column of bytes that sort so. An index has one direction, and takes no floats."""
    return {order: f"sort{number}" for number, order in enumerate(dict.fromkeys(filter(None, orders)), 1)}


def index_in_order(members: Table, name: str, columns: Sequence[str], covers: Sequence[str]) -> tuple[Index, ...]:
    """The index, unless the table's own key has its order."""
    if members.key[: len(columns)] == tuple(columns):
        return ()
    return (
        Index(
            name, tuple(columns), tuple(each for each in dict.fromkeys(covers) if each not in (*columns, *members.key))
        ),
    )


def selector_filters(selector: Sequence[Column], nulls: Nulls, name: str = "value") -> list[Filter]:
    """The conditions for the members that have `$name0, $name1, ...` in these columns."""
    pairs = enumerate(zip(selector, nulls, strict=True))
    return [Filter(c.name, "IS NULL" if is_null else "=", f"{name}{at}", c.type) for at, (c, is_null) in pairs]


class MembersPlan(JoinPlan):
    """The plan of a level's members. Its query leaves the columns in `sorts` empty, and its routes fill them in."""

    def __init__(
        self, view: View, parts: Sequence[BoundPart], target: Table, limits: PlanLimits, sorts: Mapping[Order, str]
    ) -> None:
        super().__init__(view, parts, target, limits)
        self.sorts = sorts
        self.traits = attrs.evolve(self.traits, has_client_columns=bool(sorts))


class OrderedMembers:
    """The queries for the members that a *selector* chooses, by a `sort` column if there is one, and then by key.

    Attributes:
        columns: Those of a member as it is read. The selector's come first.
        of_several: The query from selectors to their members. It stops one row beyond `most_rows`.
    """

    def __init__(
        self, members: Table, selector: Sequence[Column], sort: str | None, outputs: Sequence[str], most_rows: int
    ) -> None:
        leading = (*(column.name for column in selector), *filter(None, [sort]))
        order = tuple(dict.fromkeys([*leading, *members.key]))
        index = next(index for index, its_own in index_orders(members).items() if its_own == order)
        self.access = Access(members, index, order, complete=True)
        self.selector = tuple(selector)
        self.columns = tuple(dict.fromkeys([*order, *outputs]))
        self.most_rows = most_rows
        self._order_by = f"ORDER BY {', '.join(map(quote, order))}"
        self.of_several = KeyedQuery([column.type for column in selector], self._of_several)
        self.pages = functools.cache(self._pages)
        self.firsts = functools.cache(self._firsts)

    def _of_several(self, nulls: Nulls) -> str:
        columns = [column_of("t", column.name) for column in self.selector]
        sources, conditions = keyed_source(self.access.source("t"), columns, nulls)
        found = select(named("t", self.columns), sources, conditions, f"LIMIT {self.most_rows + 1}")
        return select(named("t", self.columns), [f"(\n{found}\n) AS `t`"], tail=f"{self._order_by};")

    def _pages(self, nulls: Nulls) -> Pager:
        """Pages of one selector's members."""
        return Pager.of(self.access.table, self.columns, selector_filters(self.selector, nulls), self.access)

    def _firsts(self, nulls: Nulls, selectors: int) -> Query:
        """A result for each of so many selectors, with its first `$limit` members. No join could stop that early."""
        statements = []
        parameters = {"limit": Type("Uint64")}
        for number in range(selectors):
            filters = selector_filters(self.selector, nulls, f"value{number}_")
            parameters |= {each.parameter: each.type.nullable(False) for each in filters if each.has_parameter}
            conditions = [each.condition for each in filters]
            tail = f"{self._order_by}\nLIMIT $limit;"
            statements.append(select(named("t", self.columns), [self.access.source("t")], conditions, tail))
        return Query("\n".join(statements), parameters)
