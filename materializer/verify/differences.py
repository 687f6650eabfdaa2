"""Examples of wrong rows: as a run stores them, and as users get them."""

from typing import Any

import attrs

from materializer.database import key_from_json, key_text, python_values, value_text
from materializer.errors import printable
from materializer.planning.clock.plan import clock_of
from materializer.verify.comparison import Comparer
from materializer.view_kinds.protocol import ViewReader

CLOCK_ROUTE = "clock"
"""The route of a difference that is the view's clock."""
_LONGEST_DETAIL = 400


@attrs.frozen
class StoredDifference:
    """A wrong row, with its key and rows in JSON. One that failed has a unit of `route` for a key, and an `error`."""

    kind: str
    key: str
    stored: str | None = None
    given: str | None = None
    route: str | None = None
    error: str | None = None
    step: int = 0


@attrs.frozen
class Difference:
    """A wrong row that `verify` has found.

    Attributes:
        kind: `missing`, `stale` or `extra`. It is `failed` if the row could not be computed.
        key: The row's primary key. For `failed`, it is the key whose rows were being computed.
        stored: The row that the view holds, if any.
        expected: The row that the query gives, if any.
        error: For `failed`, the cause.
        helper: The path of the helper table that the row is in, or `None` if it is in the view itself.
    """

    kind: str
    key: tuple[Any, ...]
    stored: dict[str, Any] | None = None
    expected: dict[str, Any] | None = None
    error: str | None = None
    helper: str | None = None

    def __str__(self) -> str:
        stored = self.stored or {}
        expected = self.expected or {}
        if stored and expected:
            changed = (name for name in stored if repr(stored[name]) != repr(expected[name]))  # NaN equals itself.
            parts = [f"{name} is {value_text(stored[name])}, not {value_text(expected[name])}" for name in changed]
        else:
            parts = [f"{name} is {value_text(value)}" for name, value in (stored or expected).items()]
        place = f" in {self.helper}" if self.helper else ""
        detail = (self.error or "; ".join(parts))[:_LONGEST_DETAIL]
        return printable(f"{self.kind} {key_text(self.key)}{place}: {detail}")


def difference(view: ViewReader, example: StoredDifference) -> Difference:
    if example.route == CLOCK_ROUTE and (clock := clock_of(view.plan)):
        return Difference(example.kind, (), error=example.error, helper=clock.table.path)
    step = view.steps[example.step]
    helper = None if step is view else step.plan.target.path
    columns = Comparer(step).columns
    key = key_from_json(example.key)

    def row(text: str | None) -> dict[str, Any] | None:
        values = python_values(columns, key_from_json(text)) if text else ()
        return {column.name: value for column, value in zip(columns, values, strict=False)} or None

    for route in step.routes:
        if route.name == example.route:
            return Difference(example.kind, python_values(route.unit_columns, key), error=example.error, helper=helper)
    return Difference(example.kind, python_values(columns, key), row(example.stored), row(example.given), helper=helper)
