"""A handler's rows in the Java tool's `scans_state`: its places in the dictionary history, and its scans."""

import anyio

from materializer.planning.yql import Query, quote
from materializer.store.context import Context
from materializer.store.fences import Fence
from materializer.store.schema import TEXT, read_if_present


async def read_positions(context: Context, *, handler: str | None = None) -> dict[tuple[str, str], str]:
    """The stored keys, in the Java tool's JSON, by handler and table."""
    table = quote(context.db.path(context.settings.scan_table))
    where, values = ("", {}) if handler is None else (" WHERE job_name = $handler", {"handler": handler})
    query = Query(f"SELECT job_name, table_name, key_position FROM {table}{where};", dict.fromkeys(values, TEXT))
    return {(job, name): key or "{}" for job, name, key in await read_if_present(context.db, query, values)}


class Positions:
    def __init__(self, context: Context, handler: str, fence: Fence, stored: dict[tuple[str, str], str]) -> None:
        self._handler = handler
        self._fence = fence
        self._stored = {table: key for (_, table), key in stored.items()}
        self._lock = anyio.Lock()
        table, row = quote(context.db.path(context.settings.scan_table)), {"handler": TEXT, "table": TEXT}
        self._save = Query(
            f"UPSERT INTO {table} (job_name, table_name, updated_at, key_position)"
            " VALUES ($handler, $table, CurrentUtcTimestamp(), CAST($position AS JsonDocument));",
            {**row, "position": TEXT},
        )
        self._drop = Query(f"DELETE FROM {table} WHERE job_name = $handler AND table_name = $table;", row)

    def get(self, table: str) -> str | None:
        return self._stored.get(table)

    async def set(self, table: str, position: str | None) -> None:
        """One attempt. None deletes the row."""
        async with self._lock:
            if position != self._stored.get(table):
                values = {"handler": self._handler, "table": table, "position": position}
                await self._fence.write([self._drop if position is None else self._save], values)
                self._stored.pop(table, None)
                self._stored |= {} if position is None else {table: position}
