"""Materialized views for YDB, kept up to date from change feeds."""

from materializer.cluster.status import Cluster, Status
from materializer.config import Config
from materializer.delivery.receiver import RowChange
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
from materializer.operations.plan_model import Plan
from materializer.operations.report import Report
from materializer.operations.verify import Verification
from materializer.operations.wait import CaughtUp
from materializer.rebuild.preparation import RebuildPlan
from materializer.store.rebuild_status import RebuildStatus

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
    "Plan",
    "Position",
    "Problem",
    "RebuildPlan",
    "RebuildStatus",
    "Report",
    "RowChange",
    "Status",
    "Verification",
    "WaitTimeoutError",
]
