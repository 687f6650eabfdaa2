"""`Meters`: one delivery's own series of the metrics."""

from materializer.gauges import GaugeSeries
from materializer.metrics import Metrics
from materializer.store.deliveries import Delivery, Progress, Stage


class Meters:
    """The counters are there from the start, so that a rate shows their first step. Only an owner has the gauges."""

    def __init__(self, metrics: Metrics, delivery: Delivery) -> None:
        self._metrics = metrics
        self._labels = labels = (delivery.name, delivery.view)
        self._gauges = GaugeSeries()
        self.changes = metrics.delivered.labels(*labels)
        self.failures = metrics.delivery_failures.labels(*labels)
        self.gaps = metrics.delivery_gaps.labels(*labels)
        self.seconds = metrics.delivery_seconds.labels(*labels)

    def publish(self, progress: Progress, parked: int) -> None:
        self._gauges.set(self._metrics.delivery_parked, self._labels, parked)
        self._gauges.set(self._metrics.delivery_filling, self._labels, progress.stage is not Stage.LIVE)

    def withdraw(self) -> None:
        self._gauges.clear()
