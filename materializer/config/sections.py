"""The `job.*`, `mv.*` and `metrics.*` settings. Each field names its key, its default and its reader."""

import enum
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import attrs

from materializer.config.values import BadValue, Reader, at_least, boolean, choice, integer, seconds, text

_Section = TypeVar("_Section", bound=attrs.AttrsInstance)

MAX_WORKERS = 4096


class Partitioning(enum.StrEnum):
    """The way that units are divided among lanes: `job.apply.partitioning`."""

    HASH = "HASH"
    RANGE = "RANGE"


class InputMode(enum.StrEnum):
    """The place where the definitions are kept: `job.input.mode`."""

    FILE = "FILE"
    TABLE = "TABLE"


def java_safe_name(name: str) -> str:
    """A name as the Java tool spells it in locks, and in the statements and scan tables' paths."""
    return re.sub(r"""[;.$`'"()\\]""", "_", name)


def sanitised_table(value: object) -> str:
    return java_safe_name(text(value))


def _folder(value: object) -> str:
    if folder := text(value).rstrip("/"):
        return folder
    raise BadValue("name a folder of the database, such as mv")


def _setting(key: str, default: object, read: Reader) -> Any:
    return attrs.field(default=default, metadata={"key": key, "read": read})


@attrs.frozen(kw_only=True)
class JobSettings:
    """The `job.*` settings, which say how handlers run. Each field holds the setting that is named beside it.

    Attributes:
        scan_table: `job.scan.table`.
        scan_rate: `job.scan.rate`.
        coordination_path: `job.coordination.path`.
        coordination_timeout: `job.coordination.timeout`.
        dict_consumer: `job.dict.consumer`.
        dict_hist_table: `job.dict.hist.table`.
        dict_scan_seconds: `job.dict.scan.seconds`.
        dict_trim: `job.dict.trim`.
        max_row_changes: `job.max.row.changes`. 0 is no limit.
        partitioning: `job.apply.partitioning`.
        cdc_threads: `job.cdc.threads`.
        lanes: `job.apply.threads`.
        queue_size: `job.apply.queue`.
        select_batch: `job.batch.select`.
        upsert_batch: `job.batch.upsert`.
        query_seconds: `job.query.seconds`.
        streams_create: `job.streams.create`.
        default_handler: `job.default.handler`.
        control_dir: `job.control.dir`.
        grace_seconds: `job.grace.seconds`.
        clock_lag: `job.clock.lag.seconds`.
        sampler_rate: `job.sampler.rate`. 0 is off.
        shared: `job.shared`.
        rebuild_concurrency: `job.rebuild.concurrency`.
        rebuild_most_lag: `job.rebuild.max.lag.seconds`.
    """

    scan_table: str = _setting("job.scan.table", "mv/scans_state", sanitised_table)
    scan_rate: int = _setting("job.scan.rate", 10_000, integer(1))
    coordination_path: str = _setting("job.coordination.path", "mv/coordination", text)
    coordination_timeout: int = _setting("job.coordination.timeout", 10, at_least(5))
    dict_consumer: str = _setting("job.dict.consumer", "ydbmv$dictionary", text)
    dict_hist_table: str = _setting("job.dict.hist.table", "mv/dict_hist", text)
    dict_scan_seconds: int = _setting("job.dict.scan.seconds", 28_800, integer(1))
    dict_trim: bool = _setting("job.dict.trim", False, boolean)
    max_row_changes: int = _setting("job.max.row.changes", 100_000, at_least(0))
    partitioning: Partitioning = _setting("job.apply.partitioning", Partitioning.HASH, choice(Partitioning))
    cdc_threads: int = _setting("job.cdc.threads", 4, integer(1, MAX_WORKERS))
    lanes: int = _setting("job.apply.threads", 4, integer(1, MAX_WORKERS))
    queue_size: int = _setting("job.apply.queue", 10_000, integer(1))
    select_batch: int = _setting("job.batch.select", 1000, integer(1))
    upsert_batch: int = _setting("job.batch.upsert", 500, integer(1))
    query_seconds: float = _setting("job.query.seconds", 30.0, seconds(0.001))
    streams_create: bool = _setting("job.streams.create", True, boolean)
    default_handler: str = _setting("job.default.handler", "default", text)
    control_dir: str = _setting("job.control.dir", "mv", _folder)
    grace_seconds: float = _setting("job.grace.seconds", 2.0, seconds(0))
    clock_lag: float = _setting("job.clock.lag.seconds", 5.0, seconds(0.1))
    sampler_rate: int = _setting("job.sampler.rate", 0, integer(0))
    shared: bool = _setting("job.shared", False, boolean)
    rebuild_concurrency: int = _setting("job.rebuild.concurrency", 1, integer(1))
    rebuild_most_lag: float = _setting("job.rebuild.max.lag.seconds", 10.0, seconds(0))


@attrs.frozen(kw_only=True)
class ClusterSettings:
    """The `mv.*` settings, which are a cluster's tables and timing. Each field holds the setting named beside it.

    Attributes:
        jobs_table: `mv.jobs.table`.
        scans_table: `mv.scans.table`.
        runners_table: `mv.runners.table`.
        runner_jobs_table: `mv.runner.jobs.table`.
        commands_table: `mv.commands.table`.
        scan_period_ms: `mv.scan.period.ms`.
        report_period_ms: `mv.report.period.ms`.
        runner_timeout_ms: `mv.runner.timeout.ms`.
        coord_startup_ms: `mv.coord.startup.ms`.
        coord_runners_count: `mv.coord.runners.count`.
    """

    jobs_table: str = _setting("mv.jobs.table", "mv/jobs", text)
    scans_table: str = _setting("mv.scans.table", "mv/job_scans", text)
    runners_table: str = _setting("mv.runners.table", "mv/runners", text)
    runner_jobs_table: str = _setting("mv.runner.jobs.table", "mv/runner_jobs", text)
    commands_table: str = _setting("mv.commands.table", "mv/commands", text)
    scan_period_ms: int = _setting("mv.scan.period.ms", 5000, integer(1))
    report_period_ms: int = _setting("mv.report.period.ms", 10_000, integer(1))
    runner_timeout_ms: int = _setting("mv.runner.timeout.ms", 30_000, integer(1))
    coord_startup_ms: int = _setting("mv.coord.startup.ms", 90_000, integer(0))
    coord_runners_count: int = _setting("mv.coord.runners.count", 0, integer(0))


@attrs.frozen(kw_only=True)
class MetricsSettings:
    """The `metrics.*` settings, which say where `materializer run` serves its metrics.

    Attributes:
        enabled: `metrics.enabled`.
        host: `metrics.host`.
        port: `metrics.port`.
    """

    enabled: bool = _setting("metrics.enabled", False, boolean)
    host: str = _setting("metrics.host", "0.0.0.0", text)
    port: int = _setting("metrics.port", 7311, integer(0, 65_535))


READERS: Mapping[str, Reader] = {
    field.metadata["key"]: field.metadata["read"]
    for section in (JobSettings, ClusterSettings, MetricsSettings)
    for field in attrs.fields(section)
}


def build_section(section: type[_Section], values: Mapping[str, Any]) -> _Section:
    keys = {field.name: field.metadata["key"] for field in attrs.fields(section)}
    return section(**{name: values[key] for name, key in keys.items() if key in values})
