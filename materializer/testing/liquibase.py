"""The directives of Liquibase's formatted SQL."""

import re
from collections.abc import Mapping

import attrs

HEADER = re.compile(r"\s*--\s*liquibase\s+formatted\b", re.IGNORECASE)
CHANGESET = re.compile(r"--\s*changeset\s", re.IGNORECASE)
NEXT_CHANGESET = re.compile(r"^[ \t]*--\s*changeset\s", re.IGNORECASE | re.MULTILINE)
PROPERTY = re.compile(r"--\s*property\s", re.IGNORECASE)
IGNORE_LINES = re.compile(r"--\s*ignoreLines:(start|\d+)", re.IGNORECASE)
END_OF_IGNORED = re.compile(r"^--\s*ignoreLines:end\b", re.IGNORECASE | re.MULTILINE)
SKIPPING_PRECONDITIONS = re.compile(r"--\s*preconditions\b.*\bon(Fail|Error):(MARK_RAN|CONTINUE)", re.IGNORECASE)

_ATTRIBUTE = re.compile(r'(?<!\S)(\w+):(?:"([^"]*)"|(\S*))')


@attrs.frozen
class Changeset:
    """What a changeset's first line says of it.

    Attributes:
        runs: Whether it applies to YDB.
        delimiter: What ends each of its queries, or None if it is sent whole.
        optional: Whether it may fail.
    """

    runs: bool
    delimiter: str | None
    optional: bool


def changeset_of(line: str) -> Changeset:
    attributes = _attributes(line)
    splits = attributes.get("splitstatements", "").lower() != "false"
    return Changeset(
        runs=runs(attributes),
        delimiter=_delimiter_mark(attributes.get("enddelimiter", ";")) if splits else None,
        optional=attributes.get("failonerror", "").lower() == "false",
    )


def property_of(line: str) -> dict[str, str]:
    """The one name that the line defines, or none if it is meant for another database."""
    attributes = _attributes(re.sub(r"\b(name|value):\s+", r"\1:", line))
    if "name" in attributes and "value" in attributes and runs(attributes):
        return {attributes["name"]: attributes["value"]}
    return {}


def _attributes(line: str) -> dict[str, str]:
    return {name.lower(): quoted or bare for name, quoted, bare in _ATTRIBUTE.findall(line)}


def runs(attributes: Mapping[str, str]) -> bool:
    """Whether what has these attributes applies to YDB. Every context and label does, as when none is chosen."""
    if attributes.get("ignore", "").lower() == "true":
        return False
    names = {name.strip() for name in attributes.get("dbms", "all").lower().split(",")}
    wanted = {name for name in names if not name.startswith("!")}
    return "!ydb" not in names and (not wanted or not wanted.isdisjoint({"ydb", "all"}))


def _delimiter_mark(delimiter: str) -> str | None:
    r"""The text that an `endDelimiter` stands for.

    It is a regular expression, but in practice a mark with anchors around it, such as `\nGO$`.
    """
    if delimiter.strip("$"):
        delimiter = re.sub(r"\\[nrs][*+?]?|^\^|(?<!\\)\$$", "", delimiter)
    return delimiter.replace("\\", "") or None
