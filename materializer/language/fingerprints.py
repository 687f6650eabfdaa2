"""A hash of what a view's definition says, whatever its layout."""

import hashlib
import json

from materializer.language.opaque import yql_tokens
from materializer.language.syntax import ColumnRef, Expression, Number, Opaque, Part, String, View


def fingerprint(view: View) -> str:
    """A hash of the view that ignores comments, white space and COMPUTE ON lists.

    It is stored in users' databases and must never change, so it is spelt out here and not taken from the rendering.
    An option follows the hash, so that the hash alone is what a release that knows no options computes.
    """
    label = f".{view.sql.binding.label}" if view.sql and view.sql.binding else ""
    return text_fingerprint(view) + label


def text_fingerprint(view: View) -> str:
    """The fingerprint but for what the view's stars and unqualified names were found to mean."""
    outline: list[object] = [view.name, view.destination, [_part(part) for part in view.parts]]
    if sql := view.sql:
        outline += [sql.digest, sql.is_async, sql.query.columns, sql.key]
        if sql.recomputes:
            outline.append("recompute")
    digest = hashlib.sha256(json.dumps(outline, separators=(",", ":")).encode()).hexdigest()
    return f"{digest}+skip_deletes" if view.skip_deletes else digest


def split_fingerprint(whole: str) -> tuple[str, str]:
    """The text's fingerprint, and the label of the binding, which is empty if there is none."""
    text, _, label = whole.partition(".")
    return text, label


def _part(part: Part) -> list[object]:
    return [
        part.alias,
        [[output.name, _expression(output.expression)] for output in part.outputs],
        [
            [
                source.kind.name,
                source.table,
                source.alias,
                [[_expression(e.left), _expression(e.right)] for e in source.on],
            ]
            for source in part.sources
        ],
        part.where and _expression(part.where),
    ]


def _expression(expression: Expression) -> list[str]:
    match expression:
        case ColumnRef(alias, column):
            return ["column", alias, column]
        case Number(value):
            return ["number", str(value)]
        case String(value, suffix):
            return ["string", value.hex(), suffix]
        case Opaque(text):
            return ["yql", *yql_tokens(text)]
