"""`WarningLog`: the problems of the definitions, in the log."""

import math
from collections.abc import Collection, Hashable, Iterable

from materializer.logs import Throttle, log
from materializer.planning.findings import Finding


class WarningLog:
    """A log that has each warning once, however often a handler starts again."""

    def __init__(self) -> None:
        self._throttle = Throttle(seconds=math.inf)

    def write(self, subject: str, findings: Iterable[Finding], also: Collection[str] = ()) -> None:
        """Logs the warnings among these. `also` are the codes of notes that count as warnings."""
        for problem in (found.problem for found in findings):
            if problem.severity == "warning" or problem.code in also:
                self.write_once(f"{subject}: {problem}", (subject, problem.message))

    def write_once(self, line: str, gist: Hashable = None) -> None:
        """Logs a warning, unless one with the same `gist`, or else the same line, has been logged."""
        if self._throttle.lets_through(gist or line):
            log.warning("%s", line)
