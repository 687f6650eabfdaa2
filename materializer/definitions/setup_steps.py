"""From problems to the DDL that mends them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from materializer.errors import DefinitionError
from materializer.planning.findings import Finding

_FEED_CODES = ("missing-feed", "missing-consumer")


class SetupStep(NamedTuple):
    """A statement, and the destination to run it in. None is the main database."""

    destination: str | None
    statement: str

    def __str__(self) -> str:
        return f"-- in the destination {self.destination}\n{self.statement}" if self.destination else self.statement


def check_mendable(findings: Iterable[Finding]) -> None:
    """Raises DefinitionError if something is wrong that no DDL mends."""
    if hopeless := [each.problem for each in findings if each.is_error and not each.ddl]:
        raise DefinitionError(hopeless)


def setup_steps(findings: Sequence[Finding], *, feeds_only: bool = False) -> list[SetupStep]:
    """The steps that mend these findings, each once. It raises DefinitionError if none would be enough."""
    if feeds_only:
        findings = [each for each in findings if each.view is None]
    check_mendable(findings)
    if feeds_only:
        findings = [each for each in findings if each.problem.code in _FEED_CODES]
    return list(dict.fromkeys(SetupStep(each.destination, statement) for each in findings for statement in each.ddl))
