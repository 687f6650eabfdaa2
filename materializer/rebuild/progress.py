"""How far a rebuild has got, for its row and the metrics, and its slowing while the live views lag."""

import collections
import time

from prometheus_client import Gauge

from materializer.jobs.job import Job
from materializer.rebuild import schedule
from materializer.rebuild.phases import Builder
from materializer.rebuild.run import Journal
from materializer.rebuild.state import Phase


class Progress:
    """Rows are counted within the present phase."""

    def __init__(self, job: Job, journal: Journal, builder: Builder) -> None:
        self._job = job
        self._journal = journal
        self._builder = builder
        self._samples: collections.deque[tuple[float, int]] = collections.deque(maxlen=6)
        self._phase: Phase | None = None
        self._total = 0
        self._series: list[tuple[Gauge, tuple[str, ...]]] = []

    async def _estimate(self) -> int:
        """A verification reads the main keys, then the table's own."""
        shadow, db = self._builder.shadow, self._job.context.db
        tables = [(db, part.main.table.path) for part in shadow.plan.parts]
        tables += [(shadow.reader.db, shadow.plan.target.path)] * (not shadow.plan.needs_search)
        return sum([await owner.estimate_rows(path) for owner, path in tables])

    async def publish(self, lag: float) -> None:
        journal, job, phase = self._journal, self._job, self._journal.rebuild.phase
        journal.share = schedule.next_share(journal.share, lag, job.context.settings.rebuild_most_lag)
        if phase is not self._phase:
            self._phase, self._total = phase, await job.health.retry(self._estimate) if phase is Phase.VERIFYING else 0
            self._samples.clear()
        done, total = (self._builder.read, self._total) if phase is Phase.VERIFYING else (0, 0)
        if phase is Phase.COPYING and self._builder.has_shadow and (scan := self._builder.shadow.scanner.state.running):
            done, total = scan.done, scan.total
        self._samples.append((time.monotonic(), done))
        (start, first), (end, last), total = self._samples[0], self._samples[-1], max(total, done)
        rate = max(0, last - first) / (end - start) if end > start and not journal.waiting else 0.0
        eta = (total - done) / rate if rate else None
        slowed = "slowed, because the live views lag" if journal.share < 1 else None
        await journal.show(
            waiting=journal.waiting or slowed, rows_done=done, rows_total=total, rate=rate, eta_seconds=eta
        )

        self.withdraw()
        metrics, labels = job.context.metrics, (job.name, journal.view.name)
        values = [
            (metrics.rebuild_done, done),
            (metrics.rebuild_total, total),
            (metrics.rebuild_rate, rate),
            (metrics.rebuild_eta, eta),
        ]
        self._series = [(metrics.rebuild_phase, (*labels, phase))]
        metrics.rebuild_phase.labels(*labels, phase).set(1)
        for gauge, value in values:
            if value is not None:
                self._series.append((gauge, labels))
                gauge.labels(*labels).set(value)

    def withdraw(self) -> None:
        while self._series:
            gauge, labels = self._series.pop()
            gauge.remove(*labels)
