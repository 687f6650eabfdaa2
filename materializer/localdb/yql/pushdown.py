"""Moves the terms of a WHERE below the joins, as YDB's `yql_flatmap_over_join.cpp` does."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.localdb.values import types
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code
from materializer.localdb.yql.context import Context, Field, Scope
from materializer.localdb.yql.expressions import compile_condition
from materializer.localdb.yql.functions.registry import normalized

_NEVER_FAILING = ("coalesce", "nvl", "if", "startswith", "endswith", "aslist", "astuple", "decimal", "nothing")

Column = tuple[str | None, str]
"""A source's alias, and the name of one of its columns."""


class Term(NamedTuple):
    """A condition on one source. The context gives its names the places that they have in that source's own rows."""

    node: s.Expression
    context: Context

    @property
    def code(self) -> Code:
        return compile_condition(self.node, self.context)


def never_fails(node: s.Expression) -> bool:
    """Whether a term may be tried on rows that a join would have dropped."""
    return not any(
        isinstance(inner, s.Apply | s.JsonQuery)
        or (
            isinstance(inner, s.Call)
            and normalized(inner.function) not in _NEVER_FAILING
            and not types.find_primitive(inner.function)
        )
        for inner in s.walk(node)
    )


def _is_likely(node: s.Expression) -> bool:
    return isinstance(node, s.Call) and normalized(node.function) == "likely"


def equal_columns(pairs: Iterable[tuple[Column, Column]]) -> dict[Column, frozenset[Column]]:
    """For each column, all that some chain of the pairs makes equal to it."""
    classes: dict[Column, frozenset[Column]] = {}
    for pair in pairs:
        merged = frozenset(pair).union(*(classes.get(column, ()) for column in pair))
        classes.update(dict.fromkeys(merged, merged))
    return classes


@attrs.frozen
class Pushed:
    """The terms for each source, by alias, and those that can only be judged after the joins."""

    terms: Mapping[str | None, Sequence[Term]]
    remaining: Sequence[s.Expression]


def push_down(
    where: s.Expression | None,
    context: Context,
    own_fields: Mapping[str | None, Sequence[Field]],
    equal: Mapping[Column, Collection[Column]],
) -> Pushed:
    """Give each term of a WHERE to the sources that can check it before the joins.

    `own_fields` has the sources that take terms: those whose columns no outer join fills with NULL.
    """
    terms = defaultdict(list)
    remaining = []
    for node in s.conjuncts(where):
        used = [context.scope.fields[at] for at in compile_condition(node, context).positions]
        sources = {field.source for field in used}
        movable = len(sources) == 1 and sources <= own_fields.keys() and not _is_likely(node)
        safe = never_fails(node)
        if not (movable and safe):
            remaining.append(node)
        if not movable:
            continue
        for alias, fields in own_fields.items():
            if (alias in sources or safe) and (scope := _scope_in(fields, used, equal)):
                terms[alias].append(Term(node, context.over(scope)))
    return Pushed(terms, remaining)


def _scope_in(own: Sequence[Field], used: Sequence[Field], equal: Mapping[Column, Collection[Column]]) -> Scope | None:
    """The used fields as the columns of one source that they are, or are equal to."""
    fields = []
    for field in used:
        column = field.source, field.name
        same = [other for other in own if (other.source, other.name) == column]
        candidates = same or [other for other in own if (other.source, other.name) in equal.get(column, ())]
        if not candidates:
            return None
        code = candidates[0].code
        fields.append(attrs.evolve(field, code=code.typed(code.type.optional_if(field.code.type.nullable))))
    return Scope(tuple(fields))
