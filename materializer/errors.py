"""Every error that the library raises, and the located problems that some of them carry."""

from collections.abc import Iterable, Sequence
from typing import Literal

import attrs


@attrs.frozen(order=True)
class Position:
    """A place in a definitions file.

    Attributes:
        file: The file's name.
        line: The line, counted from 1.
        column: The column, counted from 1.
        source_line: The text of that line.
    """

    file: str
    line: int
    column: int
    source_line: str = attrs.field(default="", eq=False, repr=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def excerpt(self, width: int = 120) -> str:
        """Gives the source line, with a caret under the place.

        Args:
            width: A longer line is cut to so many characters around the place.
        """
        start = max(0, min(self.column - 1 - width // 2, len(self.source_line) - width))
        shown = "".join(c if c.isprintable() else " " for c in self.source_line[start : start + width])
        return f"{shown.rstrip()}\n{' ' * (self.column - 1 - start)}^"


@attrs.frozen
class Problem:
    """An error, a warning or a note about the definitions. `str()` shows it with its source line and a caret.

    Attributes:
        code: The kind of problem. Codes do not change between releases.
        severity: `error`, `warning` or `note`.
        position: Where it is, if it has a place.
        message: What is wrong.
        fix: The DDL that mends it, or advice.
        view: The view that it concerns, if any.
    """

    code: str
    severity: Literal["error", "warning", "note"]
    position: Position | None
    message: str
    fix: str | None = None
    view: str | None = attrs.field(default=None, eq=False, kw_only=True)

    def __str__(self) -> str:
        place = f"{self.position}: " if self.position else ""
        lines = [f"{place}{self.severity}: {self.message} [{self.code}]"]
        if self.position and self.position.source_line:
            lines += [f"    {line}" for line in self.position.excerpt().split("\n")]
        if self.fix:
            lines.append("  fix: " + self.fix.replace("\n", "\n       "))
        return "\n".join(lines)


class MaterializerError(Exception):
    """The base of all our errors. Its text names the cause and, where there is one, the fix."""


class ConfigError(MaterializerError):
    """A setting, an argument, or a file that a setting names, is wrong."""


class DefinitionError(MaterializerError):
    """The definitions do not parse, or do not fit the database.

    Attributes:
        problems (tuple[Problem, ...]): What is wrong, and where.
    """

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class DatabaseError(MaterializerError):
    """YDB could not be reached, or refused a request.

    Attributes:
        status (str): YDB's name for the outcome, such as `UNAVAILABLE`.
    """

    def __init__(self, message: str, status: str = "") -> None:
        super().__init__(message)
        self.status = status


class WaitTimeoutError(MaterializerError, TimeoutError):
    """A wait ran out of time. Its text says what was in the way. It is also a `TimeoutError`."""


def as_one_error(errors: Sequence[MaterializerError]) -> MaterializerError | None:
    """One error with all the problems among these, or else the first of them."""
    problems = [each for error in errors if isinstance(error, DefinitionError) for each in error.problems]
    return DefinitionError(dict.fromkeys(problems)) if problems else next(iter(errors), None)


def printable(text: str) -> str:
    """One line that cannot drive a terminal: what does not print, such as ESC or a newline, is spelt as in Python."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(value: object) -> str:
    """The same for a message that may have several lines."""
    return "\n".join(map(printable, str(value).replace("\t", " ").split("\n")))


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in `1 row` and `1,200 rows`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
