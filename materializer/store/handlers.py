"""The table `handlers`: what each job last ran, whether it is paused, and its owner's latest report."""

import contextlib
import math
from collections.abc import Sequence

import attrs

from materializer.errors import DatabaseError
from materializer.health import SlowQuery, State
from materializer.planning.yql import Query
from materializer.store.control_tables import BOOL, TEXT, Write, read_if_present, text_columns
from materializer.store.store import Store
from materializer.store.stored_json import from_json, to_json


@attrs.frozen
class OwnerReport:
    """What only a job's owner knows.

    Attributes:
        pending: By view, why its file's definition does not run.
        lag_change: The seconds of lag gained per second, of late.
        blocked: By view, why it does not keep one that it should.
        unfit: By fingerprint, why a definition that it has tried does not fit.
        follows_deployment: False for the first release, which runs its own file.
    """

    owner: str
    state: State
    retrying: bool = False
    last_error: str | None = None
    last_error_at: float | None = None
    queued: int = 0
    fan_outs: tuple[str, ...] = ()
    slowest_query: SlowQuery | None = None
    pending: dict[str, str] = attrs.field(factory=dict)
    lag_change: float | None = None
    blocked: dict[str, str] = attrs.field(factory=dict)
    unfit: dict[str, str] = attrs.field(factory=dict)
    follows_deployment: bool = False


@attrs.frozen
class HandlerRow:
    """One job's row. `definitions` is the script that it last started with, and `report_age` is in seconds."""

    definitions: str | None = None
    paused: bool = False
    report: OwnerReport | None = None
    report_age: float = math.inf


def _report_in(text: str | None) -> OwnerReport | None:
    """A damaged report counts as none, until its owner writes the next."""
    with contextlib.suppress(DatabaseError):
        return from_json(text, OwnerReport) if text else None
    return None


class HandlerTable:
    """The reader and writer of the table."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._db = store.db
        self._table = store.main.quoted("handlers")

    async def read(self, handler: str | None = None) -> dict[str, HandlerRow]:
        """The rows of all jobs, or of one, by name."""
        values = {} if handler is None else {"handler": handler}
        where = " WHERE handler = $handler" if values else ""
        columns = "handler, definitions, paused, report, reported_at, CurrentUtcTimestamp() AS moment"
        query = Query(f"SELECT {columns} FROM {self._table}{where};", dict.fromkeys(values, TEXT))
        return {
            name: HandlerRow(text, bool(paused), _report_in(report), (now - (at or 0)) / 1e6)
            for name, text, paused, report, at, now in sorted(await read_if_present(self._db, query, values))
        }

    async def names_with_scripts(self) -> set[str]:
        query = Query(f"SELECT handler FROM {self._table} WHERE definitions IS NOT NULL;")
        return {name for (name,) in await read_if_present(self._db, query)}

    async def row(self, handler: str) -> HandlerRow:
        return (await self.read(handler)).get(handler, HandlerRow())

    async def is_running(self, handler: str, row: HandlerRow | None = None) -> bool:
        """Whether the process that last reported for the job holds its lock. `row` spares a read."""
        report = (row or await self.row(handler)).report
        return report is not None and report.owner == await self._store.lock_holder(handler)

    def setting_definitions(self, handler: str, script: str | None) -> Write:
        body = f"UPSERT INTO {self._table} (handler, definitions) VALUES ($handler, $script);"
        return Query(body, {"handler": TEXT, "script": TEXT.nullable()}), {"handler": handler, "script": script}

    async def report(self, handler: str, report: OwnerReport) -> None:
        """One attempt to store a report, in one query with those that the process's other jobs store just now."""
        await self._store.merger.batch("reports", (handler, to_json(report)), self._write_reports)

    async def _write_reports(self, reports: Sequence[tuple[str, str]]) -> None:
        query = Query(
            f"UPSERT INTO {self._table} SELECT handler, report, CurrentUtcTimestamp() AS reported_at"
            " FROM AS_TABLE($reports);",
            {"reports": text_columns("handler", "report")},
        )
        await self._db.write(query, {"reports": list(dict(reports).items())})  # Each job's latest.

    def forgetting(self, handler: str) -> Write:
        return Query(f"DELETE FROM {self._table} WHERE handler = $handler;", {"handler": TEXT}), {"handler": handler}

    async def add(self, handler: str) -> None:
        """Gives a handler a row, by which commands that have no definitions find it."""
        query = Query(f"UPSERT INTO {self._table} (handler) VALUES ($handler);", {"handler": TEXT})
        await self._db.write(query, {"handler": handler})

    async def set_paused(self, handler: str, paused: bool) -> None:
        body = f"UPSERT INTO {self._table} (handler, paused) VALUES ($handler, $paused);"
        await self._db.write(Query(body, {"handler": TEXT, "paused": BOOL}), {"handler": handler, "paused": paused})
