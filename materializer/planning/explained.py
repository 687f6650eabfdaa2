"""A plan in words, as values that are ready to be drawn."""

import re

import attrs


@attrs.frozen
class JoinedTable:
    """One source of a part, in words. `parents` are the aliases that its ON clause reads."""

    alias: str
    name: str
    join: str
    parents: tuple[str, ...]
    on_change: tuple[str, ...]


@attrs.frozen
class ExplainedPart:
    """One part, in words. The main table comes first, and a parent before its children.

    `writes` names the helper that it writes, as the tables of later parts do. It is None if it writes the view.
    """

    title: str
    facts: tuple[str, ...]
    tables: tuple[JoinedTable, ...]
    writes: str | None = None


@attrs.frozen
class Explanation:
    """A view's plan in words, ready to be drawn. `inferred` is what its definition leaves unsaid."""

    title: str
    inferred: tuple[str, ...]
    parts: tuple[ExplainedPart, ...]


def shown_yql(yql: str) -> str:
    """Generated YQL without the back quotes that plain names do not need."""
    return "".join(re.sub(r"^`(\w+)`$", r"\1", piece) for piece in re.split(r"('(?:[^'\\]|\\.)*'|`\w+`)", yql))
