"""What rebuilds know of the job that they run in, and what they ask of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import attrs

from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.inspection import Inspector
from materializer.feeds.barriers import Barriers
from materializer.language.syntax import Definitions, Input, View
from materializer.views.host import ViewHost
from materializer.views.running import OwnedView
from materializer.views.scanner import RateSource


@attrs.frozen
class HandlerHost:
    """A handler's job, as its starts and its rebuilds see it.

    `definitions` are its file's. `lag` gives the latest lag of its views, in seconds.
    """

    views: ViewHost
    inspector: Inspector
    barriers: Barriers
    definitions: Definitions
    lag: Callable[[], float]


class LiveHandler(Protocol):
    """The running handler that feeds the shadows, which are among its `views`."""

    @property
    def plan(self) -> HandlerPlan: ...

    @property
    def views(self) -> Mapping[str, OwnedView]: ...

    async def finish_deferred_work(self, views: Sequence[OwnedView]) -> None: ...


@attrs.frozen
class Shadow:
    """A rebuild's new table, as a view that users do not know of.

    It is fed like the view that it is `of`, and its faults are not the handler's.
    """

    view: View
    of: str
    inputs: tuple[Input, ...]
    rate_source: RateSource


@attrs.frozen
class ActiveRebuilds:
    """What a handler's start allows for: `shadows` to feed, and `pinned` views that keep their built definitions.

    `were_any` is set also if a rebuild has only just ended.
    """

    shadows: tuple[Shadow, ...] = ()
    pinned: frozenset[str] = frozenset()
    were_any: bool = False
