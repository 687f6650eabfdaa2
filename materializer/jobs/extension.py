"""What a layer above may add to a running handler: tables that are kept current beside its views."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Protocol

import attrs

from materializer.language.syntax import Input, View

if TYPE_CHECKING:
    from materializer.jobs.handler import RunningHandler
    from materializer.jobs.job import Job

Governor = Callable[[], Awaitable[float]]
"""Waits until a scan may read its next page, and gives its rate."""


@attrs.frozen
class Shadow:
    """A view that users do not know of. It is fed like the one it is `of`, and its faults are not the handler's."""

    view: View
    of: str
    inputs: tuple[Input, ...]
    governor: Governor


@attrs.frozen
class Additions:
    """The `pinned` views go on with the definitions that they were built from."""

    shadows: tuple[Shadow, ...] = ()
    pinned: frozenset[str] = frozenset()


class Extension(Protocol):
    """One for each job. Its methods are called only under the handler's lock, except the first."""

    async def is_changing_tables(self) -> bool:
        """Whether `prepare` has work to finish before the handler's tables can be judged."""

    async def finish_changing_tables(self) -> None:
        """One attempt at that work alone."""

    async def prepare(self) -> Additions:
        """One attempt, made at each start before anything is read or written."""

    async def reject(self, shadow: Shadow, reason: str) -> None:
        """This shadow cannot be run, and must not be among the next additions."""

    async def run(self, handler: "RunningHandler") -> None:
        """Runs beside the handler until it is cancelled."""

    async def refresh(self) -> None:
        """Returns once what is stored for the extension has taken effect."""


Extend = Callable[["Job"], Extension]
