"""A view's scans as they are stored, and every change to them as a pure function."""

import math
from typing import Any

import attrs


@attrs.frozen
class Scan:
    """One pass over a view. For each of its steps, the stages are the sources of units and a search for extra rows.

    Attributes:
        needed: Whether the view may stay wrong without it.
        lazy: Whether it waits for its period, `job.dict.scan.seconds`.
        leftovers: Whether the tables may hold rows that no lane has written, so that extra ones are searched for.
        whole: Whether it covers all of the view, so that its end counts as a verification.
    """

    number: int
    reason: str
    needed: bool = True
    lazy: bool = False
    leftovers: bool = True
    whole: bool = True
    rate: int | None = None
    stage: int = 0
    cursor: str | None = None
    done: int = 0
    total: int = 0
    speed: float = 0


@attrs.frozen
class Scans:
    """The scan that is `running` and the one that is `pending` behind it. `issued` and `finished` are their numbers."""

    running: Scan | None = None
    pending: Scan | None = None
    stopped: bool = False
    filled: bool = True
    issued: int = 0
    finished: int = 0
    last_started_at: float = 0

    @property
    def waiting(self) -> list[Scan]:
        return [scan for scan in (self.running, self.pending) if scan]

    def awaits(self, number: int) -> bool:
        """Whether the scan of this number, or a later one in its place, is still to end."""
        return self.finished < number and any(scan.number >= number for scan in self.waiting)

    def will_fill_from(self, stage: int) -> bool:
        """Whether the view is not filled, and a scan that must come has read nothing from this stage on."""
        has_it_ahead = self.running and self.running.needed and self.running.stage < stage
        is_pending = self.pending and self.pending.needed and self.pending.stage <= stage and not self.pending.lazy
        return not self.filled and bool(has_it_ahead or (is_pending and not self.running))

    def asking(
        self,
        reason: str,
        *,
        needed: bool = True,
        lazy: bool = False,
        extra_rows: bool = True,
        rate: int | None = None,
        stage: int = 0,
    ) -> "Scans":
        """With one more request, for a scan from this stage on. It merges only into one that has read nothing yet."""
        if (old := self.pending) is None:
            scan = Scan(self.issued + 1, reason, needed, lazy, extra_rows, rate=rate)
        else:
            stage = min(stage, old.stage)
            scan = Scan(
                old.number,
                reason if old.lazy and not lazy else old.reason,
                needed=old.needed or needed,
                lazy=old.lazy and lazy,
                leftovers=old.leftovers or extra_rows,
                rate=rate or old.rate,
            )
        return attrs.evolve(self, pending=attrs.evolve(scan, stage=stage, whole=not stage), issued=scan.number)

    def starting(self, rate: int | None, *, join: bool) -> "Scans":
        """With an operator's scan. If it may `join`, or the scans were stopped, a whole one under way will do."""
        going = attrs.evolve(self, stopped=False)
        if (join or self.stopped) and self.running and self.running.whole and not self.pending:
            return going.changing(self.running.number, rate=rate or self.running.rate)
        return going.asking("it was asked for", needed=False, rate=rate)

    def stopping(self) -> "Scans":
        """Without the scans that were only asked for. A needed one keeps its place until it is started again."""
        running, pending = (scan if scan and scan.needed else None for scan in (self.running, self.pending))
        return attrs.evolve(self, running=running, pending=pending, stopped=bool(running or pending))

    def at_rate(self, rate: int | None) -> "Scans":
        running, pending = (scan and attrs.evolve(scan, rate=rate) for scan in (self.running, self.pending))
        return attrs.evolve(self, running=running, pending=pending)

    def beginning(self, total: int, now: float) -> "Scans":
        """With the next scan running, unless one is already, and with its estimated number of rows."""
        scans = self
        if self.running is None and self.pending and not self.stopped:
            scans = attrs.evolve(self, running=self.pending, pending=None, last_started_at=now)
        return scans.changing(scans.running.number, total=total) if scans.running else scans

    def changing(self, number: int, **fields: Any) -> "Scans":
        """With these fields in the running scan, if it is still the one of this number."""
        if self.running is None or self.running.number != number:
            return self
        return attrs.evolve(self, running=attrs.evolve(self.running, **fields))

    def finishing(self, number: int) -> "Scans":
        return attrs.evolve(self, running=None, filled=True, finished=number)

    def seconds_until_due(self, period: float, awaited: int, now: float) -> float:
        """How long until a scan is to run. A lazy one waits for its period, unless it is `awaited` by its number."""
        if self.stopped or not self.waiting:
            return math.inf
        scan = self.waiting[0]
        if scan is self.running or not scan.lazy or scan.number <= awaited:
            return 0
        return min(period, self.last_started_at + period - now)
