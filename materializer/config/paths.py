"""The paths that settings name: where they are looked for, and how they are shown."""

import filecmp
import os
from pathlib import Path


def origin_of(file: Path | None) -> str:
    """What begins a message about a setting: the name of the configuration file, if there is one."""
    return f"{file}: " if file else ""


def resolve_path(key: str, path: Path, config_file: Path | None, warnings: list[str]) -> Path:
    """Looks for a relative path in the working folder, as the Java tool does, and then beside the configuration."""
    here = _absolute(path)
    beside = _absolute(config_file.parent / path) if config_file else here
    if not os.path.exists(beside):
        return here
    if not os.path.exists(here):
        return beside
    if not here.samefile(beside) and not _same_contents(here, beside):
        clash = "both exist" if here.is_dir() else "both exist and differ"
        warnings.append(
            f"{origin_of(config_file)}{key}: {here} and {beside} {clash}; the first, in the "
            "working folder, is used. Write an absolute path to choose"
        )
    return here


def _absolute(path: Path) -> Path:
    try:
        return path.absolute()
    except FileNotFoundError:  # A deploy may have removed the working folder.
        return path


def path_text(path: Path) -> str:
    """A path for a message: relative to the working folder, if it is inside it."""
    folder = _absolute(Path())
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _same_contents(first: Path, second: Path) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False
