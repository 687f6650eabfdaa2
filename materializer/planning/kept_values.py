"""For a view with SKIP_DELETES: the values that a row keeps though the partner that gave them is deleted."""

import itertools
from collections.abc import Mapping, Sequence

import attrs

from materializer.language.sql.folding import fold
from materializer.language.syntax import View
from materializer.planning.outputs import output_names
from materializer.planning.schema import Column, Key, Table
from materializer.planning.yql import Query, quote


@attrs.frozen
class LostPartners:
    """The deleted partners of one view row, by the columns that they concern.

    Attributes:
        columns: The non-key columns that keep their stored values.
        key_columns: The key columns that come from those partners.
        links: The columns that name those partners. A stored row with other values there never had them.
        filtered: Whether WHERE looks at them, so that the query may give the row only since the loss.
        replaces_kept_rows: Whether the row is in the query only in place of stored ones, which have the partners' keys.
    """

    columns: frozenset[str]
    key_columns: frozenset[str]
    links: frozenset[str]
    filtered: bool
    replaces_kept_rows: bool = False

    def kept_columns(self, stored: Mapping[str, object], given: Mapping[str, object]) -> frozenset[str]:
        """The columns in which a stored row rightly differs from the given one."""
        has_moved = any(stored.get(name) != given.get(name) for name in self.links)
        return frozenset() if has_moved else self.columns


def marking_replacements(
    lost: Mapping[Key, LostPartners], stored_keys: Sequence[Key], key_names: Sequence[str]
) -> dict[Key, LostPartners]:
    """`lost`, with `replaces_kept_rows` set where a stored key differs only in the columns of the lost partners."""
    marked = dict(lost)
    for columns in {each.key_columns for each in lost.values()} - {frozenset()}:
        others = [at for at, name in enumerate(key_names) if name not in columns]
        siblings = {tuple(stored[at] for at in others) for stored in stored_keys}
        for view_key, each in lost.items():
            if each.key_columns == columns and tuple(view_key[at] for at in others) in siblings:
                marked[view_key] = attrs.evolve(each, replaces_kept_rows=True)
    return marked


def redefined_outputs(old: View, new: View) -> frozenset[str]:
    """The columns whose stored values are those of an earlier definition, and so are not worth keeping."""
    if old.sql or new.sql:
        return _redefined_in_sql(old, new)
    earlier = {part.alias: part for part in old.parts}
    names: set[str] = set()
    for part in new.parts:
        before = earlier.get(part.alias)
        same = before.outputs if before and before.sources == part.sources else ()
        names.update(output.name for output in part.outputs if output not in same)
    return frozenset(names)


def _redefined_in_sql(old: View, new: View) -> frozenset[str]:
    if old.sql is None or new.sql is None or not (branches := fold(new.sql).branches):
        return frozenset(output_names(new))
    earlier = fold(old.sql).branches
    names: set[str] = set()
    for branch, before in itertools.zip_longest(branches, earlier[: len(branches)]):
        same = before.outputs if before and before.block == branch.block else ()
        names.update(output.name or "" for output in branch.outputs if output not in same)
    return frozenset(names)


def update_keeping(target: Table, columns: tuple[Column, ...], kept: frozenset[str]) -> Query:
    """Writes the view rows in `$rows` over those that are stored, but for the `kept` columns."""
    names = ", ".join(quote(column.name) for column in columns if column.name not in kept)
    return Query(f"UPDATE {quote(target.path)} ON SELECT {names} FROM AS_TABLE($rows);", {"rows": columns})
