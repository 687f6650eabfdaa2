"""How far a rebuild has got, for its row and the metrics, and its slowing while the live views lag."""

import collections
import time
from collections.abc import Sequence

import attrs

from materializer.gauges import GaugeSeries, Series
from materializer.rebuild import schedule
from materializer.rebuild.phases import ShadowBuilder
from materializer.rebuild.run import RebuildRun
from materializer.rebuild.state import Phase
from materializer.verify.verifier import estimate_keys_to_read
from materializer.views.host import ViewHost

_SAMPLES_KEPT = 6


@attrs.frozen
class ProgressSample:
    """The rows that were done at a monotonic time."""

    at: float
    done: int


@attrs.frozen
class PhaseProgress:
    """How far the present phase has got, in rows and rows a second."""

    done: int
    total: int
    rate: float
    eta_seconds: float | None


def phase_progress(samples: Sequence[ProgressSample], estimated_total: int, *, is_waiting: bool) -> PhaseProgress:
    """The progress that a phase's latest samples show."""
    first = samples[0]
    last = samples[-1]
    total = max(estimated_total, last.done)
    rate = 0.0
    if last.at > first.at and not is_waiting:
        rate = max(0, last.done - first.done) / (last.at - first.at)
    eta_seconds = (total - last.done) / rate if rate else None
    return PhaseProgress(last.done, total, rate, eta_seconds)


class ProgressReporter:
    """The writer of one rebuild's progress into its row and the metrics. Rows are counted within the present phase."""

    def __init__(self, host: ViewHost, run: RebuildRun, builder: ShadowBuilder) -> None:
        self._host = host
        self._run = run
        self._builder = builder
        self._samples: collections.deque[ProgressSample] = collections.deque(maxlen=_SAMPLES_KEPT)
        self._phase: Phase | None = None
        self._keys_to_verify = 0
        self._gauges = GaugeSeries()

    async def publish(self, lag: float) -> None:
        """Adjusts the rebuild's pace to the `lag` of the live views, and shows how far it has got."""
        run = self._run
        phase = run.rebuild.phase
        run.share = schedule.next_share(run.share, lag, self._host.settings.rebuild_most_lag)
        if phase is not self._phase:
            await self._begin(phase)
        done, total = self._done_and_total(phase)
        self._samples.append(ProgressSample(time.monotonic(), done))
        progress = phase_progress(self._samples, total, is_waiting=bool(run.waiting))
        slowed = schedule.SLOWED if run.share < 1 else None
        await run.show(
            waiting=run.waiting or slowed,
            rows_done=progress.done,
            rows_total=progress.total,
            rate=progress.rate,
            eta_seconds=progress.eta_seconds,
        )
        self._gauges.replace(self._gauge_values(phase, progress))

    def clear_gauges(self) -> None:
        self._gauges.clear()

    async def _begin(self, phase: Phase) -> None:
        if phase is Phase.VERIFYING:
            self._keys_to_verify = await self._host.health.retry(
                lambda: estimate_keys_to_read(self._builder.shadow.reader)
            )
        self._phase = phase
        self._samples.clear()

    def _done_and_total(self, phase: Phase) -> tuple[int, int]:
        builder = self._builder
        if phase is Phase.VERIFYING:
            return builder.keys_verified, self._keys_to_verify
        if phase is Phase.COPYING and builder.has_shadow and (scan := builder.shadow.scans.state.running):
            return scan.done, scan.total
        return 0, 0

    def _gauge_values(self, phase: Phase, progress: PhaseProgress) -> dict[Series, float]:
        metrics = self._host.health.metrics
        labels = (self._host.health.name, self._run.view.name)
        values: dict[Series, float] = {
            (metrics.rebuild_phase, (*labels, phase)): 1,
            (metrics.rebuild_done, labels): progress.done,
            (metrics.rebuild_total, labels): progress.total,
            (metrics.rebuild_rate, labels): progress.rate,
        }
        if progress.eta_seconds is not None:
            values[metrics.rebuild_eta, labels] = progress.eta_seconds
        return values
