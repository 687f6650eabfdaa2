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
    return _merged(_of_query(b, named) if isinstance(b, tree.Query) else _of_joins(b.joins, named) for b in bodies)


def _of_joins(joins: Iterable[tree.Join], named: _Named) -> _Mentions:
    return _merged(_of_source(join.source, named) for join in joins)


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
