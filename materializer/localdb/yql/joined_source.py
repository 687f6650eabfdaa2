"""One source of a join, read under the terms that were moved down to it."""

from collections.abc import Collection, Mapping, Sequence

from materializer.localdb.tables.table import Table
from materializer.localdb.yql import comparison, explain
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import BatchFunction, mapper, pack, selector
from materializer.localdb.yql.context import Compilation
from materializer.localdb.yql.execution import Planned
from materializer.localdb.yql.pushdown import Term, never_fails
from materializer.localdb.yql.scans import JoinedValue, Lookup, TableRead
from materializer.localdb.yql.sources import Input


def used_positions(source: Input, nodes: Collection[s.Expression | s.Star | None]) -> list[int]:
    """The places, among a source's fields, of those that some expressions may name."""
    names = set()
    for node in nodes:
        if isinstance(node, s.Star) and node.source in (None, source.alias):
            return list(range(len(source.fields())))
        if not isinstance(node, s.Expression):
            continue
        for inner in s.walk(node):
            match inner:
                case s.Name(name):
                    names.add(name)
                case s.Member(s.Name(alias), name) if alias == source.alias:
                    names.add(name)
    return [at for at, field in enumerate(source.fields()) if field.name in names]


class JoinedSource:
    """One source of a join, ready to be read whole or looked up. `used` are the places of the fields in use."""

    def __init__(
        self,
        source: Input,
        pushed: Sequence[Term],
        used: Collection[int],
        compilation: Compilation,
        *,
        has_computed_key: bool,
    ) -> None:
        self._has_computed_key = has_computed_key
        self._own = [field.code for field in source.own_fields()]
        checked = [term.code for term in (*source.terms, *(term for term in pushed if never_fails(term.node)))]
        self._passes: list[BatchFunction] = [selector(comparison.connective("AND", checked))] if checked else []
        if source.picked:
            self._passes.append(mapper(pack(self._own)))
        self.is_bare_parameter = source.is_parameter and not checked
        self._origin: TableRead | Planned
        if isinstance(source.origin, Table):
            columns = set().union(*(code.positions for code in (*checked, *(self._own[at] for at in used))))
            self._origin = TableRead(compilation, source.origin, source.view, [*source.terms, *pushed], columns)
        else:
            self._origin = Planned(source.origin.rows, source.origin.plan)

    def all_rows(self) -> Planned:
        rows, plan = self._origin.all_rows() if isinstance(self._origin, TableRead) else self._origin
        finished = self._finished(lambda _, x: rows(x))
        return Planned(lambda x: finished((), x), plan)

    def lookup(
        self, joined: Mapping[int, JoinedValue], left: explain.PlanNode, *, joining: bool
    ) -> tuple[Lookup, explain.PlanNode] | None:
        """As `TableRead.lookup`, but `joined` is keyed by the places of this source's fields."""
        if self._has_computed_key or not isinstance(self._origin, TableRead):
            return None
        by_column = {position: value for at, value in joined.items() for position in self._own[at].positions}
        found = self._origin.lookup(by_column, left, joining=joining)
        return found and (self._finished(found[0]), found[1])

    def _finished(self, read: Lookup) -> Lookup:
        for step in self._passes:
            read = _followed_by(read, step)
        return read


def _followed_by(read: Lookup, step: BatchFunction) -> Lookup:
    return lambda left, x: step(read(left, x), x)
