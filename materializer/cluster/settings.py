"""The JSON in `job_settings` and `scan_settings`, laid over the configured values."""

import json
from collections.abc import Mapping
from typing import Any

import attrs

from materializer.config import JobSettings
from materializer.config.values import BadValue, Reader, integer
from materializer.definitions.lookup import is_dictionary_job
from materializer.errors import ConfigError
from materializer.planning.findings import suggestion

COPIES = "copies"

_OF_HANDLERS = {
    "cdcReaderThreads": "cdc_threads",
    "applyThreads": "lanes",
    "applyQueueSize": "queue_size",
    "selectBatchSize": "select_batch",
    "upsertBatchSize": "upsert_batch",
    "dictionaryScanSeconds": "dict_scan_seconds",
    "queryTimeoutSeconds": "query_seconds",
}
_OF_SCANS = {"rowsPerSecondLimit": "scan_rate"}
_OF_DICTIONARY_CHECKS = {**_OF_SCANS, "maxChangeRowsScanned": "max_row_changes"}
_OF_DICTIONARY = {"cdcReaderThreads": "cdc_threads", "upsertBatchSize": "upsert_batch", **_OF_DICTIONARY_CHECKS}


def as_object(text: str | None, column: str = "job_settings") -> dict[str, Any]:
    """The fields of a column's JSON, without those that are null."""
    try:
        value = None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{column} is not JSON: {error}") from None
    if not isinstance(value, dict | None):
        raise ConfigError(f'{column} must be a JSON object, such as {{"name": 1}}, not {json.dumps(value)[:80]}')
    return {name: each for name, each in (value or {}).items() if each is not None}


def _read(read: Reader, name: str, value: object, column: str) -> Any:
    try:
        return read(value)
    except BadValue as error:
        raise ConfigError(f"{column} has {json.dumps(value)[:80]} for {name}: {error}") from None


def _fields(text: str | None, known: Mapping[str, str], column: str = "job_settings") -> dict[str, Any]:
    fields = attrs.fields_dict(JobSettings)
    return {
        known[name]: _read(fields[known[name]].metadata["read"], name, value, column)
        for name, value in as_object(text, column).items()
        if name in known
    }


def copies(job: str, text: str | None) -> int:
    count: int = _read(integer(1), COPIES, as_object(text).get(COPIES, 1), "job_settings")
    if count > 1 and is_dictionary_job(job):
        raise ConfigError(f"job_settings asks for {count} copies of {job}, but there can be only one")
    return count


def job_settings(configured: JobSettings, job: str, text: str | None) -> JobSettings:
    fields = _fields(text, _OF_DICTIONARY if is_dictionary_job(job) else _OF_HANDLERS)
    return attrs.evolve(configured, **fields, shared=copies(job, text) > 1 or configured.shared)


def with_dictionary_limits(settings: JobSettings, text: str | None) -> JobSettings:
    """A handler's settings, with those two of the dictionary job's that limit work which handlers do."""
    return attrs.evolve(settings, **_fields(text, _OF_DICTIONARY_CHECKS))


def scan_rate(text: str | None) -> int | None:
    return _fields(text, _OF_SCANS, "scan_settings").get("scan_rate")


def unknown_fields(job: str, text: str | None) -> list[str]:
    """A sentence about each field that is no setting of this job."""
    known = [*(_OF_DICTIONARY if is_dictionary_job(job) else _OF_HANDLERS), COPIES]
    listed = f" The settings are: {', '.join(known)}."
    unknown = (name for name in as_object(text) if name not in known)
    return [f"The job {job} has no setting {name}.{suggestion(name, known) or listed}" for name in unknown]


def are_valid(job: str, text: str | None) -> bool:
    try:
        job_settings(JobSettings(), job, text)
    except ConfigError:
        return False
    return True


def copies_asked(job: str, text: str | None) -> int:
    """The number of copies. Settings that are not valid start nothing, and count as one."""
    return copies(job, text) if are_valid(job, text) else 1
