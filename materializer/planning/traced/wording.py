"""`Wording`: the user's names for what lowering has renamed or made up."""

from collections.abc import Mapping

import attrs

from materializer.language import tree
from materializer.language.opaque import yql_tokens
from materializer.language.sql.branches import MEMBER, Aggregate, Grouping, Windowing
from materializer.language.syntax import View
from materializer.language.terms import term_at
from materializer.planning.clock.comparisons import CLOCK_NAME
from materializer.planning.lowering.expressions import computed

Tables = Mapping[str, str]
"""The names of a branch's tables, by their aliases."""

_DISTINCT = "distinct_"


@attrs.frozen
class Wording:
    """The words of one view. `levels` has its groupings and windowings, by the names of their results."""

    view: View
    levels: Mapping[str, Grouping | Windowing]

    def is_source(self, table: str) -> bool:
        return table != CLOCK_NAME and table not in self.levels

    def written(self, condition: tree.Expression) -> str | None:
        """The text of the term that a condition comes from, unless lowering has made it up."""
        return term_at(self.view.sql, condition.position) if self.view.sql else None

    def sources(self, name: str) -> str:
        """The real tables that a level's rows start from, or the table itself."""
        if (level := self.levels.get(name)) is None:
            return name
        return " and ".join(dict.fromkeys(self.sources(next(each.block.tables()).name) for each in level.members))

    def table(self, name: str) -> str:
        if (level := self.levels.get(name)) is None:
            return name
        return f"the {'groups' if isinstance(level, Grouping) else 'ranked rows'} of {self.sources(name)}"

    def expression(self, node: tree.Expression, tables: Tables) -> str:
        def named(node: tree.Expression) -> tree.Expression:
            match node:
                case tree.Column(alias, name):
                    return tree.Constant(self.column(tables[alias], alias, name) or "?", position=node.position)
                case tree.Matched(alias):
                    return tree.Constant(f"{self.table(tables[alias])} has a row", position=node.position)
                case tree.Alternative() | tree.JsonText():
                    return node.operands[0]
                case tree.Call("Ensure" | "Unwrap") if node.operands[0].position == node.position:  # It is ours.
                    return node.operands[0]
            return node

        plain = node.rewritten(lambda each: _as_call(named(each)))
        return plain.yql if isinstance(plain, tree.Constant) else computed(plain).text

    def column(self, table: str, alias: str, name: str) -> str | None:
        """None for one that stands for nothing in the query."""
        if table == CLOCK_NAME:
            return "the present time"
        if (level := self.levels.get(table)) is None:
            is_written = self.view.sql is None or {alias, f"`{alias}`"} & set(yql_tokens(self.view.sql.text))
            return f"{alias if is_written else table}.{name}"
        if isinstance(level, Windowing):
            for function in level.functions:
                if function.name == name:
                    argument = self._member(level, function.argument) if function.argument else ""
                    return f"{function.function.name}({argument or ''}) OVER (...)"
            return self._member(level, name)
        for aggregate in level.aggregates:
            if aggregate.name == name:
                return self._aggregate(level, aggregate)
        for collected in level.collected:
            if collected.name == name:
                return f"{collected.written}({self._member(level, collected.argument)})"
        for recomputed in level.recomputed:
            if recomputed.name == name:
                return self._recomputed(level, recomputed.expression)
        return self._member(level, name)

    def _aggregate(self, level: Grouping, aggregate: Aggregate) -> str | None:
        if aggregate.argument and aggregate.by and not aggregate.written:  # It is a scalar subquery's value.
            return self._member(level, aggregate.argument)
        arguments = [self._member(level, name) or "*" for name in (aggregate.argument, aggregate.by) if name]
        distinct = "DISTINCT " if aggregate.is_distinct or (aggregate.argument or "").startswith(_DISTINCT) else ""
        function = aggregate.function.name + ("_BY" if aggregate.by else "")
        return f"{function}({distinct}{', '.join(arguments) or '*'})"

    def _recomputed(self, level: Grouping, expression: tree.Expression) -> str:
        def named(node: tree.Expression) -> tree.Expression:
            if isinstance(node, tree.Column) and node.alias == MEMBER:
                return tree.Constant(self._member(level, node.name) or "?", position=node.position)
            return node

        return self.expression(expression.rewritten(named), {})

    def _member(self, level: Grouping | Windowing, name: str) -> str | None:
        """What the members have in an output, by the first branch that has more than a constant there."""
        for branch in level.members:
            for output in branch.outputs:
                if output.name == name and tree.has_node(output.expression, tree.Column):
                    return self.expression(output.expression, {each.alias: each.name for each in branch.block.tables()})
        return None


def _as_call(node: tree.Expression) -> tree.Expression:
    """The YQL of a document, or of a time that is cut, is nothing like what was written."""
    if isinstance(node, tree.Document):
        return tree.Constant("JSON(...)", position=node.position)
    if isinstance(node, tree.Call) and node.function.upper() in ("DATE_TRUNC", "EXTRACT", "NULLIF"):
        arguments = ", ".join(computed(each).text for each in node.operands)
        return tree.Constant(f"{node.function}({arguments})", position=node.position)
    return node
