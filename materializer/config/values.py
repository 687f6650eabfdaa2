"""Readers that turn a setting, given as text or as a Python value, into a checked value."""

import enum
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

Reader = Callable[[object], Any]
_Choice = TypeVar("_Choice", bound=enum.Enum)

INT32_MAX = 2**31 - 1


class BadValue(Exception):
    """A reader's refusal. Its text says what to write instead, and never repeats the value, which may be secret."""


def verbatim(value: object) -> str:
    if not isinstance(value, str):
        raise BadValue("write text, in quotes")
    return value


def text(value: object) -> str:
    return verbatim(value).strip()


def path(value: object) -> Path:
    name = str(value) if isinstance(value, os.PathLike) else text(value)
    if "\0" in name:
        raise BadValue("write a file's path")
    return Path(name)


def boolean(value: object) -> bool:
    word = str(value).strip().lower()
    # `yes`, `on` and `1` are refused: they look true, but the Java tool read them as false.
    if word not in ("true", "false", "no", "off", "0"):
        raise BadValue("write true or false")
    return word == "true"


def integer(low: int, high: int = INT32_MAX) -> Callable[[object], int]:
    def read(value: object) -> int:
        if isinstance(value, str) and re.fullmatch(r"[+-]?[0-9]{1,20}", value.strip()):
            value = int(value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
            raise BadValue(f"write a whole number from {low} to {high}, in digits only")
        return value

    return read


def at_least(floor: int) -> Callable[[object], int]:
    """A whole number that is raised to `floor`, where the Java tool does not refuse a lower one."""
    return lambda value: max(floor, integer(-INT32_MAX - 1)(value))


def seconds(low: float) -> Callable[[object], float]:
    def read(value: object) -> float:
        if isinstance(value, str) and re.fullmatch(r"\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)", value.strip()):
            value = float(value)
        if not isinstance(value, int | float) or isinstance(value, bool) or not low <= value <= INT32_MAX:
            raise BadValue(f"write a number of seconds from {low:g} to {INT32_MAX}, such as 30 or 0.5")
        return float(value)

    return read


def choice(options: type[_Choice]) -> Callable[[object], _Choice]:
    def read(value: object) -> _Choice:
        word = value.name if isinstance(value, options) else str(value).strip().upper()
        if word not in options.__members__:
            raise BadValue(f"write one of {', '.join(options.__members__)}")
        return options[word]

    return read


def names(value: object) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, Collection) or isinstance(items, Mapping) or not all(isinstance(i, str) for i in items):
        raise BadValue("write names separated by commas, or a list of names")
    return tuple(dict.fromkeys(item.strip() for item in items if item.strip()))


def columns(value: object) -> tuple[str, ...]:
    if found := tuple(name.strip("`") for name in names(value)):
        return found
    raise BadValue("name at least one column")
