"""From a folded expression to YQL that means what standard SQL does.

Every operation gets parentheses, because YQL's operators bind otherwise: NOT tighter than `=`, and `||` than `*`.
"""

from collections.abc import Sequence

from materializer.errors import Position
from materializer.language import tree
from materializer.language.limits import MAX_LITERAL_LENGTH
from materializer.language.sql import functions
from materializer.language.sql.literals import YQL_TYPES
from materializer.language.syntax import ColumnRef, Expression, Number, String
from materializer.planning import time_buckets
from materializer.planning.access import column_of
from materializer.planning.conversion import is_utf8
from materializer.planning.findings import Finding, finding
from materializer.planning.joins.join import literal_yql
from materializer.planning.lowering import documents
from materializer.planning.opaque import Computed
from materializer.planning.yql import bytes_literal, quote

_LONGEST_YQL = 10 * MAX_LITERAL_LENGTH
_TAKING_BYTES = {*YQL_TYPES, "substring", "addtimezone", "jsonvalue", "jsonexists", "jsonquery"}
"""The built-ins whose literal arguments are not text, or must be bare."""


class CannotLower(Exception):
    """A query that cannot be kept right, or kept cheaply."""

    def __init__(self, code: str, position: Position, message: str, fix: str | None = None) -> None:
        self.finding: Finding = finding(code, position, message, fix)


def lowered_output(node: tree.Expression, *, is_async: bool) -> Expression:
    """An output as the planner has it. In the Java form a bare string that is a whole output is a String."""
    match node:
        case tree.Column(alias, name):
            return ColumnRef(alias, name, position=node.position)
        case tree.Integer(value):
            return Number(value, position=node.position)
        case tree.Text(value, suffix):
            return String(value, suffix if is_async else suffix_of(node), position=node.position)
    return computed(node)


def computed(node: tree.Expression) -> Computed:
    columns = (each for each in node.nodes() if isinstance(each, tree.Column))
    reads = tuple(dict.fromkeys(ColumnRef(each.alias, each.name, position=each.position) for each in columns))
    return Computed(_unenclosed(node), reads, tree=node, position=node.position)


def suffix_of(text: tree.Text) -> str:
    """A string with no suffix is Utf8, unless its escapes make bytes that are not text."""
    return text.suffix or ("u" if is_utf8(text.value) else "s")


def yql(node: tree.Expression) -> str:
    """The expression as one operand."""
    text = _unenclosed(node)
    needs_parentheses = isinstance(node, tree.Operation | tree.Case | tree.Verbatim) or text.startswith("-")
    return f"({text})" if needs_parentheses else text


def _unenclosed(node: tree.Expression) -> str:
    text = _written(node)
    if len(text) > _LONGEST_YQL:  # NULLIF and IN repeat an operand, so nesting them doubles the text each time.
        raise CannotLower("too-complex", node.position, "as YQL this expression is too long", "simplify it")
    return text


def _written(node: tree.Expression) -> str:
    match node:
        case tree.Column(alias, name):
            return column_of(alias, name)
        case tree.Integer(value):
            return literal_yql(Number(value, position=node.position))
        case tree.Text(value):
            return literal_yql(String(value, suffix_of(node), position=node.position))
        case tree.Constant(text):
            return text
        case tree.Operation(operator):
            return _operation(operator, node.operands)
        case tree.Case():
            return _case(node)
        case tree.Cast(kind):
            return f"CAST({yql(node.operands[0])} AS {kind})"
        case tree.Call():
            return _call(node)
        case tree.Application():
            return f"{yql(node.operands[0])}({', '.join(map(_bare, node.operands[1:]))})"
        case tree.Document():
            return documents.as_document(_document_text(node))
        case tree.JsonText(kind, operands=(value,)):
            if isinstance(value, tree.Document):
                return _document_text(value)
            # While the operands' types are being asked for, any text will do.
            return documents.json_text(yql(value), kind) if kind else "''u"
        case tree.Verbatim(pieces):
            text = "".join(piece + value for piece, value in zip(pieces, [*map(yql, node.operands), ""], strict=True))
            return f"{text}\n" if "--" in text else text
    raise AssertionError(f"{type(node).__name__} should have been refused or replaced")


def _document_text(document: tree.Document) -> str:
    return documents.document_text(document.pieces, list(map(yql, document.operands)))


def _bare(node: tree.Expression) -> str:
    """An operand whose type is declared. A string with no suffix then takes that, be it String or Utf8."""
    return bytes_literal(node.value) if isinstance(node, tree.Text) and not node.suffix else yql(node)


def _operation(operator: str, operands: Sequence[tree.Expression]) -> str:
    first, *rest = operands
    if operator == "NOT" and tree.is_operation(first, "IS NULL"):
        return f"{yql(first.operands[0])} IS NOT NULL"
    subject = yql(first)
    match operator:
        case "IS NULL":
            return f"{subject} IS NULL"
        case "IS TRUE":
            return f"COALESCE({subject}, false)"
        case "IS FALSE":
            return f"COALESCE(NOT {subject}, false)"
        case "BETWEEN":
            return f"{subject} BETWEEN {yql(rest[0])} AND {yql(rest[1])}"
        case "IN" if len(rest) > 1 and all(isinstance(each, tree.Integer | tree.Text) for each in rest):
            return f"{subject} IN ({', '.join(map(yql, rest))})"
        case "IN":  # What YQL's own makes of a NULL in the list depends on a pragma.
            return " OR ".join(f"({subject} = {yql(each)})" for each in rest)
        case "LIKE" | "ILIKE" | "REGEXP":
            return _match(subject, operator, rest[0], rest[1:])
        case "[]":
            return f"{subject}[{_bare(rest[0])}]"
    return f" {operator} ".join([subject, *map(yql, rest)]) if rest else f"{operator} {subject}"


def _match(subject: str, operator: str, pattern: tree.Expression, escape: Sequence[tree.Expression]) -> str:
    """For most patterns YQL's own is false on NULL, so that NOT LIKE would keep such a row."""
    tested = [subject]
    operands = list(map(_bare, (pattern, *escape)))
    if not isinstance(pattern, tree.Text):  # A pattern may not be Optional.
        tested.append(operands[0])
        operands[0] = f"COALESCE({operands[0]}, '')"
    known = " AND ".join(f"({each} IS NOT NULL)" for each in tested)
    return f"IF({known}, {subject} {operator} {' ESCAPE '.join(operands)}, NULL)"


def _case(case: tree.Case) -> str:
    *tested, otherwise = map(yql, case.operands)
    subject = [tested.pop(0)] if case.has_subject else []
    branches = [f"WHEN {when} THEN {then}" for when, then in zip(tested[::2], tested[1::2], strict=True)]
    return " ".join(["CASE", *subject, *branches, f"ELSE {otherwise} END"])


def _call(call: tree.Call) -> str:
    name = functions.normal_name(call)
    match name, call.operands:
        case "nullif", (value, other):
            text = yql(value)
            return f"IF({text} = {yql(other)}, NULL, {text})"
        case "datetrunc", (tree.Text(unit), time, *zones):
            zone = next((each.value.decode(errors="replace") for each in zones if isinstance(each, tree.Text)), None)
            return time_buckets.truncated(unit.decode().lower(), yql(time), zone)
        case "extract", (tree.Text(field), time):
            # YQL's own result is narrow and unsigned, so a difference of two would wrap.
            return f"CAST(DateTime::{functions.EXTRACTED_FIELDS[field.decode().lower()]}({yql(time)}) AS Int32)"
    arguments = list(map(_bare if "::" in name or name in _TAKING_BYTES else yql, call.operands))
    if call.labels:
        labelled = zip(arguments, call.labels, strict=True)
        arguments = [f"{value} AS {quote(label)}" if label else value for value, label in labelled]
    returning = f" RETURNING {call.returning}" if call.returning else ""
    return f"{call.function}({'DISTINCT ' if call.is_distinct else ''}{', '.join(arguments)}{returning})"
