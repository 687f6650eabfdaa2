"""Folding a query into flat branches: no WITH, no derived table, and each name a column of a real table.

A derived table only joins, filters and computes, so its tables join its reader's, and its outputs stand in for their
names. One with UNION ALL makes a branch of its reader for each of its own. A SELECT that groups becomes a branch over
one table, which stands for its `Grouping`. All this is pure, and needs of a table only the names of its columns, and
those only for a star, an unqualified name in a join, or an output's name in GROUP BY.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence

import attrs

from materializer.errors import Position, Problem
from materializer.language import tree
from materializer.language.limits import MAX_FOLDED_SIZE, MAX_JOINS, MAX_NESTING, MAX_PARTS, MAX_PROBLEMS
from materializer.language.script import back_quoted
from materializer.language.sql import grouping
from materializer.language.sql.branches import Block, Branch, Output, Table
from materializer.language.sql.scope import Relation, Scope, TableColumns, UnknownColumns

_GROUPS = "groups"
_NULL_FOR_NULL = ("+", "-", "*", "/", "%", "||")


@attrs.frozen
class Folded:
    """What a query comes to. There are no `branches` if it has `problems`, or `needs` the columns of some table.

    `used_columns` are those that its stars and unqualified names have turned out to mean, by table.
    """

    branches: tuple[Branch, ...]
    problems: tuple[Problem, ...]
    needs: str | None
    used_columns: Mapping[str, tuple[str, ...]]

    @property
    def output_names(self) -> list[str]:
        return list(dict.fromkeys(each.name for branch in self.branches for each in branch.outputs if each.name))


def fold(statement: tree.Statement, columns: Mapping[str, Sequence[str]] | None = None) -> Folded:
    """Folds a view's query, over tables with these columns, or else with those that it was deployed with."""
    if columns is None:
        columns = dict(statement.binding.columns) if statement.binding else {}
    folder = _Folder(TableColumns(columns), matches_by_name=statement.is_async)
    branches: Sequence[Branch] = ()
    needs = None
    try:
        branches = folder.named_branches(statement.query, _Surroundings({}, None, 0))
    except UnknownColumns as unknown:
        needs = unknown.table
    except _GivingUp:
        pass
    used = {table: tuple(name for name in columns[table] if name in names) for table, names in folder.used.items()}
    return Folded(() if folder.problems else tuple(branches), tuple(folder.problems), needs, used)


class _GivingUp(Exception):
    """A problem has been reported, after which there is no going on."""


@attrs.frozen
class _Surroundings:
    """What a query is folded within.

    Attributes:
        named: The WITH queries in sight, each with those that are in its own sight.
        aliases: Those that are taken in the branches that it will be part of. None at the top, where each SELECT has
            its own.
    """

    named: Mapping[str, tuple[tree.NamedQuery, "_Surroundings"]]
    aliases: set[str] | None
    depth: int


@attrs.frozen
class _Sources:
    """One way to read the FROM of a SELECT, or a part of it."""

    block: Block
    relations: tuple[Relation, ...]
    leading: tuple[str, ...] = ()


class _Folder:
    """One folding, with its problems and what it has spent."""

    def __init__(self, tables: TableColumns, *, matches_by_name: bool) -> None:
        self.problems: dict[Problem, None] = {}
        self.used = tables.used
        self._tables = tables
        self._matches_by_name = matches_by_name
        self._size_left = MAX_FOLDED_SIZE
        self._union_columns = itertools.count()

    def named_branches(self, named: tree.NamedQuery, around: _Surroundings) -> list[Branch]:
        """The branches of a view, a derived table or a WITH query, with a name of its own for each output."""
        if around.depth > MAX_NESTING:
            raise self._too_complex(named.position, f"queries read each other more than {MAX_NESTING} deep")
        branches = self._query(named.query, attrs.evolve(around, depth=around.depth + 1))
        return [self._with_names(branch, named) for branch in branches]

    def _report(self, code: str, position: Position, message: str, fix: str | None) -> None:
        self.problems[Problem(code, "error", position, message, fix)] = None
        if len(self.problems) == MAX_PROBLEMS // 10:
            raise _GivingUp

    def _too_complex(self, position: Position, why: str) -> _GivingUp:
        self._report("too-complex", position, why, "make a part of it a view of its own, and read that")
        return _GivingUp()

    def _spend(self, size: int, position: Position) -> None:
        self._size_left -= size
        if self._size_left < 0:
            why = f"with its derived tables written out, this view has more than {MAX_FOLDED_SIZE:,} terms"
            raise self._too_complex(position, why)

    def _resolved(self, scope: Scope, expression: tree.Expression) -> tree.Expression:
        unfiltered = expression.rewritten(lambda n: grouping.without_filter(n) if isinstance(n, tree.Call) else n)
        resolved = scope.resolved(unfiltered)
        self._spend(resolved.size, expression.position)
        if resolved.depth > MAX_NESTING:
            why = f"with its derived tables written out, this expression is nested more than {MAX_NESTING} deep"
            raise self._too_complex(expression.position, why)
        return resolved

    def _scope(self, sources: _Sources) -> Scope:
        return Scope(sources.relations, self._tables, self._report, sources.leading)

    # Queries and their outputs

    def _query(self, query: tree.Query, around: _Surroundings) -> list[Branch]:
        own: set[str | None] = set()
        for named in query.named:
            if named.name in own:
                self._report("duplicate-alias", named.position, f"WITH has two queries named {named.name}", None)
            own.add(named.name)
            self._spend(len(around.named), named.position)
            around = attrs.evolve(around, named={**around.named, named.name or "": (named, around)})
        # A UNION removes the duplicates of all that stands before it.
        last_union = max((at for at, term in enumerate(query.terms) if term.operator == "UNION"), default=-1)
        branches: list[Branch] = []
        for at, term in enumerate(query.terms):
            its_own = attrs.evolve(around, aliases=set()) if at <= last_union else around
            body = term.body
            branches += self._query(body, its_own) if isinstance(body, tree.Query) else self._select(body, its_own)
            self._check_count(len(branches), term.position)
            if at == last_union:
                branches = [_distinct(self._aligned(branches), term.position, around)]
        return branches if self._matches_by_name and around.aliases is None else self._aligned(branches)

    def _check_count(self, branches: int, position: Position) -> None:
        if branches > MAX_PARTS:
            raise self._too_complex(position, f"this makes more than {MAX_PARTS} parts of a UNION ALL")

    def _aligned(self, branches: Sequence[Branch]) -> list[Branch]:
        """The branches of a UNION ALL under the first one's names.

        Standard SQL matches their columns by position, and YQL by name. So the two ways must agree.
        """
        first = branches[0].outputs
        aligned = []
        for branch in branches:
            if len(branch.outputs) != len(first):
                message = f"this SELECT has {len(branch.outputs)} outputs, and the first one has {len(first)}"
                self._report("union-mismatch", branch.position, message, "write NULL AS name for each that one lacks")
                raise _GivingUp
            pairs = list(zip(first, branch.outputs, strict=True))
            for ours, theirs in pairs:
                if ours.name and theirs.name not in (None, ours.name):
                    self._report_mismatch(ours.name, theirs)
            outputs = tuple(attrs.evolve(theirs, name=ours.name) for ours, theirs in pairs)
            aligned.append(attrs.evolve(branch, outputs=outputs))
        return aligned

    def _report_mismatch(self, name: str, output: Output) -> None:
        message = (
            f"the first SELECT has {back_quoted(name)} where this one has {back_quoted(output.name or '')};"
            " standard SQL would match them by position, and YQL by name"
        )
        fix = (
            f"for one column, write `{output.name} AS {name}` here.\n"
            f"For two, list the same names in the same order in each SELECT, with `NULL AS {name}` where one has none"
        )
        self._report("union-mismatch", output.position, message, fix)

    def _with_names(self, branch: Branch, named: tree.NamedQuery) -> Branch:
        if len(named.columns) > len(branch.outputs):
            message = f"{len(named.columns)} columns are named here, and the query has {len(branch.outputs)}"
            self._report("union-mismatch", named.position, message, None)
        outputs: dict[str, Output] = {}
        for at, output in enumerate(branch.outputs):
            name = named.columns[at] if at < len(named.columns) else output.name or f"column{at}"
            if name in outputs:
                fix = "rename one with AS; in place of a star, list the columns"
                self._report("duplicate-output", output.position, f"there are two outputs {back_quoted(name)}", fix)
            outputs[name] = attrs.evolve(output, name=name)
        return attrs.evolve(branch, outputs=tuple(outputs.values()))

    def _select(self, select: tree.Select, around: _Surroundings) -> list[Branch]:
        if select.distinct:
            rows = self._select(attrs.evolve(select, distinct=None), attrs.evolve(around, aliases=set()))
            return [_distinct(rows, select.distinct.position, around)]
        if grouping.is_grouped(select):
            return [self._grouped(select, around)]
        return [branch for branch, _ in self._ungrouped(select, around)]

    def _ungrouped(self, select: tree.Select, around: _Surroundings) -> Iterator[tuple[Branch, Scope]]:
        """The branches of a SELECT as if it did not group, each with the names that it sees."""
        if around.aliases is None:
            around = attrs.evolve(around, aliases=set())
        for sources in self._joined(select.joins, around):
            scope = self._scope(sources)
            where = tree.conjuncts(select.where and self._resolved(scope, select.where))
            outputs = tuple(output for item in select.items for output in self._outputs(item, scope))
            block = Block(sources.block.members, (*sources.block.conditions, *where))
            yield Branch(block, outputs, select.position), scope

    def _grouped(self, select: tree.Select, around: _Surroundings) -> Branch:
        alias = _groups_alias(around)
        clause = select.group_by or select
        written_keys = select.group_by.expressions if select.group_by else ()
        members = []
        for rows, scope in self._ungrouped(select, attrs.evolve(around, aliases=set())):
            splitter = grouping.Splitter([self._group_key(key, rows, scope) for key in written_keys], alias)
            outputs = tuple(attrs.evolve(each, expression=splitter.lifted(each.expression)) for each in rows.outputs)
            having = tuple(map(splitter.lifted, self._having(select, scope)))
            members.append(attrs.evolve(rows, outputs=splitter.member_outputs()))
        table = Table(_GROUPS, alias, clause.position, splitter.grouping(members, clause.position))
        return Branch(Block((table,), having), outputs, select.position)

    def _group_key(self, key: tree.Expression, rows: Branch, scope: Scope) -> tree.Expression:
        """An item of GROUP BY. A number is an output's position, and a name is an output's unless a source has it."""
        output = None
        if isinstance(key, tree.Integer):
            if not 1 <= key.value <= len(rows.outputs):
                message = f"there is no output number {key.value}: the SELECT has {len(rows.outputs)}"
                self._report("bad-grouping", key.position, message, None)
                raise _GivingUp
            output = rows.outputs[key.value - 1]
        elif isinstance(key, tree.Name) and key.qualifier is None:
            output = next((each for each in rows.outputs if each.name == key.name), None)
            is_copy = output and isinstance(output.expression, tree.Column) and output.expression.name == key.name
            if output and not is_copy and scope.has_column(key.name):
                output = None
        if output and grouping.has_aggregate(output.expression):
            self._report("bad-grouping", key.position, "this output is an aggregate, so it cannot be grouped by", None)
            raise _GivingUp
        return output.expression if output else self._resolved(scope, key)

    def _having(self, select: tree.Select, scope: Scope) -> list[tree.Expression]:
        if select.having is None:
            return []
        aliases = {item.name: item.expression for item in select.items if isinstance(item, tree.Item) and item.name}
        keys = select.group_by.expressions if select.group_by else ()

        def is_a_sources(name: str) -> bool:
            """As in GROUP BY, a source's column wins. Against an aggregate it must be grouped by for that."""
            if grouping.has_aggregate(aliases[name]):
                return any(isinstance(key, tree.Name) and key.name == name for key in keys)
            return scope.has_column(name)

        [having] = select.having.expressions
        return tree.conjuncts(self._resolved(scope, grouping.with_aliases_replaced(having, aliases, is_a_sources)))

    def _outputs(self, item: tree.Item | tree.Star, scope: Scope) -> list[Output]:
        if isinstance(item, tree.Star):
            outputs = [Output(name, value, item.position) for name, value in scope.expanded(item)]
            self._spend(sum(each.expression.size for each in outputs), item.position)
            return outputs
        own_name = item.expression.name if isinstance(item.expression, tree.Name) else None
        return [Output(item.name or own_name, self._resolved(scope, item.expression), item.position)]

    # Sources

    def _joined(self, joins: Sequence[tree.Join], around: _Surroundings) -> list[_Sources]:
        ways = self._source(joins[0].source, around)
        for join in joins[1:]:
            rights = self._source(join.source, around)
            if join.kind == "LEFT" and len(rights) > 1:
                message = "UNION ALL on the right of a LEFT JOIN is not supported"
                self._report("unsupported-sql", join.position, message, "make it a view of its own, and join that")
                raise _GivingUp
            self._check_count(len(ways) * len(rights), join.position)
            ways = [self._join(left, join, right) for left in ways for right in rights]
        return ways

    def _join(self, left: _Sources, join: tree.Join, right: _Sources) -> _Sources:
        if (count := len([*left.block.tables(), *right.block.tables()])) - 1 > MAX_JOINS:
            message = f"this SELECT has more than {MAX_JOINS} joins"
            self._report("too-many-joins", join.position, message, "split it into several views")
            raise _GivingUp
        self._spend(count, join.position)
        for name in {each.name for each in left.relations if each.name} & {each.name for each in right.relations}:
            message = f"two tables go by the name {back_quoted(name)}"
            self._report("duplicate-alias", join.position, message, "give each an alias of its own")
        both = attrs.evolve(left, relations=left.relations + right.relations)
        on = tree.conjuncts(join.on and self._resolved(self._scope(both), join.on))
        for column in join.using:
            sides = (self._resolved(self._scope(right), column), self._resolved(self._scope(left), column))
            on.append(tree.Operation("=", operands=sides, position=column.position))
        using = tuple(name.name for name in join.using)
        relations = [attrs.evolve(each, merged=each.merged.union(using)) for each in right.relations]
        joined = Block(right.block.members, (*right.block.conditions, *on))
        if join.kind == "LEFT":
            block = Block((*left.block.members, joined), left.block.conditions)
            relations = [_null_unless_matched(each, next(joined.tables())) for each in relations]
        else:
            block = Block(left.block.members + joined.members, left.block.conditions + joined.conditions)
        return _Sources(block, (*left.relations, *relations), tuple(dict.fromkeys([*using, *left.leading])))

    def _source(
        self, source: tree.TableName | tree.NamedQuery | tuple[tree.Join, ...], around: _Surroundings
    ) -> list[_Sources]:
        if isinstance(source, tuple):
            return self._joined(source, around)
        if isinstance(source, tree.NamedQuery):
            return self._derived(self.named_branches(source, around), source.name)
        self._spend(1, source.position)
        if source.name in around.named:
            named, its_own = around.named[source.name]
            return self._derived(
                self.named_branches(named, attrs.evolve(around, named=its_own.named)), source.alias or source.name
            )
        assert around.aliases is not None
        name = source.alias or source.name.rstrip("/").rpartition("/")[2] or source.name
        table = Table(source.name, _fresh(name, around.aliases), source.position)
        return [_Sources(Block((table,), ()), (Relation(name, table.name, table.alias),))]

    def _derived(self, branches: Sequence[Branch], name: str | None) -> list[_Sources]:
        numbers: dict[str | None, int] = collections.defaultdict(lambda: next(self._union_columns))

        def value(output: Output) -> tree.Expression:
            if len(branches) == 1:
                return output.expression
            return tree.Alternative(numbers[output.name], operands=(output.expression,), position=output.position)

        return [
            _Sources(branch.block, (Relation(name, outputs={each.name or "": value(each) for each in branch.outputs}),))
            for branch in branches
        ]


def _groups_alias(around: _Surroundings) -> str:
    return _GROUPS if around.aliases is None else _fresh(_GROUPS, around.aliases)


def _distinct(branches: Sequence[Branch], position: Position, around: _Surroundings) -> Branch:
    """The branch that gives each row of these once."""
    rows = grouping.distinct_rows(branches, position)
    table = Table(_GROUPS, _groups_alias(around), position, rows)
    outputs = (
        attrs.evolve(output, expression=tree.Column(table.alias, key, position=output.position))
        for output, key in zip(branches[0].outputs, rows.keys, strict=True)
    )
    return Branch(Block((table,), ()), tuple(outputs), branches[0].position)


def _fresh(name: str, taken: set[str]) -> str:
    """Takes an alias: the name itself, if that is free."""
    alias = name if name not in taken else f"{name}_{len(taken)}"
    while alias in taken:
        alias += "_"
    taken.add(alias)
    return alias


def _null_unless_matched(relation: Relation, table: Table) -> Relation:
    """A derived table as it is seen after its LEFT JOIN: where that finds no partner, even a constant is NULL."""

    def guarded(value: tree.Expression) -> tree.Expression:
        if _is_null_with_its_columns(value):
            return value
        matched = tree.Matched(table.alias, position=value.position)
        null = tree.Constant("NULL", position=value.position)
        return tree.Case(operands=(matched, value, null), position=value.position)

    return attrs.evolve(relation, outputs={name: guarded(value) for name, value in relation.outputs.items()})


def _is_null_with_its_columns(value: tree.Expression) -> bool:
    if isinstance(value, tree.Cast) or tree.is_operation(value, *_NULL_FOR_NULL):
        return any(map(_is_null_with_its_columns, value.operands))
    return isinstance(value, tree.Column)
