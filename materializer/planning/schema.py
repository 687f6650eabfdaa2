"""What the planner knows about tables, as plain values."""

import enum
from typing import Any

import attrs

Key = tuple[Any, ...]
"""The values of some columns of one row, as they are on the wire."""

REBUILD_ATTRIBUTE = "ydbmv.rebuild"
"""The attribute of each table that a rebuild has made, or has swapped in."""


@attrs.frozen
class Type:
    """A YQL type. `name` is canonical: `Utf8` and `String` (never `Text`, `Bytes`), `Decimal(22,9)`, `Null`."""

    name: str
    optional: bool = False

    def __str__(self) -> str:
        return f"{self.name}?" if self.optional else self.name

    @property
    def family(self) -> str:
        """The name without its parameters."""
        return self.name.partition("(")[0]

    def nullable(self, optional: bool = True) -> "Type":
        return Type(self.name, optional)


@attrs.frozen
class Column:
    """A column of a table, of a result or of a list parameter."""

    name: str
    type: Type


@attrs.frozen
class Index:
    """A secondary index. It is not `ready` while it is being built."""

    name: str
    columns: tuple[str, ...]
    covers: tuple[str, ...] = ()
    synchronous: bool = True
    unique: bool = False
    ready: bool = True


class FeedMode(enum.Enum):
    """What a feed's records hold besides the key. The names are YDB's."""

    KEYS_ONLY = enum.auto()
    UPDATES = enum.auto()
    NEW_IMAGE = enum.auto()
    OLD_IMAGE = enum.auto()
    NEW_AND_OLD_IMAGES = enum.auto()

    @property
    def has_old_image(self) -> bool:
        return self in (FeedMode.OLD_IMAGE, FeedMode.NEW_AND_OLD_IMAGES)

    @property
    def has_new_image(self) -> bool:
        return self in (FeedMode.NEW_IMAGE, FeedMode.NEW_AND_OLD_IMAGES)


@attrs.frozen
class Feed:
    """A table's changefeed. `barrier_seconds` is 0 if it has no barriers."""

    name: str
    mode: FeedMode
    format: str = "JSON"
    state: str = "ENABLED"
    timestamps: bool = False
    barrier_seconds: float = 0


@attrs.frozen
class Table:
    """The description of a table.

    `identity` changes when a table is dropped and created again. One that `awaits_setup` is not yet as described.
    `rebuild_id` is that of the rebuild that has made it, if one has. `settled_keys` are columns that tell a helper's
    rows apart once the writes have stopped, though nothing enforces it.
    """

    path: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    indexes: tuple[Index, ...] = ()
    feeds: tuple[Feed, ...] = ()
    identity: str = ""
    column_store: bool = False
    estimated_rows: int | None = attrs.field(default=None, eq=False)
    awaits_setup: bool = False
    shards: int | None = attrs.field(default=None, eq=False)
    has_ttl: bool = attrs.field(default=False, eq=False)
    rebuild_id: str = attrs.field(default="", eq=False)
    settled_keys: tuple[tuple[str, ...], ...] = attrs.field(default=(), eq=False)

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    def feed(self, name: str) -> Feed | None:
        return next((feed for feed in self.feeds if feed.name == name), None)

    def feed_mode(self, name: str) -> FeedMode:
        return next(feed.mode for feed in self.feeds if feed.name == name)

    def select(self, names: tuple[str, ...]) -> tuple[Column, ...]:
        by_name = {column.name: column for column in self.columns}
        return tuple(by_name[name] for name in names)

    @property
    def key_columns(self) -> tuple[Column, ...]:
        return self.select(self.key)
