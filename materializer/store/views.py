"""The table `views`: what each view was built from, its scans, and what others ask of its owner."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from materializer.database import BRIEFLY, Database, Key, retry
from materializer.language.syntax import View
from materializer.planning.yql import Query
from materializer.store.control_tables import TEXT, ControlTables, Write, read_if_present
from materializer.store.scans import Scans
from materializer.store.scripts import StoredDefinition
from materializer.store.store import Store
from materializer.store.stored_json import from_json, to_json


@attrs.frozen
class WantedDefinition(StoredDefinition):
    """A definition that `setup` has asked for, at the Unix time `at`, in place of `displaced` ones that never ran.

    Only the first release goes by it. One that `is_copy` repeats the deployment, for an owner of that release.
    """

    at: float = 0
    displaced: tuple[StoredDefinition, ...] = ()
    is_copy: bool = False

    @property
    def with_displaced(self) -> tuple[StoredDefinition, ...]:
        return (*self.displaced, StoredDefinition(self.text, self.fingerprint))


@attrs.frozen
class ViewRecord:
    """What a view's table was built from.

    Attributes:
        replaced: Earlier definitions. The first release lets no file bring these back.
        table: The identity of the view's table.
        sources: By path, the identity of each source with its feed and consumer.
        types: A hash of the types of the columns that it reads and writes.
        as_of: The Unix time of its adoption. The first release adopts no file that it has read before that.
        misfits: For the first release, the definitions from its files that did not fit while this one ran.
        ledgers: By path, the identities of the control tables that may hold work which the view is owed.
        outputs: The type that each column of this table was first given, before any conversion.
        derived_not_null: The columns whose NOT NULL followed from the first definition, and is not the user's wish.
    """

    definition: StoredDefinition
    replaced: tuple[StoredDefinition, ...]
    handler: str
    table: str
    sources: dict[str, str]
    types: str = ""
    as_of: float = 0
    misfits: tuple[StoredDefinition, ...] = ()
    ledgers: dict[str, str] = attrs.field(factory=dict)
    outputs: dict[str, str] = attrs.field(factory=dict)
    derived_not_null: tuple[str, ...] | None = None


@attrs.frozen
class Verified:
    """The last time that a scan or a clean `verify` covered this table under this definition."""

    at: float
    fingerprint: str
    table: str


@attrs.frozen
class ScanRequest:
    """Another process's request for a scan, in shared mode. `number` tells it from an earlier one."""

    reason: str
    number: str


@attrs.frozen
class ViewRow:
    """One view's row, with a field for each column.

    Attributes:
        doubt: A reason to scan at the next start.
        sweep_now: A request for a scan. That in `sweep_later` is for a lazy one.
        texts: The columns as they were read, which another release may have written with other fields.
    """

    record: ViewRecord | None = None
    scans: Scans = Scans()
    wanted: WantedDefinition | None = None
    doubt: str | None = None
    verified: Verified | None = None
    sweep_now: ScanRequest | None = None
    sweep_later: ScanRequest | None = None
    texts: dict[str, str] = attrs.field(factory=dict, eq=False, repr=False)

    @property
    def scan_requests(self) -> dict[str, ScanRequest]:
        """The requests, by their columns."""
        requests = {SCAN_NOW: self.sweep_now, SCAN_LATER: self.sweep_later}
        return {column: request for column, request in requests.items() if request}

    def is_built_otherwise(self, fingerprint: str) -> bool:
        """Whether the view was built, and from another definition than this."""
        return self.record is not None and self.record.definition.fingerprint != fingerprint


SCAN_NOW = "sweep_now"
SCAN_LATER = "sweep_later"

_COLUMNS: dict[str, Any] = {
    "record": ViewRecord,
    "scans": Scans,
    "wanted": WantedDefinition,
    "doubt": str,
    "verified": Verified,
    SCAN_NOW: ScanRequest,
    SCAN_LATER: ScanRequest,
}


def decoded_row(row: Key) -> ViewRow:
    texts = {name: text for name, text in zip(_COLUMNS, row, strict=False) if text}
    return ViewRow(**{name: from_json(text, _COLUMNS[name]) for name, text in texts.items()}, texts=texts)


class ViewStore:
    """The reader and writer of one view's row."""

    def __init__(self, tables: ControlTables, view: str) -> None:
        self.db = tables.db
        self.path = tables.db.path(view)
        self._table = tables.quoted("views")
        self._select = Query(
            f"SELECT {', '.join(_COLUMNS)} FROM {self._table} WHERE view_path = $view_path;", {"view_path": TEXT}
        )

    async def read(self) -> ViewRow:
        rows = await read_if_present(self.db, self._select, {"view_path": self.path})
        return decoded_row(rows[0] if rows else ())

    def setting(self, **fields: object) -> Write:
        """The statement that sets these columns, and its values."""
        names = ["view_path", *fields]
        query = Query(
            f"UPSERT INTO {self._table} ({', '.join(names)}) VALUES ({', '.join(f'${name}' for name in names)});",
            {"view_path": TEXT, **dict.fromkeys(fields, TEXT.nullable())},
        )
        return query, {"view_path": self.path, **{n: None if v is None else to_json(v) for n, v in fields.items()}}

    def clearing(self, name: str, seen: ViewRow) -> Write:
        """The statement that empties a column which others write, unless they have since."""
        query = Query(
            f"UPDATE {self._table} SET {name} = NULL WHERE view_path = $view_path AND {name} = $seen_{name};",
            {"view_path": TEXT, f"seen_{name}": TEXT},
        )
        return query, {"view_path": self.path, f"seen_{name}": seen.texts[name]}

    async def set(self, **fields: object) -> None:
        """Writes columns with no fence, as anyone may those that ask something of the owner."""
        await retry(lambda: self.db.write(*self.setting(**fields)), BRIEFLY)


async def stored_rows(store: Store, db: Database, paths: Sequence[str]) -> Mapping[str, Key]:
    """The rows of these views, and perhaps of others, for `decoded_row`."""
    return await store.rows_of_views(db, "views", tuple(_COLUMNS), paths)


async def read_rows_together(store: Store, views: Sequence[ViewStore]) -> list[ViewRow]:
    """The rows of these views, by one query in each database for all the tasks that ask at this moment."""
    found: dict[Database, Mapping[str, Key]] = {}
    for db in dict.fromkeys(view.db for view in views):
        found[db] = await stored_rows(store, db, [view.path for view in views if view.db is db])
    return [decoded_row(found[view.db].get(view.path, ())) for view in views]


async def view_store(store: Store, view: View) -> ViewStore:
    return ViewStore(await store.beside(view), view.name)


async def read_view_row(store: Store, view: View) -> ViewRow:
    return await (await view_store(store, view)).read()


def forgetting_view(tables: ControlTables, path: str) -> Write:
    """The statement that deletes a view's row, its parked units and its fences."""
    columns = {"views": "view_path", "parked": "view_path", "fences": "subject"}
    deletes = [f"DELETE FROM {tables.quoted(name)} WHERE {column} = $shadow_path;" for name, column in columns.items()]
    return Query("\n".join(deletes), {"shadow_path": TEXT}), {"shadow_path": path}
