"""The ways in which the local server's tables may differ from the real ones."""

import re
from collections import defaultdict

import attrs

from materializer.errors import Position, Problem
from materializer.planning.findings import NOT_CHECKED, finding
from materializer.testing.tokens import PLACEHOLDER


@attrs.frozen
class Unknown:
    """One thing that is not known of the real schema.

    Attributes:
        reason: The cause to give for each check that depends on it.
        problem: A report of its source, which is shown only if a view depends on it.
    """

    reason: str
    problem: Problem | None = None

    @classmethod
    def of_skipped(cls, position: Position, what: str, why: str) -> "Unknown":
        """What a statement or a clause leaves unknown by being left out."""
        problem = finding(NOT_CHECKED, position, f"not checked: {what}, because {why}").problem
        return cls(f"the statement at {position.file}:{position.line} could not be applied", problem)

    @classmethod
    def of_refused(cls, position: Position) -> "Unknown":
        """What a statement with a mistake leaves unknown. The mistake is reported on its own."""
        return cls(f"the statement at {position.file}:{position.line} was refused")


@attrs.define
class TableUnknowns:
    """What is unknown about one table.

    Attributes:
        whole: Why nothing is known of it.
        columns: Columns whose type, or very existence, is unknown.
        feeds: Feeds that the local server could not make.
        remarks: Clauses that were left out, and may matter to any view of the table. They stop no check.
        ttl: A TTL that was left out, which matters only on a view's own table.
        lost: The indexes and column families that were left out, which no view uses.
    """

    whole: Unknown | None = None
    columns: dict[str, Unknown] = attrs.Factory(dict)
    feeds: dict[str, Unknown] = attrs.Factory(dict)
    left_out_clauses: list[Unknown] = attrs.Factory(list)
    ttl: Unknown | None = None
    left_out_names: set[str] = attrs.Factory(set)


@attrs.define
class Unknowns:
    """All that is unknown of one database. `tables` are by path. `met` are those that a view depends on."""

    tables: defaultdict[str, TableUnknowns] = attrs.Factory(lambda: defaultdict(TableUnknowns))
    met: list[Unknown] = attrs.Factory(list)

    def add(self, path: str, unknown: Unknown) -> None:
        """Marks a whole table as unknown. The first reason holds."""
        self.tables[path].whole = self.tables[path].whole or unknown

    def meet(self, unknown: Unknown) -> str:
        """Notes that a view depends on it, and returns its reason."""
        self.met.append(unknown)
        return unknown.reason


def may_name(written: str, path: str, database: str) -> bool:
    """Whether a path with placeholders, or an absolute one of an unknown database, may be `path` of `database`."""
    relative = path.removeprefix(f"{database}/")
    if written.startswith("/") and not written.startswith(f"{database}/"):
        segments = written.split("/")
        return any(_fits("/".join(segments[at:]), relative) for at in range(1, len(segments)))
    return _fits(written, path) or _fits(written, relative)


def _fits(written: str, path: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, PLACEHOLDER.split(written)[::2])), path))
