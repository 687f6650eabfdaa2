"""What `doctor` has found."""

import enum

import attrs

from materializer.errors import printable


class Outcome(enum.StrEnum):
    """How a probe has ended."""

    PASSED = "passed"
    FAILED = "failed"
    WARNING = "warning"
    SKIPPED = "skipped"


def _one_line(text: str) -> str:
    """One line that cannot drive a terminal, whatever the server has put into it."""
    return printable(" ".join(text.split()))


@attrs.frozen
class ProbeResult:
    """The result of one of `doctor`'s trials of the server.

    Attributes:
        name: The probe's name.
        outcome: `passed`, `failed`, `warning` or `skipped`.
        detail: What it saw. For a failure, also what that means and what to do.
    """

    name: str
    outcome: Outcome
    detail: str = attrs.field(converter=_one_line)


@attrs.frozen
class DoctorReport:
    """The result of `doctor`.

    Attributes:
        version: The server's version, or `None` if it does not tell.
        probes: The result of each probe.
    """

    version: str | None = attrs.field(converter=attrs.converters.optional(_one_line))
    probes: tuple[ProbeResult, ...]

    @property
    def ok(self) -> bool:
        """Whether no probe has failed."""
        return all(probe.outcome is not Outcome.FAILED for probe in self.probes)
