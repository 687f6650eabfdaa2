"""Syntax tree to canonical text, which parses back to an equal tree."""

import re

from materializer.language.syntax import (
    ColumnRef,
    Expression,
    Handler,
    Number,
    Opaque,
    Part,
    Source,
    String,
    View,
)
from materializer.language.tree import Statement
from materializer.language.words import DEFAULT_PART, KEYWORDS, PLAIN_NAME


def render_view(view: View) -> str:
    destination = f" DESTINATION {_name(view.destination)}" if view.destination else ""
    options = " OPTIONS SKIP_DELETES 'true'" if view.skip_deletes else ""
    if view.sql:
        return _sql_view(view.name, view.sql, destination + options)
    if [part.alias for part in view.parts] == [DEFAULT_PART]:
        body = _select(view.parts[0])
    else:
        body = "\nUNION ALL\n".join(f"(\n{_select(part)}\n) AS {part.alias}" for part in view.parts)
    return f"CREATE ASYNC MATERIALIZED VIEW {_name(view.name)}{destination}{options} AS\n{body};\n"


def _sql_view(name: str, sql: Statement, clauses: str) -> str:
    """The query stays as it was written, so that an error in a stored definition shows the user's own text."""
    columns = f" {_names(sql.query.columns)}" if sql.query.columns else ""
    if sql.adopts:
        clauses += " OPTIONS ADOPT 'true'"
    if sql.recomputes:
        clauses += " OPTIONS RECOMPUTE 'true'"
    if sql.key:
        clauses += f" PRIMARY KEY {_names(sql.key)}"
    clauses += "".join(f" INDEX `{index}` ON {_names(on)}" for index, on in sql.indexes)
    return f"CREATE {'ASYNC ' if sql.is_async else ''}MATERIALIZED VIEW `{name}`{columns}{clauses} AS\n{sql.text};\n"


def _names(names: tuple[str, ...]) -> str:
    return f"({', '.join(f'`{name}`' for name in names)})"


def render_handler(handler: Handler) -> str:
    """A handler's text, which parses only together with that of the views it names."""
    clauses = [f"  PROCESS {_name(view)}" for view in handler.views]
    clauses += [
        f"  INPUT {_name(each.table)} CHANGEFEED {_name(each.feed)} AS {'BATCH' if each.batch else 'STREAM'}"
        for each in handler.inputs
    ]
    head = f"CREATE ASYNC HANDLER {_name(handler.name)} CONSUMER {_name(handler.consumer)}\n"
    return head + ",\n".join(clauses) + ";\n"


def _name(name: str) -> str:
    # Nothing is escaped, because parsing unescapes nothing.
    return name if re.fullmatch(PLAIN_NAME, name) and name.upper() not in KEYWORDS else f"`{name}`"


def _select(part: Part) -> str:
    outputs = ",\n".join(f"    {_expression(output.expression)} AS {_name(output.name)}" for output in part.outputs)
    lines = ["  SELECT", outputs, *map(_source, part.sources)]
    if part.where:
        lines.append(f"  WHERE {_expression(part.where)}")
    return "\n".join(lines)


def _source(source: Source) -> str:
    on = " AND ".join(f"{_expression(equality.left)} = {_expression(equality.right)}" for equality in source.on)
    table = f"  {source.kind.value} {_name(source.table)} AS {source.alias}"
    return f"{table} ON {on}" if on else table


def _expression(expression: Expression) -> str:
    match expression:
        case ColumnRef(alias, column):
            return f"{alias}.{_name(column)}"
        case Number(value):
            return str(value)
        case String(value, suffix):
            return f"'{''.join(map(_character, value.decode(errors='surrogateescape')))}'{suffix}"
        case Opaque(text, reads, reads_aliases):
            listed = ", ".join([*map(_expression, reads), *reads_aliases])
            return f"COMPUTE ON {listed} #[ {text} ]#" if listed else f"#[ {text} ]#"


def _character(character: str) -> str:
    if character in "'\\":
        return f"\\{character}"
    if character.isprintable():
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))
