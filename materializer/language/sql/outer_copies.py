"""Copies of the outer query's tables, for a subquery that reads them by more than equalities.

With those joined inside it, the subquery needs nothing of the outer row but their primary keys.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.language import tree
from materializer.language.sql.branches import Block, Table, fresh_name
from materializer.language.sql.scope import Scope


class Copies(NamedTuple):
    """The copied tables with their joins, and each one's alias by that of its original.

    `links` has each column of their keys: in the copy, and in the outer query.
    """

    block: Block
    aliases: Mapping[str, str]
    links: Sequence[tuple[tree.Expression, tree.Expression]]

    def of(self, value: tree.Expression) -> tree.Expression | None:
        """An outer value as the copies give it, if they do."""
        return _renamed(value, self.aliases) if _is_plain(value) and _aliases(value) <= self.aliases.keys() else None


def _aliases(value: tree.Expression) -> set[str]:
    return {node.alias for node in value.nodes() if isinstance(node, tree.Column)}


def _is_plain(value: tree.Expression) -> bool:
    """Whether the columns of the outer query's tables are all that it reads."""
    return not tree.has_node(value, tree.Outer, tree.Matched, tree.Alternative)


def _renamed(value: tree.Expression, aliases: Mapping[str, str]) -> tree.Expression:
    return value.rewritten(lambda n: attrs.evolve(n, alias=aliases[n.alias]) if isinstance(n, tree.Column) else n)


def copies_for(
    values: Sequence[tree.Expression], linked: Sequence[tree.Expression], outer: Scope, taken: set[str]
) -> Copies:
    """The copies for these outer values, of which the `linked` ones are sides of equalities.

    A table is left out if an outer row might find no copy of its own though the subquery has rows for it: one that a
    LEFT JOIN may not find, or whose key may be NULL. Where an equality names it, such a row has no rows anyway.
    """
    named = {(each.alias, each.name) for each in linked if isinstance(each, tree.Column)}
    read = set().union(*map(_aliases, filter(_is_plain, values)))

    def can_be_copied(table: Table) -> bool:
        is_sure = table in outer.block.members or any(alias == table.alias for alias, _ in named)
        key = outer.tables.keys.get(table.name, {})
        has_key = all((table.alias, name) in named for name, may_be_null in key.items() if may_be_null)
        return table.alias in read and table.grouping is None and is_sure and has_key

    tables = list(filter(can_be_copied, outer.block.tables()))
    aliases = {table.alias: fresh_name(table.alias, taken) for table in tables}
    joins = (
        _renamed(term, aliases)
        for term in outer.block.conditions
        if tree.is_operation(term, "=")
        and _is_plain(term)
        and len(_aliases(term)) > 1
        and _aliases(term) <= aliases.keys()
    )
    keys = (
        tree.Column(table.alias, name, position=table.position)
        for table in tables
        for name in outer.tables.keys.get(table.name, ())
    )
    block = Block(tuple(attrs.evolve(table, alias=aliases[table.alias]) for table in tables), tuple(joins))
    return Copies(block, aliases, [(_renamed(key, aliases), key) for key in keys])
