"""The checks that need only the text, and the tying of each alias to its table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import attrs

from materializer.errors import Position
from materializer.language.limits import MAX_JOINS, MAX_PARTS
from materializer.language.script import Script, back_quoted
from materializer.language.syntax import (
    ColumnRef,
    Definitions,
    Expression,
    Handler,
    Input,
    Opaque,
    Output,
    Part,
    Source,
    View,
)

_Named = TypeVar("_Named", View, Handler, Part, Source, Output, Input)
_Expression = TypeVar("_Expression", bound=Expression | None)

RESERVED_HANDLER_PREFIX = "ydbmv$"


@attrs.frozen
class ParsedHandler:
    """A handler, and where it names each of its views."""

    handler: Handler
    view_positions: Mapping[str, Position]


def consumer_of(handler: str) -> str:
    """The consumer of a handler that names none."""
    return handler.rstrip("/").rpartition("/")[2] or "ydb$mv"


def check_statements(script: Script, statements: Sequence[View | ParsedHandler], *, complete: bool) -> Definitions:
    """The definitions, with aliases resolved and problems reported to `script`.

    `complete` is false if a statement did not parse, in which case a view that seems unknown may not be.
    """
    views = [_checked_view(script, statement) for statement in statements if isinstance(statement, View)]
    parsed = [statement for statement in statements if isinstance(statement, ParsedHandler)]
    definitions = Definitions(
        _by_name(script, "view", views, lambda view: view.name),
        _by_name(script, "handler", (each.handler for each in parsed), lambda handler: handler.name),
    )
    for each in parsed:
        _check_handler(script, each.handler)
        for name, position in each.view_positions.items():
            if complete and name not in definitions.views:
                fix = script.did_you_mean(name, definitions.views) or "define it, or remove this PROCESS"
                script.report("unknown-view", position, f"there is no view {back_quoted(name)}", fix)
    return definitions


def _by_name(script: Script, what: str, nodes: Iterable[_Named], name_of: Callable[[_Named], str]) -> dict[str, _Named]:
    named: dict[str, _Named] = {}
    for node in nodes:
        first = named.setdefault(name_of(node), node)
        if first is not node:
            elsewhere = "" if first.position.file == node.position.file else f" of {first.position.file}"
            message = (
                f"the {what} {back_quoted(name_of(node))} is already given on line {first.position.line}{elsewhere}"
            )
            fix = "a handler reads one feed of a table: remove one" if what == "input" else "rename or remove one"
            script.report(f"duplicate-{what}", node.position, message, fix)
    return named


def _check_handler(script: Script, handler: Handler) -> None:
    _by_name(script, "input", handler.inputs, lambda each: each.table)
    if handler.name.lower().startswith(RESERVED_HANDLER_PREFIX):
        message = f"names that start with {RESERVED_HANDLER_PREFIX} are kept for built-in jobs"
        script.report(
            "reserved-handler-name", handler.position, message, f"rename the handler {back_quoted(handler.name)}"
        )


def _checked_view(script: Script, view: View) -> View:
    if len(view.parts) > MAX_PARTS:
        message = f"the view {back_quoted(view.name)} has {len(view.parts)} parts, and the limit is {MAX_PARTS}"
        script.report("too-many-parts", view.parts[MAX_PARTS].position, message, "split it into several views")
        return view
    _by_name(script, "part", view.parts, lambda part: part.alias)
    return attrs.evolve(view, parts=tuple(_checked_part(script, part) for part in view.parts))


def _checked_part(script: Script, part: Part) -> Part:
    if len(part.sources) - 1 > MAX_JOINS:
        message = f"this SELECT has {len(part.sources) - 1} joins, and the limit is {MAX_JOINS}"
        script.report("too-many-joins", part.sources[MAX_JOINS + 1].position, message, "split it into several views")
        return part
    _by_name(script, "alias", part.sources, lambda source: source.alias)
    _by_name(script, "output", part.outputs, lambda output: output.name)
    scope = _Scope(script, part.sources)
    return attrs.evolve(
        part,
        outputs=tuple(attrs.evolve(output, expression=scope.resolved(output.expression)) for output in part.outputs),
        sources=tuple(scope.resolved_join(source, place) for place, source in enumerate(part.sources)),
        where=scope.resolved(part.where),
    )


class _Scope:
    """The table aliases of one SELECT. An exact spelling wins; otherwise case does not count."""

    def __init__(self, script: Script, sources: Sequence[Source]) -> None:
        self._script = script
        self._places: dict[str, int] = {}
        self._spellings: dict[str, list[str]] = {}
        for place, source in enumerate(sources):
            if self._places.setdefault(source.alias, place) == place:
                self._spellings.setdefault(source.alias.lower(), []).append(source.alias)

    def resolved_join(self, source: Source, place: int) -> Source:
        on = tuple(attrs.evolve(e, left=self.resolved(e.left), right=self.resolved(e.right)) for e in source.on)
        for side in (side for equality in on for side in (equality.left, equality.right)):
            if isinstance(side, ColumnRef) and self._places.get(side.alias, place) > place:
                message = f"the ON of {back_quoted(source.alias)} uses {back_quoted(side.alias)}, which is joined later"
                fix = f"move this equality to the ON of {back_quoted(side.alias)}, or join that table first"
                self._script.report("alias-joined-later", side.position, message, fix)
        return attrs.evolve(source, on=on)

    def resolved(self, node: _Expression) -> _Expression:
        if isinstance(node, ColumnRef) and node.alias not in self._places:
            return attrs.evolve(node, alias=self._declared_spelling(node))
        if isinstance(node, Opaque):
            reads = [self.resolved(read) for read in node.reads]
            return attrs.evolve(
                node,
                reads=tuple(read for read in reads if read.column),
                reads_aliases=tuple(read.alias for read in reads if not read.column),
            )
        return node

    def _declared_spelling(self, column: ColumnRef) -> str:
        spellings = self._spellings.get(column.alias.lower(), [])
        if len(spellings) == 1:
            return spellings[0]
        guess = None if spellings else self._script.did_you_mean(column.alias, self._places)
        fix = guess or f"use one of {', '.join(map(back_quoted, spellings or self._places))}"
        self._script.report(
            "unknown-alias", column.position, f"no table has the alias {back_quoted(column.alias)}", fix
        )
        return column.alias
