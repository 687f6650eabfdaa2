"""Definitions that are spread over the `.sql` files of a folder."""

import os
from pathlib import Path
from typing import NoReturn

from materializer.config.files import MAX_DEFINITIONS_BYTES, decode_text, read_bytes
from materializer.errors import ConfigError

# Besides hidden files, editors' locks and swap files begin so. Their backups have other suffixes.
_SKIPPED_PREFIXES = (".", "~$")
_UNREADABLE_IN_A_VOLUME = "lost+found"
_MOST_READINGS = 3


def sql_files(folder: Path) -> list[Path]:
    """The `.sql` files at any depth, sorted by path. Links are followed, and what several lead to is taken once."""
    visited: set[str] = set()
    found: list[Path] = []
    for place, inner, names in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        if (real := os.path.realpath(place)) in visited:
            inner.clear()
            continue
        visited.add(real)
        inner[:] = sorted(filter(_counts, inner))
        found += [Path(place, name) for name in names if _counts(name) and name.lower().endswith(".sql")]
    if not found:
        raise ConfigError(
            f"the folder {folder} holds no .sql file: write the definitions in one, or name another file or folder"
        )
    by_target: dict[str, Path] = {}
    for file in sorted(found, key=lambda each: each.parts):
        by_target.setdefault(os.path.realpath(file), file)
    return list(by_target.values())


def _counts(name: str) -> bool:
    return not name.startswith(_SKIPPED_PREFIXES) and name != _UNREADABLE_IN_A_VOLUME


def _refuse_folder(error: OSError) -> NoReturn:
    """To pass over a folder would make its views look removed."""
    raise ConfigError(f"cannot read the definitions folder {error.filename}: {error.strerror}; check its permissions")


def read_folder(folder: Path) -> dict[Path, str]:
    """The text of each of the folder's `sql_files`.

    Kubernetes updates a ConfigMap by turning one link to a new copy of all files. If that happens meanwhile, they are
    read again: a mix of two versions is something that nobody wrote.
    """
    for _ in range(_MOST_READINGS):
        targets = _targets(folder)
        try:
            texts = _read_files(folder, list(targets))
        except ConfigError:
            if _targets(folder) == targets:
                raise
        else:
            if _targets(folder) == targets:
                return texts
    raise ConfigError(f"the files in {folder} keep changing while they are read: try again")


def _targets(folder: Path) -> dict[Path, str]:
    return {file: os.path.realpath(file) for file in sql_files(folder)}


def _read_files(folder: Path, files: list[Path]) -> dict[Path, str]:
    texts: dict[Path, str] = {}
    size = 0
    for file in files:
        if os.path.exists(file) and not file.is_file():  # To open a pipe would wait for ever.
            raise ConfigError(f"{file} is not a regular file: take it out of the definitions folder")
        data = read_bytes(file, "definitions", MAX_DEFINITIONS_BYTES)
        size += len(data)
        if size > MAX_DEFINITIONS_BYTES:
            raise ConfigError(
                f"{folder}: the .sql files of a definitions folder may be at most {MAX_DEFINITIONS_BYTES // 2**20} MiB "
                "together; check that it is the right folder"
            )
        texts[file] = decode_text(data, file)
    return texts
