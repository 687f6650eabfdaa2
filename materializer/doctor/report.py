"""What `doctor` has found."""

import enum

import attrs


class Outcome(enum.StrEnum):
    """How a probe has ended."""

    PASSED = "passed"
    FAILED = "failed"
    WARNING = "warning"
    SKIPPED = "skipped"


def printable(text: str) -> str:
    """One line that cannot drive a terminal, whatever the server has put into it."""
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in " ".join(text.split()))


@attrs.frozen
class ProbeResult:
    """What one probe saw. The `detail` of a failure goes on to say what that means, and what to do."""

    name: str
    outcome: Outcome
    detail: str = attrs.field(converter=printable)


@attrs.frozen
class DoctorReport:
    """The results of all the probes. `version` is the server's, or None if it does not tell."""

    version: str | None = attrs.field(converter=attrs.converters.optional(printable))
    probes: tuple[ProbeResult, ...]

    @property
    def ok(self) -> bool:
        return all(probe.outcome is not Outcome.FAILED for probe in self.probes)
