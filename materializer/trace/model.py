"""`Trace`: what has been found out about one key."""

import enum
from typing import NamedTuple

import attrs

from materializer.database import Key
from materializer.planning.plan import ViewPlan
from materializer.trace.reading import Row


class Fate(enum.Enum):
    """What the query does with some source rows."""

    LEFT_OUT = enum.auto()
    UNTOLD = enum.auto()
    TAKEN = enum.auto()
    ABSENT = enum.auto()


class Sighting(NamedTuple):
    """Some joined source rows, the main one of them, and their fate in the step of this `depth`.

    One SELECT may be kept as several parts. `part` tells which saw the rows, and `select` where that comes from.
    """

    fate: Fate
    rows: str
    reason: str
    depth: int
    main: str = ""
    part: object = None
    select: object = None


@attrs.define
class Trace:
    """It grows while the key is followed, so that an error leaves what was found before it.

    Attributes:
        given: The view rows that the query gives. None if they could not be computed, for the reason in `failure` if
            the query itself fails, or else in `caveats`.
        stored: The view's rows. None if they could not be told.
        caveats: Why `given` or `stored` may not be the whole truth.
        is_used: For a source row, whether it goes into any row of the view.
        keys: By step, the keys of its table that the view's rows depend on.
        units: By route and unit, the words for each unit that they depend on.
    """

    sightings: list[Sighting] = attrs.field(factory=list)
    given: list[Row] | None = None
    stored: list[Row] | None = None
    failure: str | None = None
    caveats: dict[str, None] = attrs.field(factory=dict)
    is_used: bool = False
    keys: dict[ViewPlan, set[Key]] = attrs.field(factory=dict)
    units: dict[tuple[str, Key], str] = attrs.field(factory=dict)
