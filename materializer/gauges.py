"""`GaugeSeries`: gauges that must vanish when their process no longer speaks for them."""

from collections.abc import Mapping

from prometheus_client import Gauge

Series = tuple[Gauge, tuple[str, ...]]
"""A gauge, and the values of its labels."""


class GaugeSeries:
    """The series that one task has set. A last value that stayed behind would keep an alert firing."""

    def __init__(self) -> None:
        self._values: dict[Series, float] = {}

    def set(self, gauge: Gauge, labels: tuple[str, ...], value: float) -> None:
        self._values[gauge, labels] = value
        gauge.labels(*labels).set(value)

    def replace(self, values: Mapping[Series, float]) -> None:
        """Sets these series, and removes all others."""
        if values == self._values:
            return
        for gauge, labels in self._values.keys() - values.keys():
            gauge.remove(*labels)
        self._values.clear()
        for (gauge, labels), value in values.items():
            self.set(gauge, labels, value)

    def clear(self) -> None:
        self.replace({})
