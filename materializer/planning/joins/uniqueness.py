"""The proof that a part gives no view key twice.

A cell is *pinned* if all rows of the result that have one view key agree on it. A table is pinned if they all come
from the same row of it. Pinned cells pin tables through their keys, and those pin more cells through joins.
"""

from collections.abc import Sequence, Set

from materializer.language.syntax import ColumnRef, JoinKind
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.filters import proved_by, unmatched_aliases
from materializer.planning.joins.join import Join
from materializer.planning.joins.lowered import Cell
from materializer.planning.joins.ownership import main_columns_read, origins
from materializer.planning.schema import Column


def unpinned_aliases(part: BoundPart, key: Sequence[Column]) -> list[str]:
    """The tables of which several rows may give one view key. Empty if the key is provably unique."""
    proved = proved_by(part)
    pinned_aliases = unmatched_aliases(part)
    pinned = _pinned_by_view_key(part, key) | proved.fixed
    for alias in pinned_aliases:
        pinned |= _cells(part.joins[alias])
    while True:
        before = (len(pinned), len(pinned_aliases))
        for alias, join in part.joins.items():
            matched = _matched_columns(join, pinned)
            if join.source.kind is JoinKind.INNER:  # Its equalities hold in every row, so they pin both ways.
                pinned |= {(alias, column) for column in matched}
                pinned |= {cell for column, cell in join.links if (alias, column) in pinned}
            if _has_one_row(join, matched, pinned, proved.not_null):
                pinned_aliases.add(alias)
                pinned |= _cells(join)
        if (len(pinned), len(pinned_aliases)) == before:
            return [alias for alias in part.joins if alias not in pinned_aliases]


def _pinned_by_view_key(part: BoundPart, key: Sequence[Column]) -> set[Cell]:
    """The columns of the main key that the view's key is computed from, and the cells that it copies."""
    pinned = {(part.main.source.alias, name) for name in main_columns_read(origins(part, key).values())}
    for column in key:
        output = part.outputs.get(column.name)
        if isinstance(output, ColumnRef) and part.is_stored_exactly(column):
            pinned.add((output.alias, output.column))
    return pinned


def _cells(join: Join) -> set[Cell]:
    return {(join.source.alias, column.name) for column in join.table.columns}


def _matched_columns(join: Join, pinned: Set[Cell]) -> set[str]:
    """The table's columns that its ON clause sets equal to a constant or to a pinned cell."""
    return {column for column, _ in join.constants} | {column for column, cell in join.all_links if cell in pinned}


def _has_one_row(join: Join, matched: Set[str], pinned: Set[Cell], not_null: Set[Cell]) -> bool:
    """Whether the table's matched and pinned columns hold its primary key or a unique index."""
    alias = join.source.alias
    known = {*matched, *(column for owner, column in pinned if owner == alias)}
    if any(map(known.issuperset, (join.table.key, *join.table.settled_keys))):
        return True
    # A unique index lets in any number of NULLs; the primary key and a join do not.
    never_null = {
        column.name
        for column in join.table.select(tuple(known))
        if column.name in matched or not column.type.optional or (alias, column.name) in not_null
    }
    return join.is_unique_on(never_null)
