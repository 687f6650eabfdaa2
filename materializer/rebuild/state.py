"""A rebuild as it is stored: what the user wants (`RebuildOptions`) and how far its owner has got (`Rebuild`).

These classes are stored as JSON, so their fields keep their names. Where one is unclear, a property has a better one.
"""

import enum

import attrs

from materializer.store.scripts import StoredDefinition
from materializer.verify.verifier import VerifyProgress


class Phase(enum.StrEnum):
    """The step that a rebuild is at. One that is given up goes through CLEANING to FAILED or CANCELLED."""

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


NEXT_PHASES = {
    Phase.QUEUED: (Phase.COPYING, Phase.CLEANING),
    Phase.COPYING: (Phase.INDEXING, Phase.CLEANING),
    Phase.INDEXING: (Phase.VERIFYING, Phase.CLEANING),
    Phase.VERIFYING: (Phase.READY, Phase.CLEANING),
    Phase.READY: (Phase.SWAPPING, Phase.CLEANING),
    Phase.SWAPPING: (Phase.DONE, Phase.CLEANING),
    Phase.CLEANING: (Phase.FAILED, Phase.CANCELLED),
}
"""The phases that may follow each one. The last phases have no entry."""

SHADOWED = (Phase.COPYING, Phase.INDEXING, Phase.VERIFYING, Phase.READY)
"""The phases in which the shadow gets every change."""


@attrs.frozen
class OldTable:
    """A table that a swap has put aside, with the definition that it was built from."""

    name: str
    definition: StoredDefinition


@attrs.frozen
class TableBaseline:
    """The live table as it was when the rebuild was asked for, in YQL by name. It shows what has been altered since."""

    columns: dict[str, str]
    families: dict[str, str]
    indexes: dict[str, str]
    options: dict[str, str]


@attrs.frozen
class RebuildSpec:
    """What a rebuild is to build. A rollback has no `create` and no `basis`: its shadow is the old table.

    Attributes:
        shadow: The name of the table that is filled.
        old: The name that the swap gives to the live table.
        shape: A text that is equal for two requests that ask for the same table.
        checks_collisions: Whether to look for rows that have one key in the shadow.
        ttl: The shadow's TTL. It is set last, since rows would vanish under the verification.
        create: The statement that creates the shadow.
        indexes: By name, the statements that add the indexes which are built after the fill.
        fitted: The views that read this one, and that the same deploy changes to fit the new table.
    """

    definition: StoredDefinition
    shadow: str
    old: str
    shape: str
    checks_collisions: bool
    ttl: str | None
    create: str | None = None
    basis: TableBaseline | None = None
    indexes: dict[str, str] = attrs.field(factory=dict)
    fitted: tuple[str, ...] = ()

    @property
    def baseline(self) -> TableBaseline | None:
        return self.basis

    @property
    def is_rollback(self) -> bool:
        return self.create is None


@attrs.frozen
class SavedFeed:
    """A feed of the live table, which is dropped for the swap and added again after it.

    `restore` is the statement that adds the feed, and `consumers` those that add each consumer.
    """

    name: str
    restore: str
    consumers: dict[str, str]


@attrs.frozen
class Rebuild:
    """A view's latest rebuild, as far as its owner has got.

    Attributes:
        feeds: The live table's feeds, which are saved for the length of the swap.
        error: Why it was given up, unless it was cancelled.
        olds: The tables that swaps have put aside, oldest first.
        discarded: The names of the old tables that are being dropped.
    """

    id: str
    order: RebuildSpec
    phase: Phase = Phase.QUEUED
    tally: VerifyProgress = VerifyProgress()
    feeds: tuple[SavedFeed, ...] = ()
    error: str | None = None
    olds: tuple[OldTable, ...] = ()
    discarded: tuple[str, ...] = ()

    @property
    def spec(self) -> RebuildSpec:
        return self.order

    @property
    def verify_progress(self) -> VerifyProgress:
        return self.tally

    @property
    def is_active(self) -> bool:
        return self.phase in NEXT_PHASES

    def entering(self, phase: Phase) -> "Rebuild":
        """The same rebuild in its next phase."""
        if phase not in NEXT_PHASES[self.phase]:
            raise ValueError(f"a rebuild cannot go from {self.phase} to {phase}")
        return attrs.evolve(self, phase=phase)


@attrs.frozen
class RebuildOptions:
    """What the user asks of a rebuild, which commands may change while it runs.

    `deadline` and `requested_at` are Unix time. `swap` overrides everything that could hold the swap back.
    """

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
