"""How far a rebuild has got, for its row and the metrics, and its slowing while the live views lag."""

import collections
import time

from materializer.gauges import GaugeSeries, Series
from materializer.rebuild import schedule
from materializer.rebuild.phases import ShadowBuilder
from materializer.rebuild.run import RebuildRun
from materializer.rebuild.state import Phase
from materializer.verify.verifier import estimate_keys_to_read
from materializer.views.host import ViewHost


class Progress:
    """Rows are counted within the present phase."""

    def __init__(self, host: ViewHost, run: RebuildRun, builder: ShadowBuilder) -> None:
        self._host = host
        self._run = run
        self._builder = builder
        self._samples: collections.deque[tuple[float, int]] = collections.deque(maxlen=6)
        self._phase: Phase | None = None
        self._total = 0
        self._gauges = GaugeSeries()

    async def _estimate(self) -> int:
        return await estimate_keys_to_read(self._builder.shadow.reader)

    async def publish(self, lag: float) -> None:
        run, host, phase = self._run, self._host, self._run.rebuild.phase
        run.share = schedule.next_share(run.share, lag, host.settings.rebuild_most_lag)
        if phase is not self._phase:
            self._phase, self._total = phase, await host.health.retry(self._estimate) if phase is Phase.VERIFYING else 0
            self._samples.clear()
        done, total = (self._builder.read, self._total) if phase is Phase.VERIFYING else (0, 0)
        if phase is Phase.COPYING and self._builder.has_shadow and (scan := self._builder.shadow.scans.state.running):
            done, total = scan.done, scan.total
        self._samples.append((time.monotonic(), done))
        (start, first), (end, last), total = self._samples[0], self._samples[-1], max(total, done)
        rate = max(0, last - first) / (end - start) if end > start and not run.waiting else 0.0
        eta = (total - done) / rate if rate else None
        slowed = "slowed, because the live views lag" if run.share < 1 else None
        await run.show(waiting=run.waiting or slowed, rows_done=done, rows_total=total, rate=rate, eta_seconds=eta)

        metrics = host.health.metrics
        labels = (host.health.name, run.view.name)
        values: dict[Series, float] = {
            (metrics.rebuild_phase, (*labels, phase)): 1,
            (metrics.rebuild_done, labels): done,
            (metrics.rebuild_total, labels): total,
            (metrics.rebuild_rate, labels): rate,
        }
        if eta is not None:
            values[metrics.rebuild_eta, labels] = eta
        self._gauges.replace(values)

    def withdraw(self) -> None:
        self._gauges.clear()
