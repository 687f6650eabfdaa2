"""What is stored about deliveries, all in the main database. Any process can read it, with no definitions."""

import enum
import secrets
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from materializer.database import BRIEFLY, Key, key_from_json, key_to_json, retry
from materializer.errors import ConfigError, Position
from materializer.language.syntax import Input
from materializer.planning.schema import Column, Feed, Table
from materializer.planning.schema_objects import Kind, SchemaObject
from materializer.planning.yql import Query
from materializer.store.control_tables import COUNT, TEXT, ControlTables, Write, read_if_present
from materializer.store.parked import ParkedKey, ParkedTable, parked_id
from materializer.store.stored_json import from_json, to_json

DELIVERY_FEED = "mv_deliveries"
"""The feed that all deliveries of a view share, since YDB gives a table only five.

It does not start with `ydbmv_`: our indexes do, and a table's indexes and feeds share their names.
"""

NAME_PREFIX = "delivery:"
"""What tells a delivery from a handler or a view of the same name, in a command that takes either."""

RECEIVER = "the receiver"
ON_RESET = "on_reset"

_COLUMNS = "name, id, view_name, destination, feed, consumer, progress, gap, version"


def job_name(delivery: str) -> str:
    """The name of a delivery's job, by which its lock, its row in `handlers` and its fence go."""
    return f"ydbmv$delivery:{delivery}"


def is_receivers_error(text: str) -> bool:
    """Whether the error in an owner's report was raised by the user's code."""
    return text.startswith((f"{RECEIVER} raised ", f"{ON_RESET} raised "))


def other_feeds(table: Table) -> list[Feed]:
    """The feeds whose readers may need every record. A delivery makes up for those that it loses."""
    return [feed for feed in table.feeds if feed.name != DELIVERY_FEED]


class Stage(enum.StrEnum):
    """What a delivery owes its receiver besides live changes. The values are stored."""

    RESET = "reset"
    """A call of `on_reset`, before anything else. A fill follows."""
    COMPARE = "compare"
    """The deletes of the delivered keys that the view no longer has. A fill follows."""
    FILL = "fill"
    LIVE = "live"


@attrs.frozen(kw_only=True)
class Progress:
    """How far a delivery has come.

    Attributes:
        origin: The identities of the table and the feed that it follows.
        columns: The names and types of the columns that it hands over.
        keeps_keys: Whether it records the delivered keys, which it does unless it has an `on_reset`.
        key_record: The identity of the table `delivered_keys` that has those keys.
        reason: Why it last began a fill.
        cursor: The last key that the stage has covered.
        rows_done: The keys that the stage has covered.
        rows_total: An estimate of the view's rows.
    """

    origin: tuple[str, str]
    columns: tuple[str, ...]
    keeps_keys: bool
    key_record: str = ""
    stage: Stage
    reason: str
    cursor: str | None = None
    rows_done: int = 0
    rows_total: int = 0

    def entering(self, stage: Stage) -> "Progress":
        return attrs.evolve(self, stage=stage, cursor=None, rows_done=0)

    def filling_again(self, reason: str) -> "Progress":
        """The progress with a whole fill still to come."""
        if self.stage in (Stage.RESET, Stage.COMPARE):
            return self
        return attrs.evolve(self.entering(Stage.FILL), reason=reason)


@attrs.frozen
class Delivery:
    """One row of the table `deliveries`.

    Attributes:
        id: It changes when the name is used again, and is None once the delivery is removed.
        progress: None until an owner has started.
        gap: Why it is to start from the beginning, until an owner has taken that up.
        version: No change has had a version as high. It outlives a removal, and so does the row.
    """

    name: str
    id: str | None
    view: str
    destination: str | None
    feed: str
    consumer: str
    progress: Progress | None = None
    gap: str | None = None
    version: int = 0

    @property
    def job(self) -> str:
        return job_name(self.name)

    @property
    def input(self) -> Input:
        return Input(self.view, self.feed, position=Position(self.job, 1, 1))

    def schema_objects(self, table_path: str) -> tuple[SchemaObject, SchemaObject]:
        """Its feed and its consumer."""
        feed = SchemaObject(Kind.FEED, table_path, self.feed, destination=self.destination)
        return feed, attrs.evolve(feed, kind=Kind.CONSUMER, consumer=self.consumer)


def _delivery_in(row: Key) -> Delivery:
    name, identifier, view, destination, feed, consumer, text, gap, version = row
    progress = from_json(text, Progress) if text else None
    return Delivery(name, identifier, view, destination, feed, consumer, progress, gap, version or 0)


class DeliveryTable:
    """The reader and writer of the table `deliveries`, which is absent until a delivery is first used."""

    def __init__(self, tables: ControlTables) -> None:
        self._tables = tables
        self._db = tables.db
        self._table = tables.quoted("deliveries")
        self._one = Query(f"SELECT {_COLUMNS} FROM {self._table} WHERE name = $name;", {"name": TEXT})

    async def read(self) -> dict[str, Delivery]:
        """By name, all that are not removed."""
        query = Query(f"SELECT {_COLUMNS} FROM {self._table} WHERE id IS NOT NULL;")
        return {row[0]: _delivery_in(row) for row in sorted(await read_if_present(self._db, query))}

    async def row(self, name: str) -> Delivery | None:
        """The row, even of a removed delivery."""
        return next(map(_delivery_in, await read_if_present(self._db, self._one, {"name": name})), None)

    async def named(self, name: str) -> Delivery:
        """It raises ConfigError if there is no such delivery."""
        if (found := await self.row(name)) and found.id:
            return found
        known = ", ".join(await self.read())
        raise ConfigError(f"There is no delivery {name}" + (f". There are: {known}" if known else ""))

    async def add(self, name: str, view: str, destination: str | None) -> Delivery:
        """Stores a new delivery unless the name has one, and returns the one that it has then."""
        new = Delivery(name, secrets.token_hex(8), view, destination, DELIVERY_FEED, f"ydbmv_delivery_{name}")
        upsert, values = self._setting(
            name,
            id=new.id,
            view_name=view,
            destination=destination,
            feed=new.feed,
            consumer=new.consumer,
            progress=None,
            gap=None,
        )

        async def attempt() -> Delivery:
            async with self._db.transaction() as transaction:
                [rows] = await transaction.read(self._one, {"name": name})
                if (found := next(map(_delivery_in, rows.tuples()), None)) and found.id:
                    return found
                await transaction.commit(upsert, values)
            return new

        return await retry(attempt, BRIEFLY)

    def _setting(self, name: str, **texts: str | None) -> Write:
        columns = ("name", *texts)
        body = f"UPSERT INTO {self._table} ({', '.join(columns)}) VALUES (${', $'.join(columns)});"
        return Query(body, {"name": TEXT} | dict.fromkeys(texts, TEXT.nullable())), {"name": name, **texts}

    def setting_progress(self, name: str, progress: Progress, *, closes_gap: bool = False) -> Write:
        return self._setting(name, progress=to_json(progress), **({"gap": None} if closes_gap else {}))

    def setting_gap(self, name: str, reason: str) -> Write:
        return self._setting(name, gap=reason)

    def removing(self, name: str) -> Write:
        return self._setting(name, id=None)

    def setting_version(self, name: str, version: int) -> Write:
        body = f"UPSERT INTO {self._table} (name, version) VALUES ($name, $version);"
        return Query(body, {"name": TEXT, "version": COUNT}), {"name": name, "version": version}

    async def first_free_version(self, name: str) -> int:
        """One attempt. It is no less than the time in microseconds, in case the row has been lost."""
        body = f"SELECT version FROM {self._table} WHERE name = $name;\nSELECT CurrentUtcTimestamp() AS moment;"
        results = await self._db.read(Query(body, {"name": TEXT}), {"name": name})
        return max(int(value or 0) for rows in results for (value,) in rows.tuples())

    async def key_record(self) -> str:
        """One attempt to find the identity of the table `delivered_keys`."""
        table = await self._db.describe_table(self._tables.path("delivered_keys"))
        return table.identity if table else ""

    def parked_table(self, name: str) -> ParkedTable:
        return ParkedTable(self._tables, job_name(name))

    async def parked(self, delivery: Delivery, limit: int) -> list[ParkedKey]:
        """Its parked keys. Their `part` is the delivery's name."""
        keys = await self.parked_table(delivery.name).listed(limit)
        return [attrs.evolve(each, view=delivery.view, part=delivery.name, delivery=delivery.name) for each in keys]


class TypedKey(NamedTuple):
    """A view key with the names of its types. A rebuild may change those, and the old keys must still be deleted."""

    types: str
    values: Key

    @property
    def id(self) -> str:
        return parked_id(self.types, self.values)


class DeliveredKeys:
    """One delivery's rows in the table `delivered_keys`: every key whose row its receiver may hold."""

    def __init__(self, tables: ControlTables, name: str) -> None:
        self._db = tables.db
        self._name = {"name": name}
        table = tables.quoted("delivered_keys")
        self._record = Query(
            f"UPSERT INTO {table} SELECT $name AS delivery, id, key_types, view_key FROM AS_TABLE($record);",
            {"name": TEXT, "record": tuple(Column(column, TEXT) for column in ("id", "key_types", "view_key"))},
        )
        self._forget = Query(
            f"DELETE FROM {table} ON SELECT $name AS delivery, id FROM AS_TABLE($forget);",
            {"name": TEXT, "forget": (Column("id", TEXT),)},
        )
        self._page = Query(
            f"SELECT delivery, id, key_types, view_key FROM {table}"
            " WHERE delivery = $name AND id > $after ORDER BY delivery, id LIMIT $limit;",
            {"name": TEXT, "after": TEXT, "limit": COUNT},
        )

    def recording(self, keys: Iterable[TypedKey]) -> Write:
        return self._record, {**self._name, "record": [(key.id, key.types, key_to_json(key.values)) for key in keys]}

    def forgetting(self, keys: Iterable[TypedKey]) -> Write:
        return self._forget, {**self._name, "forget": [(key.id,) for key in keys]}

    async def page(self, after: str | None, limit: int) -> tuple[list[TypedKey], str | None]:
        """One attempt at the next keys, with the cursor of the next page if there may be one."""
        [found] = await self._db.read(self._page, {**self._name, "after": after or "", "limit": limit})
        rows = found.tuples()
        keys = [TypedKey(types, key_from_json(text)) for _, _, types, text in rows]
        return keys, rows[-1][1] if len(rows) == limit else None
