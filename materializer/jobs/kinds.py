"""What a kind of job gives `Job`, which sees to its lock, its restarts, its pauses and its reports."""

import abc
import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import attrs

from materializer.errors import ConfigError
from materializer.language.syntax import Input
from materializer.planning.schema import Table
from materializer.store.requests import Reply, Request


class Mode(enum.Enum):
    """Why a process runs a job."""

    SERVICE = enum.auto()
    """It is the process's own, and its file's definitions are proposed."""
    COMMAND = enum.auto()
    """It runs for the length of a command, since nobody else runs it, and adopts no changed file."""
    WRITES_ONLY = enum.auto()
    """The same, but it reads no feed, runs no scan and is never paused: it only writes what it is asked to."""


@attrs.frozen
class Activity:
    """What a job is busy with, for `status`.

    `unadopted` says, by view, why its file's definition does not run, and `unfit`, by fingerprint, why one failed.
    """

    queued: int = 0
    fan_outs: tuple[str, ...] = ()
    unadopted: dict[str, str] = attrs.field(factory=dict)
    unfit: dict[str, str] = attrs.field(factory=dict)


class ConsumedFeed(NamedTuple):
    """A feed whose lag is a job's. `table` spares describing it."""

    item: Input
    consumer: str
    table: Table | None = None


class Work(Protocol):
    """One run of a job, from a start until it fails or is cancelled."""

    async def run(self, started: Callable[[], None]) -> None:
        """Calls `started` once it takes requests, and never returns."""


W = TypeVar("W", bound=Work)


class JobKind(Protocol[W]):
    """One job's own part. A kind subclasses this, and writes the abstract methods and whichever others it needs.

    Where a method takes `work`, None means that the job is not running just now.
    """

    can_share: bool = False

    @abc.abstractmethod
    async def open(self) -> W:
        """One attempt at a start, made under the job's lock. After any failure, another follows."""

    @abc.abstractmethod
    def feeds(self, work: W | None) -> Sequence[ConsumedFeed]:
        """The feeds whose lag is measured."""

    async def serve(self, work: W, request: Request) -> Reply:
        """Does what is asked, which may be asked twice. Pauses never get here."""
        raise ConfigError(f"This job takes no request to {request.action}")

    async def share(self, started: Callable[[], None]) -> None:
        """If it `can_share`, does part of the work of an owner in another process, until that fails."""
        return

    async def is_changing_tables(self) -> bool:
        """Whether a change to its tables was cut short, so that they cannot be judged, nor left so for a pause."""
        return False

    async def finish_changing_tables(self) -> None:
        """One attempt to finish that change alone."""
        return

    def activity(self, work: W) -> Activity:
        return Activity()

    async def publish_metrics(self, work: W | None) -> None:
        """Sets the gauges that only an owner speaks for."""
        return

    def withdraw_metrics(self) -> None:
        """Undoes that, when the lock is lost."""
        return

    def note_standing_by(self) -> None:
        """Is told, before a start, that the job has waited for its lock or was paused. What it saw before is old."""
        return

    def note_start(self, work: W) -> None:
        """Is told that this work has started."""
        return

    def note_failure(self) -> None:
        """Is told that a run has failed, so that the next start trusts nothing which it remembers."""
        return
