"""Folding a query into flat branches: no WITH, no derived table, and each name a column of a real table.

A derived table only joins, filters and computes, so its tables join its reader's, and its outputs stand in for their
names. One with UNION ALL makes a branch of its reader for each of its own. A SELECT that groups becomes a branch over
one table, which stands for its `Grouping`, and one with windows or a LIMIT likewise for its `Windowing`. A subquery
becomes an expression over values that are `Fetched` from such tables.

All this is pure, and needs of a table only the names of its columns, and those only for a star, an unqualified name in
a join or a subquery, or an output's name in GROUP BY.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence

import attrs

from materializer.errors import Position, Problem
from materializer.language import tree
from materializer.language.limits import MAX_FOLDED_SIZE, MAX_JOINS, MAX_NESTING, MAX_PARTS, MAX_PROBLEMS
from materializer.language.script import back_quoted
from materializer.language.sql import aggregates, conditions, first_rows, grouping, subqueries, windowing
from materializer.language.sql.branches import Block, Branch, CannotFold, Output, Table, fresh_name
from materializer.language.sql.correlation import Correlation, NotByEqualities
from materializer.language.sql.nulls import is_null
from materializer.language.sql.scope import Relation, Scope, TableColumns, TableKeys, UnknownColumns

_GROUPS = "groups"
_WINDOWS = "windows"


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


def fold(
    statement: tree.Statement, columns: Mapping[str, Sequence[str]] | None = None, keys: TableKeys | None = None
) -> Folded:
    """Folds a view's query, over tables with these columns, or else with those that it was deployed with.

    Without the tables' `keys` the branches have the right names, but cannot be planned.
    """
    if columns is None:
        columns = dict(statement.binding.columns) if statement.binding else {}
    folder = _Folder(TableColumns(columns, keys or {}), matches_by_name=statement.is_async)
    branches: Sequence[Branch] = ()
    needs = None
    try:
        branches = folder.named_branches(statement.query, _Surroundings({}, None, 0))
    except UnknownColumns as unknown:
        needs = unknown.table
    except CannotFold as refusal:
        folder.problems[refusal.problem] = None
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
        outer: In a subquery, the names of the query around it.
        correlation: For the SELECTs at the top of a subquery, what links them to that query.
    """

    named: Mapping[str, tuple[tree.NamedQuery, "_Surroundings"]]
    aliases: set[str] | None
    depth: int
    outer: Scope | None = None
    correlation: Correlation | None = None

    @property
    def links(self) -> int:
        """How many of a SELECT's last outputs link it to the query around it."""
        return len(self.correlation.values) if self.correlation else 0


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
        branches = self._query(named.query, self._deeper(around, named.position, around.correlation))
        return [self._with_names(branch, named) for branch in branches]

    def _deeper(self, around: _Surroundings, position: Position, correlation: Correlation | None) -> _Surroundings:
        if around.depth > MAX_NESTING:
            raise self._too_complex(position, f"queries read each other more than {MAX_NESTING} deep")
        return attrs.evolve(around, depth=around.depth + 1, correlation=correlation)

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

    def _resolved(self, scope: Scope, expression: tree.Expression, around: _Surroundings) -> tree.Expression:
        resolved = scope.resolved(aggregates.without_filters(expression))
        if tree.has_node(resolved, tree.Subquery):
            within = attrs.evolve(around, aliases=set(), outer=scope)
            resolved = resolved.rewritten(lambda n: self._subquery(n, within) if isinstance(n, tree.Subquery) else n)
        self._spend(resolved.size, expression.position)
        if resolved.depth > MAX_NESTING:
            why = f"with its derived tables written out, this expression is nested more than {MAX_NESTING} deep"
            raise self._too_complex(expression.position, why)
        return resolved

    def _terms(self, scope: Scope, condition: tree.Expression | None, around: _Surroundings) -> list[tree.Expression]:
        return conditions.terms(self._resolved(scope, conditions.as_filter(condition), around)) if condition else []

    def _scope(self, sources: _Sources, around: _Surroundings) -> Scope:
        return Scope(sources.relations, sources.block, self._tables, self._report, sources.leading, around.outer)

    def _subquery(self, subquery: tree.Subquery, around: _Surroundings) -> tree.Expression:
        query, correlation = subqueries.simplified(subquery)

        def folded(correlation: Correlation) -> tree.Expression:
            branches = self._query(query, self._deeper(around, subquery.position, correlation))
            return subqueries.as_expression(subquery, branches, correlation)

        try:
            return folded(correlation)
        except NotByEqualities:
            return folded(Correlation(correlation.is_total, copied_from=around.outer))

    # Queries and their outputs

    def _query(self, query: tree.Query, around: _Surroundings) -> list[Branch]:
        query = first_rows.without_brackets(query)
        own: set[str | None] = set()
        for named in query.named:
            if named.name in own:
                self._report("duplicate-alias", named.position, f"WITH has two queries named {named.name}", None)
            own.add(named.name)
            self._spend(len(around.named), named.position)
            around = attrs.evolve(around, named={**around.named, named.name or "": (named, around)})
        if query.limit:
            return [self._limited(query, query.limit, around)]
        return self._united(query, around)

    def _united(self, query: tree.Query, around: _Surroundings) -> list[Branch]:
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

    def _limited(self, query: tree.Query, limit: tree.Clause, around: _Surroundings) -> Branch:
        """A query's first rows. Its SELECT gives what they are sorted by as further outputs, where it can."""
        widened, added = first_rows.with_sort_items(query)
        branches = self._as_one_union(self._united(widened, attrs.evolve(around, aliases=set())))
        return first_rows.limited(branches, widened.order_by, limit, added, around.links, _alias(_WINDOWS, around))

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
        has_windows = windowing.has_windows(select)
        within = attrs.evolve(around, aliases=set()) if has_windows else around
        if grouping.is_grouped(select):
            branches = [self._grouped(select, within)]
        else:
            branches = [branch for branch, _ in self._ungrouped(select, within)]
        if has_windows:
            return [windowing.windowed(branches, around.links, _alias(_WINDOWS, around))]
        return branches

    def _ungrouped(self, select: tree.Select, around: _Surroundings) -> Iterator[tuple[Branch, Scope]]:
        """The branches of a SELECT as if it did not group, each with the names that it sees.

        At the top of a subquery, their last outputs are those that the query around it links to.
        """
        if around.aliases is None:
            around = attrs.evolve(around, aliases=set())
        for sources in self._joined(select.joins, around):
            scope = self._scope(sources, around)
            where = self._terms(scope, select.where, around)
            outputs = tuple(output for item in select.items for output in self._outputs(item, scope, around))
            block = first_rows.with_tops(Block(sources.block.members, (*sources.block.conditions, *where)))
            branch = Branch(block, outputs, select.position)
            yield around.correlation.taken_from(branch) if around.correlation else branch, scope

    def _grouped(self, select: tree.Select, around: _Surroundings) -> Branch:
        alias = _alias(_GROUPS, around)
        clause = select.group_by or select
        correlation = around.correlation or Correlation()
        written_keys = select.group_by.expressions if select.group_by else ()
        members = []
        for rows, scope in self._ungrouped(select, attrs.evolve(around, aliases=set())):
            own, links = correlation.parted(rows.outputs)
            keys = [
                *(each.expression for each in links),
                *(self._group_key(k, own, scope, around) for k in written_keys),
            ]
            keys = list(map(correlation.with_copies, keys))
            is_total = not written_keys and correlation.check_total(select.position)
            splitter = grouping.Splitter(keys, alias, stands_in_for_empty_groups=is_total)
            outputs = tuple(attrs.evolve(each, expression=splitter.lifted(each.expression)) for each in rows.outputs)
            having = tuple(splitter.lifted(correlation.as_output(each)) for each in self._having(select, scope, around))
            members.append(attrs.evolve(rows, outputs=splitter.member_outputs()))
        table = Table(_GROUPS, alias, clause.position, splitter.grouping(members, clause.position))
        return Branch(Block((table,), having), outputs, select.position)

    def _group_key(
        self, key: tree.Expression, outputs: Sequence[Output], scope: Scope, around: _Surroundings
    ) -> tree.Expression:
        """An item of GROUP BY. A number is an output's position, and a name is an output's unless a source has it."""
        output = None
        if isinstance(key, tree.Integer):
            if not 1 <= key.value <= len(outputs):
                message = f"there is no output number {key.value}: the SELECT has {len(outputs)}"
                self._report("bad-grouping", key.position, message, None)
                raise _GivingUp
            output = outputs[key.value - 1]
        elif isinstance(key, tree.Name) and key.qualifier is None:
            output = next((each for each in outputs if each.name == key.name), None)
            is_copy = output and isinstance(output.expression, tree.Column) and output.expression.name == key.name
            if output and not is_copy and scope.has_column(key.name):
                output = None
        if output and (grouping.has_aggregate(output.expression) or tree.has_node(output.expression, tree.Over)):
            self._report("bad-grouping", key.position, "this output is an aggregate, so it cannot be grouped by", None)
            raise _GivingUp
        return output.expression if output else self._resolved(scope, key, around)

    def _having(self, select: tree.Select, scope: Scope, around: _Surroundings) -> list[tree.Expression]:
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
        having = grouping.with_aliases_replaced(having, aliases, is_a_sources)
        if tree.has_node(having, tree.Over):
            message = "a window function cannot stand in HAVING"
            raise CannotFold("bad-grouping", select.having.position, message, "compute it in a derived table")
        return self._terms(scope, having, around)

    def _outputs(self, item: tree.Item | tree.Star, scope: Scope, around: _Surroundings) -> list[Output]:
        if isinstance(item, tree.Star):
            outputs = [Output(name, value, item.position) for name, value in scope.expanded(item)]
            self._spend(sum(each.expression.size for each in outputs), item.position)
            return outputs
        own_name = item.expression.name if isinstance(item.expression, tree.Name) else None
        return [Output(item.name or own_name, self._resolved(scope, item.expression, around), item.position)]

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
            ways = [self._join(left, join, right, around) for left in ways for right in rights]
        return ways

    def _join(self, left: _Sources, join: tree.Join, right: _Sources, around: _Surroundings) -> _Sources:
        if (count := len([*left.block.tables(), *right.block.tables()])) - 1 > MAX_JOINS:
            message = f"this SELECT has more than {MAX_JOINS} joins"
            self._report("too-many-joins", join.position, message, "split it into several views")
            raise _GivingUp
        self._spend(count, join.position)
        for name in {each.name for each in left.relations if each.name} & {each.name for each in right.relations}:
            message = f"two tables go by the name {back_quoted(name)}"
            self._report("duplicate-alias", join.position, message, "give each an alias of its own")
        paired = Block(left.block.members + right.block.members, left.block.conditions + right.block.conditions)
        both = _Sources(paired, left.relations + right.relations, left.leading)
        on = self._terms(self._scope(both, around), join.on, around)
        for column in join.using:
            sides = tuple(
                self._resolved(attrs.evolve(self._scope(s, around), outer=None), column, around) for s in (right, left)
            )
            on.append(tree.Operation("=", operands=sides, position=column.position))
        using = tuple(name.name for name in join.using)
        relations = [attrs.evolve(each, merged=each.merged.union(using)) for each in right.relations]
        joined = Block(right.block.members, (*right.block.conditions, *on))
        if join.kind == "LEFT":
            block = Block((*left.block.members, joined), left.block.conditions)
            relations = [_null_unless_matched(each, joined) for each in relations]
        else:
            block = Block(left.block.members + joined.members, left.block.conditions + joined.conditions)
        return _Sources(block, (*left.relations, *relations), tuple(dict.fromkeys([*using, *left.leading])))

    def _source(
        self, source: tree.TableName | tree.NamedQuery | tuple[tree.Join, ...], around: _Surroundings
    ) -> list[_Sources]:
        if isinstance(source, tuple):
            return self._joined(source, around)
        if isinstance(source, tree.NamedQuery):
            return self._derived(source, source.name, around)
        self._spend(1, source.position)
        if source.name in around.named:
            named, its_own = around.named[source.name]
            outer = around.outer if around.outer is its_own.outer else None  # It sees no query that is within its own.
            return self._derived(
                named, source.alias or source.name, attrs.evolve(around, named=its_own.named, outer=outer)
            )
        assert around.aliases is not None
        name = source.alias or source.name.rstrip("/").rpartition("/")[2] or source.name
        table = Table(source.name, fresh_name(name, around.aliases), source.position)
        return [_Sources(Block((table,), ()), (Relation(name, table.name, table.alias),))]

    def _derived(self, named: tree.NamedQuery, name: str | None, around: _Surroundings) -> list[_Sources]:
        """Within a subquery, its links to the outer query are moved above its groups and its windows."""
        correlation = Correlation()
        branches = self.named_branches(named, attrs.evolve(around, correlation=correlation if around.outer else None))
        is_sorted = bool(first_rows.without_brackets(named.query).order_by)
        sources = []
        for branch in self._as_one_union(branches):
            own, links = correlation.parted(branch.outputs)
            outputs = {each.name or "": each.expression for each in own}
            relation = Relation(name, outputs=outputs, is_sorted=is_sorted, place=branch.place if is_sorted else None)
            block = Block(branch.block.members, (*branch.block.conditions, *correlation.as_conditions(links)))
            sources.append(_Sources(block, (relation,)))
        return sources

    def _as_one_union(self, branches: Sequence[Branch]) -> Sequence[Branch]:
        """The branches with each output marked as an `Alternative`, if there are several."""
        if len(branches) == 1:
            return branches
        numbers: dict[object, int] = collections.defaultdict(lambda: next(self._union_columns))

        def marked(at: int, output: Output) -> Output:
            value = tree.Alternative(numbers[at], operands=(output.expression,), position=output.position)
            return attrs.evolve(output, expression=value)

        return [
            attrs.evolve(each, outputs=tuple(itertools.starmap(marked, enumerate(each.outputs)))) for each in branches
        ]


def _alias(name: str, around: _Surroundings) -> str:
    return name if around.aliases is None else fresh_name(name, around.aliases)


def _distinct(branches: Sequence[Branch], position: Position, around: _Surroundings) -> Branch:
    """The branch that gives each row of these once."""
    rows = grouping.distinct_rows(branches, position)
    table = Table(_GROUPS, _alias(_GROUPS, around), position, rows)
    outputs = (
        attrs.evolve(output, expression=tree.Column(table.alias, key, position=output.position))
        for output, key in zip(branches[0].outputs, rows.keys, strict=True)
    )
    return Branch(Block((table,), ()), tuple(outputs), branches[0].position)


def _null_unless_matched(relation: Relation, joined: Block) -> Relation:
    """A derived table as it is seen after its LEFT JOIN: where that finds no partner, even a constant is NULL."""

    def guarded(value: tree.Expression) -> tree.Expression:
        if is_null(value, {table.alias for table in joined.tables()}):
            return value
        return tree.only_if(tree.Matched(next(joined.tables()).alias, position=value.position), value)

    return attrs.evolve(relation, outputs={name: guarded(value) for name, value in relation.outputs.items()})
