"""When a rebuild may work, and how fast. Values in, values out."""

import datetime
import re
import zoneinfo
from collections.abc import Collection, Iterable, Mapping

import attrs

from materializer.errors import ConfigError
from materializer.rebuild.state import Phase, RebuildOptions
from materializer.rebuild.table import RebuildRow

PAUSED = "paused"
OUT_OF_TIME = "its duration has run out"
HELD = "held until `rebuild swap`"
QUEUED = "waiting for its turn"
SLOWED = "slowed, because the live views lag"

_WINDOW = re.compile(r"\s*(\d\d?):(\d\d)\s*-\s*(\d\d?):(\d\d)(?:\s+(\S+))?\s*")
_SECONDS_BY_SUFFIX = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_MINUTES_A_DAY = 1440
_SMALLEST_SHARE = 1 / 64
_ALIVE_SECONDS = 15
"""A rebuild whose row was not written for this long is taken to have no owner."""


@attrs.frozen
class Window:
    """The hours of each day in which a rebuild may work.

    `start` and `end` are minutes since midnight. A window that ends before it starts runs over midnight.
    """

    start: int
    end: int
    zone: datetime.tzinfo

    @classmethod
    def parse(cls, text: str) -> "Window":
        match = _WINDOW.fullmatch(text)
        if match is None or (minutes := _start_and_end(match)) is None:
            raise ConfigError(
                f"A window is two different times and an optional zone, as in '01:00-05:00 Europe/Berlin', not {text!r}"
            )
        zone = match[5]
        try:
            return cls(*minutes, datetime.UTC if zone in (None, "UTC") else zoneinfo.ZoneInfo(zone))
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise ConfigError(f"There is no time zone {zone}: use a name such as Europe/Berlin") from None

    def holds(self, moment: float) -> bool:
        local = datetime.datetime.fromtimestamp(moment, self.zone)
        minute = local.hour * 60 + local.minute
        if self.start < self.end:
            return self.start <= minute < self.end
        return minute >= self.start or minute < self.end


def _start_and_end(match: re.Match[str]) -> tuple[int, int] | None:
    """A window's minutes since midnight, if they are two different times of day."""
    start_hour, start_minute, end_hour, end_minute = map(int, match.group(1, 2, 3, 4))
    start = start_hour * 60 + start_minute
    end = end_hour * 60 + end_minute
    if start == end or start >= _MINUTES_A_DAY or end > _MINUTES_A_DAY or max(start_minute, end_minute) > 59:
        return None
    return start, end


def parse_duration(value: str | float) -> float:
    """Seconds, from a number or from text such as `2h` or `1h30m`."""
    text = str(value).strip().lower()
    if text[-1:].isdigit():
        text += "s"
    parts = re.findall(r"(\d+(?:\.\d+)?)([smhd])", text)
    seconds = sum(float(number) * _SECONDS_BY_SUFFIX[suffix] for number, suffix in parts)
    if not seconds or "".join(map("".join, parts)) != text:
        raise ConfigError(f"A duration is a positive time such as 90s, 30m, 2h or 1h30m, not {value!r}")
    return seconds


def reason_to_wait(options: RebuildOptions, phase: Phase, now: float) -> str | None:
    """Why the user does not want this rebuild to work now, if they do not."""
    if options.swap and phase is Phase.READY:
        return None
    if options.paused:
        return PAUSED
    if options.hold and phase is Phase.READY:
        return HELD
    if options.deadline is not None and now >= options.deadline:
        return OUT_OF_TIME
    if options.window and not Window.parse(options.window).holds(now):
        return f"outside its window, {options.window}"
    return None


@attrs.frozen
class Contender:
    """A rebuild that wants to work, and whose owner is alive."""

    view: str
    working: bool
    priority: int
    requested_at: float


def contenders_among(rows: Mapping[str, RebuildRow], own_paths: Collection[str], now: float) -> list[Contender]:
    """The rebuilds that want a place. Those at `own_paths` are known to be alive, however old their rows are."""
    return [
        Contender(path, row.working, row.options.priority, row.options.requested_at)
        for path, row in rows.items()
        if row.rebuild.is_active
        and (row.age < _ALIVE_SECONDS or path in own_paths)
        and not reason_to_wait(row.options, row.rebuild.phase, now)
    ]


def may_work(view: str, contenders: Iterable[Contender], limit: int) -> bool:
    """Whether a view's rebuild has one of the places.

    One that works is not interrupted. Free places go by priority, highest first, then by age.
    """
    queue = sorted(contenders, key=lambda each: (not each.working, -each.priority, each.requested_at, each.view))
    return view in [each.view for each in queue[:limit]]


def next_share(share: float, lag: float, most_lag: float) -> float:
    """The share of its rate that a rebuild may use, from one second to the next."""
    if lag > most_lag:
        return max(_SMALLEST_SHARE, share / 2)
    return min(1.0, share * 1.25)
