"""The select list: its columns and their names."""

from collections.abc import Sequence

from materializer.localdb.status import invalid
from materializer.localdb.values import types
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code, mapper, pack
from materializer.localdb.yql.context import Context, Field
from materializer.localdb.yql.execution import Producer
from materializer.localdb.yql.expressions import compile_expression


def outputs(select: s.Select, context: Context, *, qualified: bool = False) -> dict[str, Code]:
    """The code of each column of a select list, by name.

    `qualified` names an unlabelled `t.c` as "t.c", as YDB does in the result of a join.
    """
    stars = _stars(select)
    omitted = [compile_expression(node, context) for node in select.without]
    named: list[tuple[str, Code]] = []
    for number, item in enumerate(select.items):
        if isinstance(item, s.Star):
            named += [(f.name, f.code) for f in _starred(item, context) if f.code not in omitted]
        elif isinstance(item, s.Labelled):
            named.append((item.name, compile_expression(item.value, context)))
        else:
            name = _implied_name(item, context, qualified=qualified and not stars) or f"column{number}"
            named.append((name, compile_expression(item, context)))
    if duplicate := types.first_duplicate(name for name, _ in named):
        raise invalid(f"Duplicated member: {duplicate}")
    if any(not star.keeps_order for star in stars):
        # With a star the row is a struct, whose members are in the order of their names.
        named.sort(key=lambda pair: pair[0])
    return dict(named)


def _stars(select: s.Select) -> list[s.Star]:
    """The stars of a select list, which is refused if it misuses them."""
    stars = [item for item in select.items if isinstance(item, s.Star)]
    if s.Star() in stars and len(select.items) > 1:
        raise invalid("Unable to use plain '*' with other projection items. Please use qualified asterisk instead")
    if select.without and not stars:
        raise invalid("WITHOUT needs a '*' in the select list")
    return stars


def _starred(star: s.Star, context: Context) -> list[Field]:
    if star.source and not context.scope.has_source(star.source):
        raise invalid(f"Unknown correlation name for asterisk: {star.source}")
    if not context.scope.fields:
        raise invalid("'*' needs a source with columns")
    return [field for field in context.scope.fields if star.source in (None, field.source)]


def _implied_name(item: s.Expression, context: Context, *, qualified: bool) -> str | None:
    match item:
        case s.Name(name):
            return name
        case s.Member(s.Name(source), name) if context.scope.has_source(source):
            return f"{source}.{name}" if qualified else name
    return None


def project(source: Producer, codes: Sequence[Code], source_width: int | None = None) -> Producer:
    if [code.position for code in codes] == list(range(source_width or 0)):
        return source
    convert = mapper(pack(codes))
    return lambda x: convert(source(x), x)
