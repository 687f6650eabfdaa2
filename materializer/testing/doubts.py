"""The ways in which the stand-in's tables may differ from the real ones."""

import re
from collections import defaultdict

import attrs

from materializer.errors import Position, Problem
from materializer.planning.findings import NOT_CHECKED, finding
from materializer.testing.tokens import PLACEHOLDER


@attrs.frozen
class Doubt:
    """`reason` is given for whatever depends on it. `problem` shows its source, and only once a view does."""

    reason: str
    problem: Problem | None = None

    @classmethod
    def of_skipped(cls, position: Position, what: str, why: str) -> "Doubt":
        problem = finding(NOT_CHECKED, position, f"not checked: {what}, because {why}").problem
        return cls(f"the statement at {position.file}:{position.line} could not be applied", problem)


@attrs.define
class TableDoubts:
    """What is unknown about one table.

    Attributes:
        whole: Why nothing is known of it.
        columns: Columns whose type, or very existence, is unknown.
        feeds: Feeds that the local server could not make.
        remarks: Clauses that were left out, and may matter to any view of the table. They stop no check.
        ttl: A TTL that was left out, which matters only on a view's own table.
        lost: The indexes and column families that were left out, which no view uses.
    """

    whole: Doubt | None = None
    columns: dict[str, Doubt] = attrs.Factory(dict)
    feeds: dict[str, Doubt] = attrs.Factory(dict)
    remarks: list[Doubt] = attrs.Factory(list)
    ttl: Doubt | None = None
    lost: set[str] = attrs.Factory(set)


@attrs.define
class Doubts:
    """`tables` are by path. `met` are the doubts that a view has turned out to depend on."""

    tables: defaultdict[str, TableDoubts] = attrs.Factory(lambda: defaultdict(TableDoubts))
    met: list[Doubt] = attrs.Factory(list)

    def add(self, path: str, doubt: Doubt) -> None:
        self.tables[path].whole = self.tables[path].whole or doubt

    def meet(self, doubt: Doubt) -> str:
        self.met.append(doubt)
        return doubt.reason


def may_name(written: str, path: str, database: str) -> bool:
    """Whether a path with placeholders, or an absolute one of an unknown database, may be `path` of `database`."""
    relative = path.removeprefix(f"{database}/")
    if written.startswith("/") and not written.startswith(f"{database}/"):
        segments = written.split("/")
        return any(_fits("/".join(segments[at:]), relative) for at in range(1, len(segments)))
    return _fits(written, path) or _fits(written, relative)


def _fits(written: str, path: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, PLACEHOLDER.split(written)[::2])), path))
