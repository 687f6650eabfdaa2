"""The history: the Java tool's table `dict_hist`, which lists the changes of BATCH inputs."""

import json
from collections.abc import Sequence

import attrs

from materializer.database import Key, java_key_from_json, java_key_to_json
from materializer.database.paging import Pages, page, reader
from materializer.planning.access import Filter, Pager
from materializer.planning.schema import Column, Table, Type
from materializer.planning.yql import Query, quote
from materializer.store.control_tables import COUNT, MOMENT, TEXT
from materializer.store.store import Store

_KEY = (Column("src", TEXT), Column("tv", MOMENT), Column("seqno", COUNT), Column("key_text", TEXT))
_JSON = Type("JsonDocument", optional=True)
_COLUMNS = (*_KEY, Column("key_val", _JSON), Column("diff_val", _JSON))
_ANY_ROW = "ydbmv$any"
_LONGEST_KEY_TEXT = 1000


@attrs.frozen
class HistoryEntry:
    """One logged change. Without a `key`, any row may have changed; without `columns`, any column."""

    key: Key | None
    columns: Sequence[str] | None = None


class History:
    """The changes of one table, which is `source` as an INPUT spells it. A cursor is `(tv, seqno, key_text)`."""

    def __init__(self, store: Store, source: str, table: Table) -> None:
        self.source = source
        self._db = db = store.db
        self._seconds = store.main.query_seconds
        self._key_columns = table.key_columns
        history = Table(db.path(store.history_table), _COLUMNS, tuple(column.name for column in _KEY))
        name = quote(history.path)
        of_source = {"src": TEXT}
        self._pager = Pager.of(history, ["key_val", "diff_val"], [Filter("src", "=", "src", TEXT)])
        self._last = Query(
            f"SELECT src, tv FROM {name} WHERE src = $src ORDER BY src DESC, tv DESC LIMIT 1;\n"
            "SELECT CurrentUtcTimestamp() AS moment;",
            of_source,
        )
        self._append = Query(f"UPSERT INTO {name} SELECT * FROM AS_TABLE($rows);", {"rows": _COLUMNS})
        self._trim = Query(
            f"$old = SELECT src, tv, seqno, key_text FROM {name} WHERE src = $src AND tv < $before"
            " ORDER BY src, tv, seqno, key_text LIMIT 10000;\n"
            f"SELECT COUNT(*) AS trimmed FROM $old;\nDELETE FROM {name} ON SELECT * FROM $old;",
            {**of_source, "before": MOMENT},
        )

    def position(self, cursor: Key) -> str:
        return java_key_to_json(_KEY, (self.source, *cursor))

    def cursor(self, position: str | None) -> Key | None:
        """The cursor of a stored position. It is None, the beginning, also for one that cannot be read."""
        try:
            source, *cursor = java_key_from_json(_KEY, position or "{}")
        except ValueError:
            return None
        return tuple(cursor) if source == self.source and None not in cursor else None

    async def read(self, after: Key | None, limit: int) -> tuple[list[HistoryEntry], Key | None]:
        """The next changes, and the cursor of the last."""
        rows, _ = await page(reader(self._db, self._seconds), self._pager, after, limit, {"src": self.source})
        return [self._change(*row[2:5]) for row in rows], rows[-1][:3] if rows else after

    async def calls_for_scan(self, after: Key | None) -> bool:
        """Whether a later row stands for any row of the table. The Java tool skips such a row."""

        async def next_page(cursor: Key | None) -> tuple[list[HistoryEntry], Key | None]:
            entries, last = await self.read(cursor or after, 1000)
            return entries, last if entries else None

        async for entries in Pages(next_page):
            if any(entry.key is None for entry in entries):
                return True
        return False

    def _change(self, key_text: str, key: str | None, difference: str | None) -> HistoryEntry:
        if key_text == _ANY_ROW and key in (None, "{}"):
            return HistoryEntry(None)
        try:
            decoded = java_key_from_json(self._key_columns, key or "", history=True)
        except ValueError:
            return HistoryEntry(None)
        match json.loads(difference or "null"):
            case {"f": list(names)}:
                return HistoryEntry(decoded, [str(name) for name in names])
        return HistoryEntry(decoded)

    async def append(self, changes: Sequence[HistoryEntry], first_number: int) -> None:
        """One attempt. The rows get a time above the last row's, so that none lands behind a reader."""
        async with self._db.transaction() as transaction:
            last, now = await transaction.read(self._last, {"src": self.source}, timeout=self._seconds)
            moment = max([now.tuples()[0][0], *(tv + 1 for _, tv in last.tuples())])
            rows = [
                (self.source, moment, number, *self._cells(each)) for number, each in enumerate(changes, first_number)
            ]
            await transaction.commit(self._append, {"rows": rows}, timeout=self._seconds)

    def _cells(self, change: HistoryEntry) -> tuple[str, str, str | None]:
        try:
            key = change.key and java_key_to_json(self._key_columns, change.key, history=True)
        except ValueError:  # The Java tool's form has no spelling for some key types.
            key = None
        if not key:
            return _ANY_ROW, "{}", None
        text = "|".join(member["v"] for member in json.loads(key).values())[:_LONGEST_KEY_TEXT]
        return text, key, None if change.columns is None else json.dumps({"f": list(change.columns)})

    async def trim(self, before: Key) -> int:
        """One attempt to delete some rows older than this cursor's. It returns their number."""
        [count] = await self._db.write(self._trim, {"src": self.source, "before": before[0]}, timeout=self._seconds)
        return int(count.tuples()[0][0])
