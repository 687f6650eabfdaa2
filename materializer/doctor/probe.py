"""What a probe is, and how it reports."""

import collections
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator

import anyio
import attrs

from materializer.database import Key, TransientError, key_text
from materializer.database.row_faults import is_surely_a_rows_fault
from materializer.doctor.scratch import Scratch
from materializer.errors import DatabaseError

DO_NOT_RELY = "Do not rely on views on this server, and report this output to the materializer's maintainers."
_EXAMPLES = 3


@attrs.frozen
class Probe:
    """One thing to try. `run` returns what it saw, or raises. After a passing error of the server it is run again.

    `meaning` says what a failure means for the user, and what to do. If the probe that it `needs` fails, this one is
    skipped, since it could only fail for the same reason and give the wrong advice. One that `is_slow` is started
    early, so that the run does not end with it alone.
    """

    name: str
    run: Callable[[Scratch], Awaitable[str]]
    meaning: str
    needs: "Probe | None" = None
    is_slow: bool = False


class Failed(Exception):
    """A probe's finding that the server does not do what the engine relies on. A `meaning` replaces the probe's own."""

    def __init__(self, seen: str, meaning: str | None = None) -> None:
        super().__init__(seen)
        self.meaning = meaning


class Warned(Exception):
    """Something that the user should know, and that breaks no guarantee."""


class Skipped(Exception):
    """A probe's finding that there is nothing to try on this server."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def expect_rows(what: str, found: Iterable[Key], expected: Iterable[Key]) -> None:
    """Fails the probe unless the rows are the expected ones, in any order."""
    present = collections.Counter(found)
    wanted = collections.Counter(expected)
    complaints = [
        f"{kind} {', '.join(map(key_text, list(rows)[:_EXAMPLES]))}"
        for kind, rows in (("missing", wanted - present), ("unexpected", present - wanted))
        if rows
    ]
    expect(not complaints, f"Wrong {what}: {'; '.join(complaints)}")


async def expect_rows_fault(read: Awaitable[object], what: str, reason: str) -> None:
    """Fails the probe unless the read fails as it must for one row to be parked, and gives this reason."""
    try:
        await read
    except TransientError:
        raise
    except DatabaseError as error:
        expect(is_surely_a_rows_fault(error), f"{what} has a status that is not taken for a row's fault: {error}")
        expect(reason in str(error), f"{what} is reported without its reason: {error}")
    else:
        raise Failed(f"{what} gave a row")


@contextlib.contextmanager
def waiting(scratch: Scratch, otherwise: str) -> Iterator[None]:
    """Fails the probe unless the block ends in the time that a server gets to do something."""
    seconds = scratch.limits.wait_seconds
    with anyio.move_on_after(seconds) as scope:
        yield
    expect(not scope.cancelled_caught, f"{otherwise} within {seconds:g} s")


def is_lacking(error: DatabaseError) -> bool:
    """Whether a refusal of DDL may mean that this release lacks a feature. Releases differ in the status."""
    refusals = ("GENERIC_ERROR", "BAD_REQUEST", "UNSUPPORTED", "SCHEME_ERROR", "PRECONDITION_FAILED")
    is_over_a_limit = "limit" in str(error).lower() and "exceeded" in str(error).lower()
    return not isinstance(error, TransientError) and error.status in refusals and not is_over_a_limit
