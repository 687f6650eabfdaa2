"""The table `rebuilds`, which has one row for each view, in the view's database."""

from collections.abc import Callable

import attrs

from materializer.database import BRIEFLY, Rows, retry
from materializer.planning.schema import Type
from materializer.planning.yql import Query
from materializer.rebuild.state import SHADOWED, Phase, Rebuild, RebuildOptions
from materializer.store.control_tables import BOOL, COUNT, TEXT, ControlTables, Write, read_if_present
from materializer.store.stored_json import from_json, to_json

_COLUMNS = {
    **dict.fromkeys(("handler", "state", "control", "phase", "waiting", "error", "old_tables"), TEXT),
    **dict.fromkeys(("rows_done", "rows_total"), COUNT),
    **dict.fromkeys(("rate", "eta_seconds"), Type("Double")),
    "priority": Type("Int64"),
    "working": BOOL,
}


@attrs.frozen
class RebuildRow:
    """One view's row.

    Attributes:
        options: What the column `control` holds.
        working: Whether the rebuild has one of the places that `rebuild_concurrency` allows.
        age: The seconds since anyone wrote the row, by the database's clock.
    """

    handler: str
    rebuild: Rebuild
    options: RebuildOptions
    working: bool = False
    age: float = 0


def _rows_by_path(result: list[tuple[str, str, str, str, bool | None, int, int]]) -> dict[str, RebuildRow]:
    return {
        path: RebuildRow(
            handler=handler,
            rebuild=from_json(state, Rebuild),
            options=from_json(options, RebuildOptions),
            working=bool(working),
            age=(now - updated_at) / 1e6,
        )
        for path, handler, state, options, working, updated_at, now in result
    }


class RebuildTable:
    """The reader and writer of the table. Rows are given by the paths of their views."""

    def __init__(self, tables: ControlTables) -> None:
        self.tables = tables
        self.db = tables.db
        self._table = tables.quoted("rebuilds")
        columns = "view_path, handler, state, control, working, updated_at, CurrentUtcTimestamp() AS moment"
        self.select = Query(f"SELECT {columns} FROM {self._table};")

    async def rows(self) -> dict[str, RebuildRow]:
        return _rows_by_path(await read_if_present(self.db, self.select))

    @staticmethod
    def decoded(result: Rows) -> dict[str, RebuildRow]:
        return _rows_by_path(result.tuples())

    def setting(self, path: str, **fields: object) -> Write:
        """The statement that sets these columns, and its values."""
        names = ", ".join(fields)
        values = ", ".join(f"$set_{name}" for name in fields)
        query = Query(
            f"UPSERT INTO {self._table} (view_path, updated_at, {names})"
            f" VALUES ($rebuilt_path, CurrentUtcTimestamp(), {values});",
            {"rebuilt_path": TEXT, **{f"set_{name}": _COLUMNS[name].nullable() for name in fields}},
        )
        return query, {"rebuilt_path": path, **{f"set_{name}": value for name, value in fields.items()}}

    async def change(self, path: str, change: Callable[[RebuildRow | None], RebuildRow]) -> RebuildRow:
        """Changes a row in one transaction, for a command, and returns the new row.

        Commands own the options. They may change the rebuild itself only while it is not active.
        """

        async def attempt() -> RebuildRow:
            async with self.db.transaction() as transaction:
                [result] = await transaction.read(self.select)
                old = self.decoded(result).get(path)
                new = change(old)
                fields: dict[str, object] = {"control": to_json(new.options), "priority": new.options.priority}
                if old is None or new.rebuild != old.rebuild:
                    fields |= {"handler": new.handler, **state_fields(new.rebuild)}
                await transaction.commit(*self.setting(path, **fields))
            return new

        return await retry(attempt, BRIEFLY)


def state_fields(rebuild: Rebuild) -> dict[str, object]:
    """The state, and the plain columns that show it to people."""
    fields: dict[str, object] = {
        "state": to_json(rebuild),
        "phase": str(rebuild.phase),
        "error": rebuild.error,
        "old_tables": "\n".join(old.name for old in rebuild.olds) or None,
    }
    if rebuild.phase not in SHADOWED:
        fields |= dict.fromkeys(("working", "waiting", "rate", "eta_seconds"))
    if rebuild.phase is Phase.QUEUED:
        fields |= dict.fromkeys(("rows_done", "rows_total"))
    return fields
