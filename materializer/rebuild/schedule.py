"""When a rebuild may work, and how fast. Values in, values out."""

import datetime
import re
import zoneinfo
from collections.abc import Iterable

import attrs

from materializer.errors import ConfigError
from materializer.rebuild.state import Phase, RebuildOptions

PAUSED, OUT_OF_TIME, HELD = "paused", "its duration has run out", "held until `rebuild swap`"

_WINDOW = re.compile(r"\s*(\d\d?):(\d\d)\s*-\s*(\d\d?):(\d\d)(?:\s+(\S+))?\s*")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_SLOWEST = 1 / 64


@attrs.frozen
class Window:
    """Minutes since midnight. One that ends before it starts runs over midnight."""

    start: int
    end: int
    zone: datetime.tzinfo

    @classmethod
    def parse(cls, text: str) -> "Window":
        match = _WINDOW.fullmatch(text)
        start, end = (int(match[at]) * 60 + int(match[at + 1]) for at in (1, 3)) if match else (0, 0)
        if not match or start == end or start >= 1440 or end > 1440 or max(int(match[2]), int(match[4])) > 59:
            raise ConfigError(
                f"A window is two different times and an optional zone, as in '01:00-05:00 Europe/Berlin', not {text!r}"
            )
        try:
            return cls(start, end, datetime.UTC if match[5] in (None, "UTC") else zoneinfo.ZoneInfo(match[5]))
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise ConfigError(f"There is no time zone {match[5]}: use a name such as Europe/Berlin") from None

    def holds(self, moment: float) -> bool:
        local = datetime.datetime.fromtimestamp(moment, self.zone)
        minute = local.hour * 60 + local.minute
        return self.start <= minute < self.end if self.start < self.end else not self.end <= minute < self.start


def parse_duration(value: str | float) -> float:
    """Seconds, from a number or from text such as `2h` or `1h30m`."""
    text = str(value).strip().lower()
    text += "s" * text[-1:].isdigit()
    parts = re.findall(r"(\d+(?:\.\d+)?)([smhd])", text)
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if not seconds or "".join(map("".join, parts)) != text:
        raise ConfigError(f"A duration is a positive time such as 90s, 30m, 2h or 1h30m, not {value!r}")
    return seconds


def hindrance(control: RebuildOptions, phase: Phase, now: float) -> str | None:
    """Why the user does not want this rebuild to work now."""
    if control.swap and phase is Phase.READY:
        return None
    if control.paused:
        return PAUSED
    if control.hold and phase is Phase.READY:
        return HELD
    if control.deadline is not None and now >= control.deadline:
        return OUT_OF_TIME
    if control.window and not Window.parse(control.window).holds(now):
        return f"outside its window, {control.window}"
    return None


@attrs.frozen
class Contender:
    """A rebuild that wants to work, and whose owner is alive."""

    view: str
    working: bool
    priority: int
    requested_at: float


def may_work(view: str, contenders: Iterable[Contender], limit: int) -> bool:
    """One that works is not interrupted. Free places go by priority, highest first, then by age."""
    order = sorted(contenders, key=lambda each: (not each.working, -each.priority, each.requested_at, each.view))
    return view in [each.view for each in order[:limit]]


def next_share(share: float, lag: float, most_lag: float) -> float:
    """The share of its rate that a rebuild may use, from one second to the next."""
    return max(_SLOWEST, share / 2) if lag > most_lag else min(1.0, share * 1.25)
