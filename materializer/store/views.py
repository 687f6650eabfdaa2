"""What is stored about each view, as JSON in the table `views`. Fields may be added here, but never changed."""

import re
from typing import Any, TypeVar

import attrs
import msgspec

from materializer.database import BRIEFLY, Database, retry
from materializer.errors import DatabaseError
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.schema import TEXT, read_if_present

T = TypeVar("T")

# A fingerprint's options are stored in a field of their own, which the first release ignores. It would take any other
# fingerprint for a new definition, and its scan would delete the rows that SKIP_DELETES has kept.
# Quotes inside JSON strings are escaped, so users' text never matches.
_WITH_OPTIONS = re.compile(r'"fingerprint":"([0-9a-f]{64})\+(\w+)"')
_OPTIONS_APART = re.compile(r'"fingerprint":"([0-9a-f]{64})","options":"(\w+)"')


def to_json(value: object) -> str:
    return _WITH_OPTIONS.sub(r'"fingerprint":"\1","options":"\2"', msgspec.json.encode(value).decode())


def from_json(text: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(_OPTIONS_APART.sub(r'"fingerprint":"\1+\2"', text), type=kind)
    except msgspec.DecodeError as error:
        raise DatabaseError(f"A control table holds a damaged {kind.__name__} value: {error}", "BAD_REQUEST") from None


@attrs.frozen
class StoredDefinition:
    """`text` is a script: the view, and a handler with the inputs that it reads."""

    text: str
    fingerprint: str


@attrs.frozen
class Wanted(StoredDefinition):
    """`at` is the Unix time at which `setup` asked for it, in place of the `displaced` ones that never ran."""

    at: float = 0
    displaced: tuple[StoredDefinition, ...] = ()

    @property
    def with_displaced(self) -> tuple[StoredDefinition, ...]:
        return (*self.displaced, StoredDefinition(self.text, self.fingerprint))


@attrs.frozen
class Record:
    """What the view's table was built from.

    `table`, `sources`, `types` and `ledgers` change when changes may have gone unseen.
    `as_of` is the Unix time at which the definition was put forward. `misfits` are files that it has outlasted.
    `outputs` has the type that each column of this table was first given, before any conversion.
    `derived_not_null` are its columns whose NOT NULL followed from its first definition, and is not the user's wish.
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
class Scan:
    """One pass. Its stages are the view's parts, then the view's own rows if `leftovers` may be among them.

    A `needed` scan is one without which the view may stay wrong. A `lazy` one waits for its period.
    """

    number: int
    reason: str
    needed: bool = True
    lazy: bool = False
    leftovers: bool = True
    whole: bool = True
    rate: int | None = None
    stage: int = 0
    cursor: str | None = None
    done: int = 0
    total: int = 0
    speed: float = 0


@attrs.frozen
class Scans:
    running: Scan | None = None
    pending: Scan | None = None
    stopped: bool = False
    filled: bool = True
    issued: int = 0
    finished: int = 0
    last_started_at: float = 0

    @property
    def waiting(self) -> list[Scan]:
        return [scan for scan in (self.running, self.pending) if scan]

    def awaits(self, number: int) -> bool:
        """Whether the scan of this number, or a later one in its place, is still to end."""
        return self.finished < number and any(scan.number >= number for scan in self.waiting)

    def asking(
        self, reason: str, *, needed: bool = True, lazy: bool = False, leftovers: bool = True, rate: int | None = None
    ) -> "Scans":
        """A request merges only into a scan that has read nothing yet."""
        if (old := self.pending) is None:
            scan = Scan(self.issued + 1, reason, needed, lazy, leftovers, rate=rate)
        else:
            reason = reason if old.lazy and not lazy else old.reason
            needed, lazy, leftovers = old.needed or needed, old.lazy and lazy, old.leftovers or leftovers
            scan = Scan(old.number, reason, needed, lazy, leftovers, rate=rate or old.rate)
        return attrs.evolve(self, pending=scan, issued=scan.number)


@attrs.frozen
class Verified:
    """When a scan or a clean `verify` last covered this table under this definition."""

    at: float
    fingerprint: str
    table: str


@attrs.frozen
class Asked:
    reason: str
    number: str


@attrs.frozen
class ViewRow:
    """`wanted` is a definition that `setup` has asked for, and `doubt` is a reason to scan at the next start.

    `sweep_now` and `sweep_later` are how other processes in shared mode ask the owner for a sweep.
    `texts` are the columns as they were read, which another version may have written with other fields.
    """

    record: Record | None = None
    scans: Scans = Scans()
    wanted: Wanted | None = None
    doubt: str | None = None
    verified: Verified | None = None
    sweep_now: Asked | None = None
    sweep_later: Asked | None = None
    texts: dict[str, str] = attrs.field(factory=dict, eq=False, repr=False)

    @property
    def asked(self) -> dict[str, Asked]:
        return {name: each for name, each in (("sweep_now", self.sweep_now), ("sweep_later", self.sweep_later)) if each}


_KINDS: dict[str, Any] = {
    "record": Record,
    "scans": Scans,
    "wanted": Wanted,
    "doubt": str,
    "verified": Verified,
    "sweep_now": Asked,
    "sweep_later": Asked,
}


class ViewStore:
    """One view's row."""

    def __init__(self, context: Context, db: Database, view: str) -> None:
        self.db = db
        self.path = db.path(view)
        self._table = context.control_table(db, "views")
        self._select = Query(
            f"SELECT {', '.join(_KINDS)} FROM {self._table} WHERE view_path = $view_path;", {"view_path": TEXT}
        )

    async def read(self) -> ViewRow:
        for row in await read_if_present(self.db, self._select, {"view_path": self.path}):
            texts = {name: text for name, text in zip(_KINDS, row, strict=True) if text}
            return ViewRow(**{name: from_json(text, _KINDS[name]) for name, text in texts.items()}, texts=texts)
        return ViewRow()

    def setting(self, **fields: object) -> tuple[Query, dict[str, object]]:
        """The statement that sets these columns, and its values."""
        names = ["view_path", *fields]
        query = Query(
            f"UPSERT INTO {self._table} ({', '.join(names)}) VALUES ({', '.join(f'${name}' for name in names)});",
            {"view_path": TEXT, **dict.fromkeys(fields, TEXT.nullable())},
        )
        return query, {"view_path": self.path, **{n: None if v is None else to_json(v) for n, v in fields.items()}}

    def clearing(self, name: str, seen: ViewRow) -> tuple[Query, dict[str, object]]:
        """The statement that empties a column which others write, unless they have since."""
        query = Query(
            f"UPDATE {self._table} SET {name} = NULL WHERE view_path = $view_path AND {name} = $seen_{name};",
            {"view_path": TEXT, f"seen_{name}": TEXT},
        )
        return query, {"view_path": self.path, f"seen_{name}": seen.texts[name]}

    async def set(self, **fields: object) -> None:
        """For the columns that are written from outside the fence."""
        await retry(lambda: self.db.write(*self.setting(**fields)), BRIEFLY)


async def view_store(context: Context, name: str, destination: str | None) -> ViewStore:
    return ViewStore(context, await context.database(destination), name)
