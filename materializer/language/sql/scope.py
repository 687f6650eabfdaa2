"""`Scope`: the names that one SELECT can see, and the columns of real tables that they stand for."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.opaque import token_matches
from materializer.language.script import back_quoted, did_you_mean
from materializer.language.sql import aggregates, functions
from materializer.language.sql.branches import Block, CannotFold

Report = Callable[[str, Position, str, str | None], None]
"""Takes a problem's code, place, message and fix."""

TableKeys = Mapping[str, Mapping[str, bool]]

_CLOCKS = {"current_date": "CurrentUtcDate", "current_timestamp": "CurrentUtcTimestamp"}


class UnknownColumns(Exception):
    """A name cannot be resolved, for lack of this table's columns."""

    def __init__(self, table: str) -> None:
        self.table = table


class TableColumns:
    """The columns of real tables, as far as they are known. `used` collects those that a star or a bare name means.

    `keys` has, by table, each column of its primary key, and whether that may be NULL. Only the planner knows them.
    """

    def __init__(self, known: Mapping[str, Sequence[str]], keys: TableKeys) -> None:
        self.keys = keys
        self.used: dict[str, set[str]] = {}
        self._known = known

    def of(self, table: str) -> Sequence[str]:
        if table not in self._known:
            raise UnknownColumns(table)
        self.used.setdefault(table, set())
        return self._known[table]

    def note_use(self, table: str, column: str) -> None:
        self.used[table].add(column)


@attrs.frozen
class Relation:
    """One source of a SELECT, under the name by which that knows it.

    It is either the real `table`, which has `alias` in its branch, or else a query with these `outputs`.
    Its `merged` columns are those that USING has made one with an earlier source's. A query that
    `is_sorted` keeps its order only under a LIMIT, which gives each row its `place`.
    """

    name: str | None
    table: str | None = None
    alias: str = ""
    outputs: Mapping[str, tree.Expression] = attrs.field(factory=dict)
    merged: frozenset[str] = frozenset()
    is_sorted: bool = False
    place: tree.Expression | None = None


@attrs.frozen
class Scope:
    """The sources of a SELECT so far. `leading` are the columns of USING, which a star lists first.

    In a subquery, a name that they lack is sought in the `outer` scope.
    """

    relations: tuple[Relation, ...]
    block: Block
    tables: TableColumns
    report: Report
    leading: tuple[str, ...] = ()
    outer: "Scope | None" = None

    def resolved(self, expression: tree.Expression) -> tree.Expression:
        """The expression over columns of real tables. A name that means nothing is reported, and becomes NULL."""
        return expression.rewritten(self._resolved_node)

    def expanded(self, star: tree.Star) -> list[tuple[str, tree.Expression]]:
        """The outputs that a star stands for, each with its name."""
        relations = self.relations
        if star.qualifier:
            named = self._relation_named(star.qualifier, star.position)
            relations = (attrs.evolve(named, merged=frozenset()),) if named else ()
        outputs = [
            (name, self._used(relation, name, star.position))
            for relation in relations
            for name in self._visible_names(relation)
        ]
        leading = () if star.qualifier else self.leading
        return sorted(outputs, key=lambda output: leading.index(output[0]) if output[0] in leading else len(leading))

    def inherited_order(self, what: str, position: Position) -> tuple[tree.Sorted, ...]:
        """The order for a LIMIT or an array that has none of its own. It raises CannotFold.

        Standard SQL promises nothing there, but those who sort a derived table expect to get its rows so.
        """
        [first, *others] = self.relations
        if first.place and not others:
            return (tree.Sorted(False, True, operands=(first.place,), position=position),)
        if any(each.is_sorted for each in self.relations):
            message = f"the order of a derived table does not reach this {what}"
            raise CannotFold("bad-subquery", position, message, f"write the ORDER BY at the {what}")
        return ()

    def has_column(self, name: str) -> bool:
        """Whether any source has a column of this name. If so, it counts as used."""
        owners = [relation for relation in self.relations if name in self._visible_names(relation)]
        for relation in owners:
            if relation.table:
                self.tables.note_use(relation.table, name)
        return bool(owners)

    def _resolved_node(self, node: tree.Expression) -> tree.Expression:
        if isinstance(node, tree.Call) and aggregates.is_collected(node) and not functions.order_of(node):
            return attrs.evolve(node, operands=(*node.operands, *self.inherited_order(node.function, node.position)))
        if isinstance(node, tree.SourceOrder):
            order = self.inherited_order("LIMIT", node.position)
            return order[0].operands[0] if order else tree.constant(None, node.position)
        if isinstance(node, tree.Verbatim):
            return self._with_columns_cut_out(node)
        if not isinstance(node, tree.Name):
            return node
        if self.outer and not self._has(node) and self.outer._sees(node):
            return tree.Outer(self.outer._resolved_node(node), position=node.position)
        value = self._qualified(node, node.qualifier) if node.qualifier else self._unqualified(node)
        return value or tree.Constant("NULL", position=node.position)

    def _has(self, name: tree.Name) -> bool:
        if name.qualifier:
            return any(each.name and each.name.lower() == name.qualifier.lower() for each in self.relations)
        return name.name.lower() in _CLOCKS or self.has_column(name.name)

    def _sees(self, name: tree.Name) -> bool:
        return self._has(name) or (self.outer is not None and self.outer._sees(name))

    def _qualified(self, name: tree.Name, qualifier: str) -> tree.Expression | None:
        relation = self._relation_named(qualifier, name.position)
        return self._column_of(relation, name) if relation else None

    def _column_of(self, relation: Relation, name: tree.Name) -> tree.Expression | None:
        """That a real table has the column is for the planner to check."""
        if relation.table:
            return tree.Column(relation.alias, name.name, position=name.position)
        if name.name not in relation.outputs:
            self._report_unknown(name, [relation])
        return relation.outputs.get(name.name)

    def _unqualified(self, name: tree.Name) -> tree.Expression | None:
        if clock := _CLOCKS.get(name.name.lower()):
            return tree.Call(clock, position=name.position)
        if len(self.relations) == 1:
            return self._column_of(self.relations[0], name)
        owners = [relation for relation in self.relations if name.name in self._visible_names(relation)]
        if len(owners) == 1:
            return self._used(owners[0], name.name, name.position)
        if owners:
            tables = " and ".join(map(_described, owners))
            spellings = " or ".join(f"{relation.name}.{name.name}" for relation in owners if relation.name)
            message = f"the column {back_quoted(name.name)} is ambiguous: it is in {tables}"
            self.report("ambiguous-column", name.position, message, f"write {spellings or 'its table before it'}")
        else:
            self._report_unknown(name, self.relations)
        return None

    def _visible_names(self, relation: Relation) -> list[str]:
        names = self.tables.of(relation.table) if relation.table else relation.outputs
        return [name for name in names if name not in relation.merged]

    def _used(self, relation: Relation, name: str, position: Position) -> tree.Expression:
        if relation.table is None:
            return relation.outputs[name]
        self.tables.note_use(relation.table, name)
        return tree.Column(relation.alias, name, position=position)

    def _report_unknown(self, name: tree.Name, relations: Sequence[Relation]) -> None:
        known = [each for relation in relations for each in self._visible_names(relation)]
        message = f"there is no column {back_quoted(name.name)} in {' or '.join(map(_described, relations))}"
        fix = did_you_mean(name.name, known) or f"use one of {', '.join(dict.fromkeys(known))}"
        self.report("unknown-column", name.position, message, fix)

    def _relation_named(self, qualifier: str, position: Position) -> Relation | None:
        """An exact spelling wins; otherwise case does not count."""
        named = [each for each in self.relations if each.name == qualifier]
        named = named or [each for each in self.relations if each.name and each.name.lower() == qualifier.lower()]
        if len(named) == 1 or (named and named[0].name == qualifier):
            return named[0]
        names = [each.name for each in self.relations if each.name]
        aliased = next((each.name for each in self.relations if each.table == qualifier), None)
        fix = f"it goes by its alias {aliased} here" if aliased else did_you_mean(qualifier, names)
        message = f"no table before this place has the name or the alias {back_quoted(qualifier)}"
        self.report("unknown-alias", position, message, fix or f"use one of {', '.join(map(back_quoted, names))}")
        return None

    def _with_columns_cut_out(self, verbatim: tree.Verbatim) -> tree.Verbatim:
        """Folding renames tables and dissolves derived ones, so the names in the text must go along."""
        [text] = verbatim.pieces
        pieces = []
        operands = []
        done = 0
        for start, end, qualifier, name in self._mentions(text):
            pieces.append(text[done:start])
            operands.append(self._resolved_node(tree.Name(qualifier, name, position=verbatim.position)))
            done = end
        return tree.Verbatim((*pieces, text[done:]), operands=tuple(operands), position=verbatim.position)

    def _qualifiers(self) -> set[str | None]:
        return {relation.name for relation in self.relations} | (self.outer._qualifiers() if self.outer else set())

    def _mentions(self, text: str) -> Iterator[tuple[int, int, str | None, str]]:
        """Each `source.column` in YQL, and each bare name of a derived table's column, after its place."""
        matches = list(token_matches(text))
        words = [match[0].strip("`") for match in matches]
        qualifiers = self._qualifiers()
        derived = {name for relation in self.relations for name in relation.outputs}
        for at, (before, word) in enumerate(itertools.pairwise(["", *words])):
            after = words[at + 1 : at + 3]
            if before.upper() in (".", "$", "::", "AS"):
                continue
            if word in qualifiers and len(after) == 2 and after[0] == ".":
                yield matches[at].start(), matches[at + 2].end(), word, after[1]
            elif word in derived and after[:1] not in (["("], ["::"], [":"]):
                yield matches[at].start(), matches[at].end(), None, word


def _described(relation: Relation) -> str:
    if relation.table and relation.table != relation.name:
        return f"{relation.table} ({relation.name})"
    return relation.name or "a derived table"
