"""Materialized views for YDB, kept up to date from change feeds."""

from materializer.cluster.status import Cluster, Status
from materializer.config import Config
from materializer.doctor import DoctorReport
from materializer.engine import Materializer
from materializer.errors import (
    ConfigError,
    DatabaseError,
    DefinitionError,
    MaterializerError,
    Position,
    Problem,
    WaitTimeoutError,
)
from materializer.pipeline.operations.catching_up import CaughtUp
from materializer.pipeline.operations.validation import Report
from materializer.pipeline.operations.verification import Verification
from materializer.pipeline.rebuilds import RebuildStatus
from materializer.rebuild.ordering import RebuildPlan

__all__ = [
    "CaughtUp",
    "Cluster",
    "Config",
    "ConfigError",
    "DatabaseError",
    "DefinitionError",
    "DoctorReport",
    "Materializer",
    "MaterializerError",
    "Position",
    "Problem",
    "RebuildPlan",
    "RebuildStatus",
    "Report",
    "Status",
    "Verification",
    "WaitTimeoutError",
]
