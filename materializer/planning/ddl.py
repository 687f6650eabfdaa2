"""DDL for what `setup` creates."""

from collections.abc import Mapping, Sequence

import attrs

from materializer.config import ViewSettings
from materializer.planning.schema import Column, FeedMode, Index, Table
from materializer.planning.yql import quote

INDEX_PREFIX = "ydbmv_"


def _names(names: Sequence[str]) -> str:
    return ", ".join(map(quote, names))


def _index(index: Index) -> str:
    if index.unique:
        kind = "UNIQUE SYNC"
    elif index.synchronous:
        kind = "SYNC"
    else:
        kind = "ASYNC"
    covers = f" COVER ({_names(index.covers)})" if index.covers else ""
    return f"INDEX {quote(index.name)} GLOBAL {kind} ON ({_names(index.columns)}){covers}"


def new_index(table: Table, columns: Sequence[str]) -> Index:
    """An index on `columns`, under a name that the table does not use."""
    name = stem = INDEX_PREFIX + "_".join(columns)[:200]
    taken = {index.name for index in table.indexes} | {feed.name for feed in table.feeds}
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return Index(name, tuple(columns))


def table_options(settings: ViewSettings) -> dict[str, str]:
    # A table starts as one shard, which writes on one core, and YDB's default splits it only at 2 GB.
    return {"AUTO_PARTITIONING_BY_LOAD": "ENABLED", **settings.partitioning}


def create_table(table: Table, options: Mapping[str, str]) -> str:
    items = [f"{quote(c.name)} {c.type.name}{'' if c.type.optional else ' NOT NULL'}" for c in table.columns]
    items += [*map(_index, table.indexes), f"PRIMARY KEY ({_names(table.key)})"]
    settings = ", ".join(f"{name} = {value}" for name, value in options.items())
    body = ",\n    ".join(items)
    with_clause = f" WITH ({settings})" if settings else ""
    return f"CREATE TABLE {quote(table.path)} (\n    {body}\n){with_clause};"


def add_column(table: Table, column: Column) -> str:
    return f"ALTER TABLE {quote(table.path)} ADD COLUMN {quote(column.name)} {column.type.name};"


def add_index(table: Table, index: Index) -> str:
    return f"ALTER TABLE {quote(table.path)} ADD {_index(index)};"


@attrs.frozen
class FeedOptions:
    """A new feed's options. YDB drops fractions of a second, and a barrier interval of 0 is none."""

    mode: FeedMode = FeedMode.KEYS_ONLY
    barrier_seconds: int = 1
    partitions: int | None = None
    auto_partitioning: bool = False
    retention_seconds: int | None = None


def add_feed(path: str, feed: str, options: FeedOptions) -> str:
    items = ["FORMAT = 'JSON'", f"MODE = '{options.mode.name}'", "VIRTUAL_TIMESTAMPS = TRUE"]
    if options.barrier_seconds:
        # RESOLVED_TIMESTAMPS is the spelling that every supported release knows.
        items.append(f"RESOLVED_TIMESTAMPS = Interval('PT{options.barrier_seconds}S')")
    if options.retention_seconds:
        items.append(f"RETENTION_PERIOD = Interval('PT{options.retention_seconds}S')")
    if options.partitions:
        items.append(f"TOPIC_MIN_ACTIVE_PARTITIONS = {options.partitions}")
    if options.auto_partitioning:
        items.append("TOPIC_AUTO_PARTITIONING = 'ENABLED'")
    return f"ALTER TABLE {quote(path)} ADD CHANGEFEED {quote(feed)} WITH ({', '.join(items)});"


def add_consumer(path: str, feed: str, consumer: str) -> str:
    return f"ALTER TOPIC {quote(f'{path}/{feed}')} ADD CONSUMER {quote(consumer)};"
