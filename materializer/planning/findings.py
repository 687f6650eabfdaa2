"""Problems as the checks collect them, with the DDL that `setup` runs to mend some."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from typing import Literal

import attrs

from materializer.errors import Position, Problem

ERRORS = (
    "ambiguous-column",
    "bad-column-name",
    "bad-expression",
    "bad-grouping",
    "bad-literal",
    "bad-migration",
    "bad-view-setting",
    "cannot-recompute",
    "empty-handler",
    "feed-unusable",
    "foreign-table",
    "history-lost",
    "history-miscounted",
    "illegal-join",
    "join-on-expression",
    "join-type-mismatch",
    "join-without-equality",
    "key-not-output",
    "key-too-short",
    "missing-consumer",
    "missing-feed",
    "missing-group-index",
    "missing-view-column",
    "missing-view-table",
    "no-view-key",
    "query-refused",
    "reserved-alias",
    "shared-mode-impossible",
    "shared-view",
    "too-complex",
    "type-mismatch",
    "unknown-column",
    "unknown-table",
    "volatile-condition",
)
BROKEN_PROMISES = (
    "assumed-one-to-one",
    "duplicate-key",
    "lock-collision",
    "missing-input",
    "shared-consumer",
    "unknown-handler",
    "unknown-ownership",
    "unused-view",
    "unwatched-subquery",
    "unwritten-column",
    "view-cycle",
    "view-ttl",
    "volatile-expression",
    "window-function",
)
"""Warnings under which a view may never come to equal its query."""
OTHER_WARNINGS = (
    "async-index",
    "column-table",
    "definition-pending",
    "feed-few-partitions",
    "feed-near-limit",
    "feed-rare-barriers",
    "feed-without-old-images",
    "grouped-partners",
    "join-on-constants",
    "loose-conversion",
    "missing-helper-table",
    "missing-index",
    "missing-view-index",
    "null-into-not-null",
    "outdated-names",
    "overlap-needs-scan",
    "recomputed-aggregate",
    "skip-deletes-removed",
    "source-ttl",
    "table-scan",
    "unused-feed-setting",
    "unused-input",
    "unused-view-setting",
)
"""Warnings that `--strict` lets pass: costs, and settings or definitions that have no effect."""
NOTES = (
    "batch-sweep",
    "batch-without-images",
    "feed-without-barriers",
    "partial-key",
    "parts-overlap",
    "recomputed-groups",
    "whole-partition",
)
NOT_CHECKED = "not-checked"
APPLY_OR = "run `materializer apply`, or:"
"""How the fix starts if DDL is all that it takes."""

SEVERITIES: dict[str, Literal["error", "warning", "note"]] = {
    **dict.fromkeys(ERRORS, "error"),
    **dict.fromkeys((*BROKEN_PROMISES, *OTHER_WARNINGS, NOT_CHECKED), "warning"),
    **dict.fromkeys(NOTES, "note"),
}


@attrs.frozen
class Finding:
    """A problem, with what `setup` needs to mend it.

    `ddl` creates what is missing, in the database `destination`. `view` is the view at fault, if one is.
    """

    problem: Problem
    view: str | None = None
    ddl: tuple[str, ...] = ()
    destination: str | None = None

    @property
    def is_error(self) -> bool:
        return self.problem.severity == "error"


def finding(
    code: str,
    position: Position,
    message: str,
    fix: str | None = None,
    *,
    ddl: Iterable[str] = (),
    destination: str | None = None,
) -> Finding:
    statements = tuple(ddl)
    if statements:
        fix = "\n".join([APPLY_OR, *statements])
    return Finding(Problem(code, SEVERITIES[code], position, message, fix), None, statements, destination)


def stops_planning(findings: Iterable[Finding]) -> bool:
    """Whether one is an error that `setup` cannot mend, or something that the offline check cannot know."""
    return any((each.is_error and not each.ddl) or each.problem.code == NOT_CHECKED for each in findings)


def of_view(name: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    return (attrs.evolve(each, view=name, problem=attrs.evolve(each.problem, view=name)) for each in findings)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a space before it, or nothing."""
    by_lower = {each.lower(): each for each in known if each != name}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""


def listed(names: Iterable[str]) -> str:
    return f"({', '.join(names)})"


def suggestion_or_choices(name: str, known: Collection[str], plural: str) -> str:
    """A sentence that offers the nearest known name or else lists them all, with a space before it."""
    return suggestion(name, known) or f" The {plural} are: {', '.join(known) or 'none'}."
