"""Members with SKIP_DELETES. None is ever deleted, so one that an update takes out of the query is marked instead."""

from collections.abc import Iterator, Mapping

import attrs

from materializer.language import tree
from materializer.language.syntax import ColumnRef, JoinKind, Output
from materializer.planning.findings import Finding, finding
from materializer.planning.groups.totals import COUNTED, JOINED
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.join import Join
from materializer.planning.joins.lowered import LoweredPart, Nest
from materializer.planning.lowering.expressions import computed
from materializer.planning.opaque import Computed
from materializer.planning.schema import Table


def _is_to_one(join: Join) -> bool:
    return set(join.table.key) <= set(join.columns)


def _bound_for_good(part: BoundPart) -> set[str]:
    """The tables whose rows no update can part from a main row, since only keys link the two."""
    bound: set[str] = set()
    for alias, join in part.joins.items():
        by_keys = all(parent in bound and name in part.joins[parent].table.key for _, (parent, name) in join.all_links)
        if by_keys and set(join.columns) <= set(join.table.key):
            bound.add(alias)
    return bound


def check_history(part: BoundPart) -> Iterator[Finding]:
    """A member is one combination of rows, and stays. So a row with several partners must have them for good."""
    bound = _bound_for_good(part)
    for alias, join in part.joins.items():
        if not join.is_main and not _is_to_one(join) and (join.source.kind is JoinKind.LEFT or alias not in bound):
            message = (
                f"with SKIP_DELETES, a row that gains or changes its partners in {join.source.table} would be counted"
                " with the old ones too"
            )
            fix = "count one table's rows, and join the others to it by their primary keys"
            yield finding("history-miscounted", join.source.position, message, fix)


def with_marks(part: LoweredPart, tables: Mapping[str, Table]) -> LoweredPart:
    """The part with a member for each main row, and outputs that say whether the query gives that.

    An inner join that an update can undo becomes a LEFT JOIN. Its links are stored too, since they tell a row that has
    moved away from its partner, and no longer counts, from one whose partner was deleted.
    """
    bound_part = BoundPart.of(part, tables)
    bound = _bound_for_good(bound_part)
    loose = {alias: join for alias, join in bound_part.joins.items() if alias not in bound and _is_to_one(join)}
    inner = {alias: join for alias, join in loose.items() if join.source.kind is JoinKind.INNER}
    at = part.position

    def is_matched(join: Join) -> tree.Expression:
        return tree.is_not_null(tree.Column(join.source.alias, join.columns[0], position=at))

    def all_of(terms: list[tree.Expression]) -> Computed:
        return computed(tree.operation("IS TRUE", tree.all_of(terms or [tree.constant(True, at)])))

    matches = list(map(is_matched, inner.values()))
    where = [part.where.tree] if isinstance(part.where, Computed) else []
    cells = dict.fromkeys(cell for join in loose.values() for _, cell in join.all_links)
    outputs = [Output(all_of([*matches, *where]), COUNTED, position=at), Output(all_of(matches), JOINED, position=at)]
    for number, cell in enumerate(cells, 1):
        outputs.append(
            Output(ColumnRef(*cell, position=at), f"{part.alias.replace('.', '_')}_link{number}", position=at)
        )
    return attrs.evolve(
        part,
        where=None,
        outputs=(*part.outputs, *outputs),
        sources=tuple(attrs.evolve(s, kind=JoinKind.LEFT) if s.alias in inner else s for s in part.sources),
        shape=Nest(
            tuple(Nest((each,)) if isinstance(each, str) and each in inner else each for each in part.shape.members)
        ),
    )
