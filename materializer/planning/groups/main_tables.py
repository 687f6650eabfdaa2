"""Giving each member a main row of its own.

A change reconciles all the members of its main row. In `posts JOIN comments` that would be all the comments of a post,
which is the very group. Which table is the main one makes no difference to members, so they start from `comments`.
"""

from collections.abc import Iterator, Mapping, Sequence, Set

import attrs

from materializer.language import tree
from materializer.language.sql.branches import Block, Branch, Grouping, Output, Table
from materializer.language.sql.grouping import GROUP_PREFIX
from materializer.language.sql.nulls import is_null
from materializer.planning import schema
from materializer.planning.conversion import UNKEYABLE
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.lowering.join_order import aliases_read, arranged

_MOST_BRANCHES = 8


def with_best_main_table(branch: Branch, tables: Mapping[str, schema.Table]) -> Branch:
    """The branch, starting from the table that has the fewest joins to several rows. In a tie the written one stays."""

    def starting_from(main: Table) -> Block:
        return Block(tuple(sorted(branch.block.members, key=lambda each: each is not main)), branch.block.conditions)

    blocks = [starting_from(each) for each in branch.block.members if isinstance(each, Table)]
    costs = [(cost, at) for at, block in enumerate(blocks) if (cost := _joins_to_several(block, tables)) is not None]
    return attrs.evolve(branch, block=blocks[min(costs)[1]]) if len(blocks) > 1 and costs else branch


def _joins_to_several(block: Block, tables: Mapping[str, schema.Table]) -> tuple[int, int] | None:
    """The joins that only constants lead to, and those to several rows. None if the first table cannot be the main."""

    def bare(expression: tree.Expression) -> tree.Expression:
        return expression.rewritten(lambda node: node.operands[0] if isinstance(node, tree.Alternative) else node)

    by_alias = {each.alias: tables[each.name] for each in block.tables()}
    try:
        main, *joined = arranged(block.rewritten(bare), by_alias).tables()
    except CannotLower:
        return None
    if main.table != block.members[0]:
        return None
    unlinked = sum(all(lookup.is_constant for lookup in each.lookups) for each in joined)
    return unlinked, sum(not set(by_alias[e.table.alias].key) <= {each.column for each in e.lookups} for e in joined)


def without_left_joins_to_several(grouping: Grouping, tables: Mapping[str, schema.Table]) -> Grouping:
    """The grouping with each such join as two branches: the pairs, by an inner join, and the rows with no partner."""
    members: list[Branch] = []
    waiting = list(grouping.members)
    while waiting:
        branch = waiting.pop(0)
        has_room = len(members) + len(waiting) + 2 <= max(_MOST_BRANCHES, 2 * len(grouping.members))
        if has_room and (halves := _split(branch, grouping, tables)):
            waiting[:0] = halves
        else:
            members.append(branch)
    return attrs.evolve(grouping, members=tuple(members))


def _split(branch: Branch, grouping: Grouping, tables: Mapping[str, schema.Table]) -> list[Branch] | None:
    """None unless the branch has one LEFT JOIN to several rows, or a chain of them, that can be split."""
    several = [each for each in branch.block.members if isinstance(each, Block) and _is_to_several(each, tables)]
    if not several or any(table.grouping for table in branch.block.tables() if table.alias in _aliases(*several)):
        return None
    right = several[0]
    absent = _absent_with(right, branch.block)
    # Two independent joins multiply each other, whichever table comes first.
    if not absent >= _aliases(*several):
        return None
    gone = [table for table in branch.block.tables() if table.alias in absent]
    if any(table.grouping or table in branch.block.members for table in gone):
        return None
    alone = _without(branch, absent, {table.alias: tables[table.name] for table in gone})
    if not _adds_nothing(branch, grouping, absent):
        if (no_partner := _having_no_partner(right, tables)) is None:
            return None
        block = Block((*alone.block.members, no_partner[0]), (*alone.block.conditions, no_partner[1]))
        alone = attrs.evolve(alone, block=block)
    return [_as_inner_join(branch, right), alone]


def _aliases(*blocks: Block) -> set[str]:
    return {table.alias for block in blocks for table in block.tables()}


def _links(right: Block) -> Iterator[tuple[tree.Column, tree.Expression, tree.Expression]]:
    """The equalities between a column of the block and a value from outside it: those two, and the whole term."""
    own = _aliases(right)
    for term in (term for term in right.conditions if tree.is_operation(term, "=")):
        for column, value in (term.operands, term.operands[::-1]):
            read = aliases_read(value)
            if isinstance(column, tree.Column) and column.alias in own and read and read.isdisjoint(own):
                yield column, value, term


def _is_to_several(right: Block, tables: Mapping[str, schema.Table]) -> bool:
    first = next(right.tables())
    sides = (side for term in right.conditions if tree.is_operation(term, "=") for side in term.operands)
    fixed = {
        node.name
        for side in sides
        for node in side.nodes()
        if isinstance(node, tree.Column) and node.alias == first.alias
    }
    return not first.grouping and not fixed.issuperset(tables[first.name].key)


def _absent_with(right: Block, block: Block) -> set[str]:
    """The aliases of the block's tables, and of those that are joined through them."""
    absent = _aliases(right)
    for member in block.members:
        own = member if isinstance(member, Block) else Block((member,), block.conditions)
        equalities = (term.operands for term in own.conditions if tree.is_operation(term, "="))
        sides = (pair for operands in equalities for pair in (operands, operands[::-1]))
        if any(aliases_read(side) & _aliases(own) and is_null(value, absent) for side, value in sides):
            absent |= _aliases(own)
    return absent


def _as_inner_join(branch: Branch, right: Block) -> Branch:
    inner = {each.alias for each in right.members if isinstance(each, Table)}

    def matched(node: tree.Expression) -> tree.Expression:
        is_sure = isinstance(node, tree.Matched) and node.alias in inner
        return tree.Constant("true", position=node.position) if is_sure else node

    members = (each for member in branch.block.members for each in (right.members if member is right else [member]))
    return attrs.evolve(branch, block=Block(tuple(members), (*branch.block.conditions, *right.conditions))).rewritten(
        matched
    )


def _without(branch: Branch, absent: Set[str], tables: Mapping[str, schema.Table]) -> Branch:
    """The branch as it is for a row with no partners in these tables. `tables` has them by alias."""

    def nulled(node: tree.Expression) -> tree.Expression:
        at = node.position
        if isinstance(node, tree.Column) and node.alias in absent:
            [column] = tables[node.alias].select((node.name,))
            return tree.Cast(column.type.name, operands=(tree.Constant("NULL", position=at),), position=at)
        return tree.Constant("false", position=at) if isinstance(node, tree.Matched) and node.alias in absent else node

    members = (each for each in branch.block.members if isinstance(each, Table) or absent.isdisjoint(_aliases(each)))
    return attrs.evolve(branch, block=Block(tuple(members), branch.block.conditions)).rewritten(nulled)


def _adds_nothing(branch: Branch, grouping: Grouping, absent: Set[str]) -> bool:
    """Whether a row with no partners only makes its group exist. It may then be a member even while it has some."""
    others = [each for each in branch.block.members if isinstance(each, Block) and absent.isdisjoint(_aliases(each))]
    grouped = (branch.output(name).expression for name in (*grouping.keys, *grouping.carried))
    deciding = [*grouped, *branch.block.conditions, *(term for each in others for term in each.all_conditions())]
    if grouping.recomputed or not all(absent.isdisjoint(aliases_read(each)) for each in deciding):
        return False
    arguments = [each.by or each.argument for each in grouping.aggregates]
    arguments += [each.argument for each in grouping.collected]
    return all(name and is_null(branch.output(name).expression, absent) for name in arguments)


def _having_no_partner(right: Block, tables: Mapping[str, schema.Table]) -> tuple[Block, tree.Expression] | None:
    """A LEFT JOIN to the distinct values that the block has in its linked columns, and the test that it finds none.

    None if some other condition reads both sides, so that those values alone do not tell.
    """
    own = {table.alias: tables[table.name] for table in right.tables()}
    links = list(_links(right))
    others = [term for term in right.conditions if all(term is not each for _, _, each in links)]
    inside = [term for term in others if aliases_read(term) <= own.keys()]
    outside = [term for term in others if term not in inside and aliases_read(term).isdisjoint(own)]
    nested = (term for each in right.members if isinstance(each, Block) for term in each.all_conditions())
    is_keyable = all(own[column.alias].select((column.name,))[0].type.name not in UNKEYABLE for column, _, _ in links)
    if not links or not is_keyable or len(inside + outside) < len(others):
        return None
    if not all(aliases_read(term) <= own.keys() for term in nested):
        return None
    first = next(right.tables())
    at = first.position
    outputs = _as_keys([column for column, _, _ in links])
    keys = tuple(each.name or "" for each in outputs)
    values = Grouping((Branch(Block(right.members, tuple(inside)), outputs, at),), keys, position=at)
    columns = [tree.Column(first.alias, key, position=at) for key in keys]
    on = (
        tree.Operation("=", operands=(key, value), position=at)
        for key, (_, value, _) in zip(columns, links, strict=True)
    )
    block = Block((attrs.evolve(first, grouping=values),), (*on, *outside))
    return block, tree.Operation("IS NULL", operands=(columns[0],), position=at)


def _as_keys(values: Sequence[tree.Expression]) -> tuple[Output, ...]:
    return tuple(Output(f"{GROUP_PREFIX}{at}", value, value.position) for at, value in enumerate(values, 1))
