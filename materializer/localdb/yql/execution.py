"""The state of one running query: the `x` of generated code."""

import random
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import attrs

from materializer.localdb.tables.transaction import Transaction
from materializer.localdb.values.types import Row, Type
from materializer.localdb.yql import explain
from materializer.localdb.yql.code import Code

Value = TypeVar("Value")


@attrs.define
class Usage:
    """The rows that a query has read and written, by table name. `scanned` is as in `LoggedQuery`."""

    rows_read: Counter[str] = attrs.Factory(Counter)
    rows_updated: Counter[str] = attrs.Factory(Counter)
    rows_deleted: Counter[str] = attrs.Factory(Counter)
    scanned: set[str] = attrs.Factory(set)


class Execution:
    """One run of a query: its transaction, its parameters, and what it has computed and read so far."""

    def __init__(
        self,
        transaction: Transaction,
        parameters: Mapping[str, Any],
        rng: random.Random,
        usage: Usage,
        now: int,
        join_limit_bytes: int | None = None,
    ) -> None:
        self.transaction = transaction
        self.parameters = parameters
        self.rng = rng
        self.usage = usage
        self.join_limit_bytes = join_limit_bytes
        self.now = now
        self._computed: dict[object, Any] = {}

    def once(self, compute: Callable[["Execution"], Value]) -> Value:
        """Compute something at its first use, and not again for the next row."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        value: Value = self._computed[compute]
        return value


Producer = Callable[[Execution], list[Row]]


class Planned(NamedTuple):
    """Some rows, and how EXPLAIN shows the way to them."""

    rows: Producer
    plan: explain.PlanNode


@attrs.frozen
class Relation:
    """A compiled query. The list that `rows` gives may be a parameter's own, so it must not be changed.

    `literals` are the columns, by position, that hold one literal: those convert more freely on write.
    """

    names: tuple[str, ...]
    types: tuple[Type, ...]
    rows: Producer
    ordered: bool = False
    literals: Mapping[int, Code] = attrs.Factory(dict)
    plan: explain.PlanNode = explain.CONSTANT
