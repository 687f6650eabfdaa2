"""Which migration files there are, and their order."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import attrs
import msgspec

from materializer.config.files import read_definitions_file
from materializer.errors import ConfigError
from materializer.testing import changelogs, flyway

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

NOT_YQL = "it is not YQL"

_SQL = (".sql", ".yql")
_PROGRAMS = (".go", ".java", ".py", ".xml", ".yaml", ".yml", ".json")
_DRIZZLE_JOURNAL = "meta/_journal.json"
# Some tools give each migration a numbered folder, with one of these in it.
_IN_OWN_FOLDER = ("migration.sql", "up.sql")
_UNDOES = re.compile(r"U\d[\d._]*__.*|.*\.(?i:(down|undo|rollback)\.[sy]ql)")
_MAY_UNDO = re.compile(r"(?:(.*)([_-]))?(?:down|undo|rollback)(\.[sy]ql)")
_NUMBERED = re.compile(r"V?\d.*")
_INERT = re.compile(r".*(\.(md|txt|bak|orig|conf)|~|_test\.go)", re.IGNORECASE)


@attrs.frozen
class MigrationFiles:
    """The files to apply, in order. `left_out` are those that may be migrations and cannot be, each with the reason."""

    files: list[Path]
    left_out: dict[Path, str]


class _DrizzleEntry(msgspec.Struct):
    """One migration in drizzle's list. `tag` is its file's name, without the suffix."""

    tag: str


class _DrizzleJournal(msgspec.Struct):
    """drizzle's list of migrations."""

    entries: list[_DrizzleEntry]


def find_migrations(schema: Paths, *definition_files: Path, with_rows: bool = False) -> MigrationFiles:
    """The migration files at these paths. The `definition_files` are not among them, wherever they lie.

    Folders come in the order in which they are first named, and the files of each in their tool's order.
    `with_rows` says that a change to rows alone matters too.
    """
    paths = [Path(schema)] if isinstance(schema, str | os.PathLike) else [Path(each) for each in schema]
    definitions = {file.resolve() for file in definition_files}
    by_folder = _files_by_folder(paths)
    forward = _forward_steps(by_folder, definitions)
    found = dict.fromkeys(file for each in flyway.in_order(forward) for file in changelogs.files_of(each, with_rows))
    programs = [file for file in found if file.suffix.lower() in _PROGRAMS]
    files = [file for file in found if file not in programs]
    if not files:
        advice = "pass .sql files, or the folder that holds them"
        if any(file.resolve() in definitions for by_name in by_folder.values() for file in by_name.values()):
            advice += ". Files of definitions do not count, so keep migrations out of a definitions folder"
        raise ConfigError(f"The schema names no migration file to apply: {advice}")
    left_out = dict.fromkeys(programs, NOT_YQL)
    for folder in filter(Path.is_dir, paths):
        left_out |= _left_out(folder, by_folder, definitions)
    return MigrationFiles(files, left_out)


def read_migration(file: Path) -> str:
    try:
        return read_definitions_file(file)
    except ConfigError as error:
        raise ConfigError(str(error).replace("definitions file", "migration file")) from None


def _files_by_folder(paths: Iterable[Path]) -> dict[Path, dict[str, Path]]:
    """The files at these paths, by their resolved folders and then by name."""
    by_folder: dict[Path, dict[str, Path]] = {}
    for path in paths:
        for file in _files_at(path):
            by_folder.setdefault(file.parent.resolve(), {}).setdefault(file.name, file)
    return by_folder


def _forward_steps(by_folder: Mapping[Path, Mapping[str, Path]], definitions: Collection[Path]) -> list[Path]:
    """The files of each folder in order, without those that undo a migration."""
    return [
        by_name[name]
        for folder, by_name in by_folder.items()
        for name in _in_order(by_name, _drizzle_files(folder))
        if not _undoes(name, by_name) and by_name[name].resolve() not in definitions
    ]


def _files_at(path: Path) -> list[Path]:
    try:
        names = os.listdir(path)
    except NotADirectoryError:
        return [path]
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read the migrations at {path}: {getattr(error, 'strerror', error)}") from None
    if drizzle_order := _drizzle_files(path):
        return [path / name for name in drizzle_order]
    files = [path / name for name in names if _is_sql(name) and not (path / name).is_dir()]
    for name in sorted(names, key=_sort_key):
        if (path / name).is_dir() and not name.startswith("."):
            files += _files_inside(path / name)
    if not files:
        raise ConfigError(f"the folder {path} holds no .sql or .yql file; name the folders inside it that do")
    return files


def _files_inside(folder: Path) -> list[Path]:
    """The files of an inner folder that their tool would find there. Flyway searches all the way down."""
    files = [file for file in sorted(folder.rglob("*.sql")) if flyway.owns(file) and file.is_file()]
    files = [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]
    if _NUMBERED.fullmatch(folder.name):
        files += [folder / name for name in _IN_OWN_FOLDER if (folder / name).is_file()]
    return files


def _drizzle_files(folder: Path) -> list[str]:
    """The names of the files that drizzle runs, in its order. It is empty if the folder is not drizzle's."""
    path = folder / _DRIZZLE_JOURNAL
    if not path.is_file():
        return []
    try:
        return [f"{entry.tag}.sql" for entry in msgspec.json.decode(read_migration(path), type=_DrizzleJournal).entries]
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path} is not a journal of drizzle's: {error}") from None


def _in_order(names: Collection[str], drizzle_order: list[str]) -> list[str]:
    return [name for name in drizzle_order if name in names] + sorted(
        set(names).difference(drizzle_order), key=_sort_key
    )


def _is_sql(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(_SQL)


def _undoes(name: str, beside: Collection[str]) -> bool:
    """Whether the file takes a migration back.

    `7_scale_down.sql` is a step forward, unless it stands beside the step that it takes back.
    """
    if match := _MAY_UNDO.fullmatch(name):
        stem, mark, suffix = match.groups("")
        return f"{stem}{mark}up{suffix}" in beside or stem + suffix in beside
    return bool(_UNDOES.fullmatch(name))


def _left_out(top: Path, named: Mapping[Path, Collection[str]], definitions: Collection[Path]) -> dict[Path, str]:
    """The files under `top` that may be migrations and are not applied, each with the reason.

    One file stands for a whole inner folder that is not `named`.
    """
    found: dict[Path, str] = {}
    for place, inner, names in os.walk(top):
        folder = Path(place)
        names.sort()
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        if folder == top:
            applied = named.get(top.resolve(), ())
            found |= {top / name: NOT_YQL for name in names if name not in applied and _may_be_program(name)}
        elif folder.resolve() not in named and (file := _first_migration(folder, names, definitions)):
            found[file] = "--schema does not name its folder"
            inner.clear()
    return found


def _may_be_program(name: str) -> bool:
    """Whether the file may be a migration in another language."""
    return bool(_NUMBERED.fullmatch(name)) and not _INERT.fullmatch(name) and not _is_sql(name)


def _first_migration(folder: Path, names: list[str], definitions: Collection[Path]) -> Path | None:
    for name in names:
        if _is_sql(name) and not _undoes(name, names) and (folder / name).resolve() not in definitions:
            return folder / name
    return None


def _sort_key(name: str) -> tuple[list[str | int], str]:
    """A key that compares the numbers in names by value: migration tools run 2_a.sql before 10_b.sql."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", name))], name
