"""The helper tables of a plan's views, with their sizes."""

import functools

from materializer.database import BRIEFLY, Database, retry
from materializer.definitions.inspection import Inspection
from materializer.operations.plan_changes import KnownRows, rows_to_scan
from materializer.operations.plan_model import HelperSize
from materializer.planning.clock.plan import clock_of
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.helper_tables import HelperTable
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Column, Table
from materializer.planning.windows.plan import WindowPlan

_WIDTHS = {
    **dict.fromkeys(("Bool", "Int8", "Uint8"), 1),
    **dict.fromkeys(("Int16", "Uint16", "Date"), 2),
    **dict.fromkeys(("Int32", "Uint32", "Float", "Datetime", "Date32"), 4),
    **dict.fromkeys(("Decimal", "Uuid"), 16),
    **dict.fromkeys(("String", "Utf8", "Json", "JsonDocument", "Yson", "DyNumber"), 32),
}
"""The bytes of a value, where that is not 8. That of a text is a guess."""


async def helper_sizes(
    db: Database, plan: ViewPlan, inspection: Inspection, known: KnownRows, *, is_rebuilt: bool
) -> tuple[HelperSize, ...]:
    """A view that `is_rebuilt` gets new helpers, whose paths are not known yet."""
    expected = _expected_rows(plan, rows_to_scan(plan.name, inspection, known))
    sizes = []
    for helper in plan.helper_tables:
        table = helper.table
        layout = None
        if table.identity and not is_rebuilt:
            layout = await retry(functools.partial(db.describe_layout, table.path), BRIEFLY)
        if layout:
            sizes.append(HelperSize(helper.role, table.path, True, table.estimated_rows or 0, layout.bytes))
        else:
            sizes.append(_estimate(helper, expected.get(table.path, 0), None if is_rebuilt else table.path))
    return tuple(sizes)


def _expected_rows(plan: ViewPlan, source_rows: int) -> dict[str, int]:
    """By path. At worst each row is a group of its own. Deltas and notices hold only work that is under way."""
    rows = {step.target.path: _most_rows(step) or source_rows for step in plan.helpers}
    clock = clock_of(plan)
    return rows | ({clock.table.path: 1} if clock else {})


def _most_rows(step: ViewPlan) -> int | None:
    if isinstance(step, GroupPlan | WindowPlan) and step.level.has_one_row:
        return 1
    if isinstance(step, WindowPlan) and (top := step.level.windowing.top) and not step.design.partition:
        return top.count
    return None


def _estimate(helper: HelperTable, rows: int, path: str | None) -> HelperSize:
    return HelperSize(helper.role, path, False, rows, rows * _row_bytes(helper.table))


def _row_bytes(table: Table) -> int:
    """With the row's entries in the indexes."""
    indexed = (table.select(tuple({*each.columns, *table.key, *each.covers})) for each in table.indexes)
    return sum(_width(column) for columns in (table.columns, *indexed) for column in columns)


def _width(column: Column) -> int:
    return _WIDTHS.get(column.type.family, 8)
