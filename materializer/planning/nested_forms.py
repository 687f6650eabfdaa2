"""Finding the forms that go beyond joins and groups: subqueries, windows, the clock and documents."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from materializer.errors import Position
from materializer.language import tree
from materializer.language.sql.branches import Branch, Fetched, Grouping, Windowing, with_members
from materializer.language.syntax import View
from materializer.planning.clock.comparisons import compares_with_clock
from materializer.planning.findings import Finding, finding


class NestedForm(NamedTuple):
    """One use of such a form. One that `needs_the_present` has no meaning over rows that have been deleted."""

    name: str
    position: Position
    needs_the_present: bool = True
    needs_helpers: bool = True


def nested_forms(view: View, branches: Sequence[Branch]) -> Iterator[NestedForm]:
    for branch in with_members(branches):
        for source in (table.grouping for table in branch.block.tables()):
            if isinstance(source, Windowing):
                yield NestedForm("a window function or a LIMIT", source.position)
            for each in source.collected if isinstance(source, Grouping) else ():
                yield NestedForm(each.written, each.position, needs_the_present=False)
        for node in branch.nodes():
            if isinstance(node, Fetched):
                yield NestedForm("a subquery", node.position)
            elif isinstance(node, tree.Document):
                yield NestedForm("a document", node.position, needs_the_present=False, needs_helpers=False)
            elif view.is_plain and compares_with_clock(node):
                yield NestedForm("a comparison with the present time", node.position)


def check_options(view: View, forms: Sequence[NestedForm]) -> Iterator[Finding]:
    for form in [each for each in forms if each.needs_the_present and view.skip_deletes][:1]:
        message = f"SKIP_DELETES cannot keep deleted rows under {form.name}"
        fix = "keep the rows in a view of their own with that option, and read that view here"
        yield finding("history-miscounted", form.position, message, fix)
    for form in [each for each in forms if each.needs_helpers and view.sql and view.sql.recomputes][:1]:
        yield finding(
            "cannot-recompute", form.position, f"RECOMPUTE does not take {form.name}", "remove OPTIONS RECOMPUTE"
        )
