"""The text being parsed: positions in it, and the problems found so far."""

import bisect
import difflib
import itertools
from collections.abc import Iterable

import attrs

from materializer.errors import DefinitionError, Position, Problem
from materializer.language.limits import MAX_PROBLEMS

# A suggestion compares a name with every other, so only the first few are made.
_MAX_SUGGESTIONS = 10
_MAX_SHOWN = 60


class Script:
    """The text of some definitions, with the problems found so far in it and in the texts that go with it."""

    def __init__(self, text: str, file: str, problems: list[Problem]) -> None:
        # One kind of line end, so that a definition is the same on whichever system it was saved.
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._file = file
        self._lines = self.text.split("\n")
        self._starts = list(itertools.accumulate((len(line) + 1 for line in self._lines), initial=0))
        self._suggestions_left = _MAX_SUGGESTIONS
        self.problems = problems

    def position(self, index: int) -> Position:
        line = bisect.bisect_right(self._starts, index)
        return Position(self._file, line, index - self._starts[line - 1] + 1, self._lines[line - 1])

    def report(self, code: str, position: Position, message: str, fix: str | None = None) -> None:
        if len(self.problems) == MAX_PROBLEMS:
            more = Problem("too-many-problems", "note", None, f"only the first {MAX_PROBLEMS} problems are shown")
            raise DefinitionError([*self.failure().problems, more])
        self.problems.append(Problem(code, "error", position, message, fix))

    def take_problems(self, start: int) -> list[Problem]:
        """Withdraws the problems from this one on."""
        taken = self.problems[start:]
        del self.problems[start:]
        return taken

    def add_advice(self, number: int, advice: str) -> None:
        problem = self.problems[number]
        self.problems[number] = attrs.evolve(problem, fix=f"{problem.fix}\n{advice}" if problem.fix else advice)

    def failure(self) -> DefinitionError:
        return DefinitionError(sorted(self.problems, key=lambda problem: problem.position or self.position(0)))

    def did_you_mean(self, name: str, known: Iterable[str]) -> str | None:
        if not self._suggestions_left:
            return None
        self._suggestions_left -= 1
        return did_you_mean(name, known)


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    by_lower = {option.lower()[-_MAX_SHOWN:]: option for option in known}
    matches = difflib.get_close_matches(name.lower()[-_MAX_SHOWN:], by_lower, n=1, cutoff=0.7)
    return f"did you mean {back_quoted(by_lower[matches[0]])}?" if matches else None


def back_quoted(text: str) -> str:
    """User text for a message: short, on one line, in back quotes."""
    cut = "".join(c if c.isprintable() else " " for c in text[:_MAX_SHOWN])
    return f"`{cut}{'...' if len(text) > _MAX_SHOWN else ''}`"
