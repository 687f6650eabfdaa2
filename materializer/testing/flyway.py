"""Which of Flyway's files `migrate` runs on an empty database, and in which order."""

import re
from collections.abc import Sequence
from pathlib import Path

Version = tuple[int, ...]

_VERSIONED = re.compile(r"([VUB])(\d+(?:[._]\d+)*)(?:__.*)?")
_CALLBACK = re.compile(
    r"((?:before|after)(?:Each)?(?:Migrate|Undo|Clean|Info|Validate|Baseline|Repair|Connect|Deploy|Repeatables"
    r"|Versioned|CreateSchema)[A-Za-z]*|createSchema)(?:__.*)?"
)
# The steps of `migrate`, with R for repeatable migrations. A callback that it repeats is run once.
_STEPS = (
    *("afterConnect", "beforeCreateSchema", "createSchema", "beforeValidate", "afterValidate", "beforeMigrate"),
    *("beforeEachMigrate", "B", "V", "afterVersioned", "beforeRepeatables", "R", "afterEachMigrate"),
    *("afterMigrateApplied", "afterMigrate"),
)


def owns(file: Path) -> bool:
    """Whether the file is named as one of Flyway's."""
    return _step(file) is not None


def in_order(files: Sequence[Path]) -> list[Path]:
    """The files that are run, in their order.

    Flyway's files make one history, in the place of the first of them. Other files keep their order.
    Folders that repeat a version cannot be of one history, so then each is its own.
    """
    versions = [_version(file) for file in files if _step(file) == "V"]
    is_one_history = len(set(versions)) == len(versions)
    groups: dict[Path | None, list[Path]] = {}
    for file in files:
        history = None if is_one_history else file.parent
        groups.setdefault(history if owns(file) else file, []).append(file)
    ordered: list[Path] = []
    for group in groups.values():
        ordered += _history(group) if owns(group[0]) else group
    return ordered


def _history(files: Sequence[Path]) -> list[Path]:
    """The files of one history that are run, in order. The latest baseline stands for every version up to its own."""
    baseline = max((_version(file) for file in files if _step(file) == "B"), default=None)

    def runs(file: Path) -> bool:
        if _step(file) == "B":
            return _version(file) == baseline
        if _step(file) == "V":
            return baseline is None or _version(file) > baseline
        return _step(file) in _STEPS

    def place(file: Path) -> tuple[int, Version, str]:
        return _STEPS.index(_step(file)), _version(file), file.stem.replace("_", " ")

    return sorted(filter(runs, files), key=place)


def _step(file: Path) -> str | None:
    """The prefix or the callback that the file is named for."""
    if match := _VERSIONED.fullmatch(file.stem) or _CALLBACK.fullmatch(file.stem):
        return match[1]
    return "R" if file.name.startswith("R__") else None


def _version(file: Path) -> Version:
    """The version in the file's name. 1.0 is the same version as 1."""
    match = _VERSIONED.fullmatch(file.stem)
    numbers = [int(number) for number in re.split(r"[._]", match[2])] if match else []
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)
