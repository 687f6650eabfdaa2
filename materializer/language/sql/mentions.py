"""The real tables that a query reads, which its text alone tells."""

from collections import ChainMap
from collections.abc import Iterable

from materializer.language import tree

_Mentions = dict[str, tree.TableName]
_Named = ChainMap[str | None, _Mentions]


def tables_read(query: tree.Query) -> tuple[tree.TableName, ...]:
    """The first mention of each. A WITH query that nothing reads does not count."""
    return tuple(_of_query(query, ChainMap()).values())


def _of_query(query: tree.Query, outer: _Named) -> _Mentions:
    named = outer.new_child()
    for each in query.named:
        named[each.name] = _of_query(each.query, named)
    bodies = (term.body for term in query.terms)
    of_terms = [_of_query(b, named) if isinstance(b, tree.Query) else _of_select(b, named) for b in bodies]
    return _merged([*of_terms, _of_expressions(query.order_by, named)])


def _of_select(select: tree.Select, named: _Named) -> _Mentions:
    items = (item.expression for item in select.items if isinstance(item, tree.Item))
    clauses = (each for clause in (select.group_by, select.having) if clause for each in clause.expressions)
    return _merged([_of_joins(select.joins, named), _of_expressions([*items, select.where, *clauses], named)])


def _of_expressions(expressions: Iterable[tree.Expression | None], named: _Named) -> _Mentions:
    def of_node(node: tree.Expression) -> _Mentions:
        if isinstance(node, tree.Subquery):
            return _of_query(node.query, named)
        return _of_expressions([node.filter], named) if isinstance(node, tree.Call) and node.filter else {}

    return _merged(of_node(node) for each in expressions if each for node in each.nodes())


def _of_joins(joins: Iterable[tree.Join], named: _Named) -> _Mentions:
    return _merged(
        each for join in joins for each in (_of_source(join.source, named), _of_expressions([join.on], named))
    )


def _of_source(source: tree.TableName | tree.NamedQuery | tuple[tree.Join, ...], named: _Named) -> _Mentions:
    if isinstance(source, tuple):
        return _of_joins(source, named)
    if isinstance(source, tree.NamedQuery):
        return _of_query(source.query, named)
    return named.get(source.name, {source.name: source})


def _merged(groups: Iterable[_Mentions]) -> _Mentions:
    found: _Mentions = {}
    for group in groups:
        for name, mention in group.items():
            found.setdefault(name, mention)
    return found
