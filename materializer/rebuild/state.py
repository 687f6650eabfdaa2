"""A rebuild as it is stored: what the user wants (`Control`) and how far its owner has got (`Rebuild`)."""

import enum

import attrs

from materializer.store.scripts import StoredDefinition
from materializer.verify.verifier import VerifyProgress

ATTRIBUTE = "ydbmv.rebuild"
"""On a shadow table, the identifier of its rebuild. On the view's table it shows that the swap has landed."""


class Phase(enum.StrEnum):
    QUEUED = "queued"
    COPYING = "copying"
    INDEXING = "indexing"
    VERIFYING = "verifying"
    READY = "ready"
    SWAPPING = "swapping"
    DONE = "done"
    CLEANING = "cleaning"
    FAILED = "failed"
    CANCELLED = "cancelled"


NEXT = {
    Phase.QUEUED: (Phase.COPYING, Phase.CLEANING),
    Phase.COPYING: (Phase.INDEXING, Phase.CLEANING),
    Phase.INDEXING: (Phase.VERIFYING, Phase.CLEANING),
    Phase.VERIFYING: (Phase.READY, Phase.CLEANING),
    Phase.READY: (Phase.SWAPPING, Phase.CLEANING),
    Phase.SWAPPING: (Phase.DONE, Phase.CLEANING),
    Phase.CLEANING: (Phase.FAILED, Phase.CANCELLED),
}
SHADOWED = (Phase.COPYING, Phase.INDEXING, Phase.VERIFYING, Phase.READY)
"""The phases in which the shadow gets every change."""


@attrs.frozen
class OldTable:
    name: str
    definition: StoredDefinition


@attrs.frozen
class Basis:
    """The live table as it was when the order was made, in YQL by name. It shows what has been altered since."""

    columns: dict[str, str]
    families: dict[str, str]
    indexes: dict[str, str]
    options: dict[str, str]


@attrs.frozen
class RebuildSpec:
    """What to build. A rollback has no `create` and no `basis`: its shadow is the old table.

    `shape` tells equal orders apart. `ttl` is set last, since rows would vanish under the verification.
    """

    definition: StoredDefinition
    shadow: str
    old: str
    shape: str
    checks_collisions: bool
    ttl: str | None
    create: str | None = None
    basis: Basis | None = None
    indexes: dict[str, str] = attrs.field(factory=dict)

    @property
    def is_rollback(self) -> bool:
        return self.create is None


@attrs.frozen
class SavedFeed:
    """`restore` is the statement that adds the feed, and `consumers` those that add each consumer."""

    name: str
    restore: str
    consumers: dict[str, str]


@attrs.frozen
class Rebuild:
    """`olds` are the tables that earlier swaps have put aside, and `discarded` those that are being dropped."""

    id: str
    order: RebuildSpec
    phase: Phase = Phase.QUEUED
    tally: VerifyProgress = VerifyProgress()
    feeds: tuple[SavedFeed, ...] = ()
    error: str | None = None
    olds: tuple[OldTable, ...] = ()
    discarded: tuple[str, ...] = ()

    @property
    def is_active(self) -> bool:
        return self.phase in NEXT

    def entering(self, phase: Phase) -> "Rebuild":
        if phase not in NEXT[self.phase]:
            raise ValueError(f"a rebuild cannot go from {self.phase} to {phase}")
        return attrs.evolve(self, phase=phase)


@attrs.frozen
class RebuildOptions:
    """`deadline` and `requested_at` are Unix time. `swap` overrides everything that could hold the swap back."""

    requested_at: float
    priority: int = 0
    rate: int | None = None
    deadline: float | None = None
    window: str | None = None
    paused: bool = False
    hold: bool = False
    recreate_feeds: bool = False
    swap: bool = False
    cancel: bool = False
