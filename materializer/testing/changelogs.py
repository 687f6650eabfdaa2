"""The SQL files that a Liquibase changelog in XML runs, in its order."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from materializer.errors import ConfigError
from materializer.testing import liquibase

_INCLUDED_SUFFIXES = (".sql", ".xml", ".yaml", ".yml", ".json")
_CHANGES_NO_TABLE = ("comment", "preConditions", "validCheckSum", "rollback", "tagDatabase", "empty", "output")
_CHANGES_ONLY_ROWS = ("insert", "update", "delete", "loadData", "loadUpdateData")


def files_of(changelog: Path, with_rows: bool, including: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files that a changelog runs. `including` are the changelogs that led to it.

    A changelog is among the files if it has changes of its own, as is any other that is not XML.
    Changes to rows alone count only `with_rows`.
    """
    if changelog.suffix.lower() != ".xml":
        yield changelog
        return
    if changelog.resolve() in including:
        raise ConfigError(f"the changelog {changelog} includes itself")
    including = (*including, changelog.resolve())
    for element in _read(changelog):
        if _tag(element) == "include":
            yield from files_of(_located(element, "file", changelog), with_rows, including)
        elif _tag(element) == "includeAll":
            for file in sorted(_located(element, "path", changelog).rglob("*"), key=str):
                if file.suffix.lower() in _INCLUDED_SUFFIXES and file.resolve() not in including:
                    yield from files_of(file, with_rows, including)
        elif _tag(element) == "changeSet" and liquibase.runs(element.attrib):
            yield from _files_of_changeset(element, changelog, with_rows)


def _files_of_changeset(changeset: Element, changelog: Path, with_rows: bool) -> Iterator[Path]:
    for change in changeset:
        if _tag(change) == "sqlFile":
            if liquibase.runs(change.attrib):
                yield _located(change, "path", changelog)
        elif _tag(change) not in _CHANGES_NO_TABLE and (with_rows or _tag(change) not in _CHANGES_ONLY_ROWS):
            yield changelog


def _read(changelog: Path) -> Element:
    try:
        root: Element | None = ElementTree.parse(changelog).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError, DefusedXmlException) as error:  # Or its encoding.
        raise ConfigError(f"cannot read the changelog {changelog}: {error}") from None
    if root is None or _tag(root) != "databaseChangeLog":
        raise ConfigError(f"{changelog} is not a Liquibase changelog: its outer element must be <databaseChangeLog>")
    return root


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _located(element: Element, attribute: str, changelog: Path) -> Path:
    """The file or folder that an attribute names.

    A path starts at the root of the class path, which is one of the folders above the changelog.
    """
    name = element.get(attribute, "").removeprefix("classpath:").lstrip("/")
    is_relative = element.get("relativeToChangelogFile", "").lower() == "true"
    roots = [changelog.parent] if is_relative else changelog.absolute().parents
    for folder in roots:
        if name and (folder / name).exists():
            return folder / name
    raise ConfigError(f"the changelog {changelog} names {name or 'no path'}, which cannot be found")
