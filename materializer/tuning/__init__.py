"""Intervals and limits that are not settings, because no user should need other values. Tests pass smaller ones."""

import attrs

from materializer.tuning.database import DatabaseTuning
from materializer.tuning.deliveries import DeliveryTuning
from materializer.tuning.engine import CommandIntervals, JobIntervals, PlanLimits
from materializer.tuning.replicas import ReplicaTuning

__all__ = [
    "CommandIntervals",
    "DatabaseTuning",
    "DeliveryTuning",
    "JobIntervals",
    "PlanLimits",
    "ReplicaTuning",
    "Tuning",
]


@attrs.frozen(kw_only=True)
class Tuning:
    """All the intervals and limits of one engine. Each package takes its own section."""

    database: DatabaseTuning = DatabaseTuning()
    plans: PlanLimits = PlanLimits()
    jobs: JobIntervals = JobIntervals()
    commands: CommandIntervals = CommandIntervals()
    replicas: ReplicaTuning = ReplicaTuning()
    deliveries: DeliveryTuning = DeliveryTuning()
