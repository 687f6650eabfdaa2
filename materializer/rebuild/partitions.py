"""Splitting a shadow into partitions as it is created."""

import itertools
from collections.abc import Sequence

from materializer.config import ViewSettings
from materializer.database import Database, Key
from materializer.database.paging import random_rows
from materializer.planning.conversion import INTEGERS, TEXTS
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Column, Table
from materializer.planning.yql import bytes_literal
from materializer.rebuild.shadow_design import MAX_PARTITIONS
from materializer.store.store import Store
from materializer.views.host import open_reader

_SAMPLED_PER_PARTITION = 100


def splittable(table: Table) -> tuple[Column, ...]:
    """The leading key columns whose values PARTITION_AT_KEYS can spell."""
    return tuple(itertools.takewhile(lambda c: c.type.name in INTEGERS or c.type.name in TEXTS, table.key_columns))


def partition_count(bounds: Sequence[Key], settings: ViewSettings) -> int:
    """The number of partitions that the shadow starts with, given the live table's boundaries.

    A table starts as one partition, whatever its minimum, so the live table's count is carried over too.
    """
    if settings.partitions:
        return settings.partitions
    live_count = len(bounds) + 1
    return min(live_count, int(settings.partitioning.get(MAX_PARTITIONS, live_count)))


def carried_bounds(live: Table, bounds: Sequence[Key], table: Table) -> list[Key]:
    """The live table's boundaries, if the new key starts with the columns that they are on."""
    width = min(len(splittable(table)), *map(len, bounds))

    def leading_columns(of: Table) -> list[tuple[str, str]]:
        return [(column.name, column.type.name) for column in of.key_columns[:width]]

    if width and leading_columns(live) == leading_columns(table):
        return [bound[:width] for bound in bounds]
    return []


async def sampled_keys(store: Store, db: Database, old: ViewPlan, new: ViewPlan, count: int, rows: int) -> list[Key]:
    """A sorted sample of the shadow's keys, enough to cut about that many `rows` into `count` partitions."""
    columns = splittable(new.target)
    if not columns:
        return []
    wanted = count * _SAMPLED_PER_PARTITION
    share = min(1.0, wanted / max(rows, 1))
    # The live table is the cheaper one to sample, if it has the new key's columns.
    if all((stored := old.target.column(c.name)) and stored.type.name == c.type.name for c in columns):
        keys = await random_rows(db, old.target, [column.name for column in columns], share, wanted)
    elif new.awaits_helpers:
        return []
    else:
        view = await open_reader(store, new)
        samples = [await source.sample_keys(view, share, wanted) for _, source in view.unit_sources]
        keys = [key[: len(columns)] for sample in samples for key in sample]
    # Python orders numbers and texts as YDB does. A boundary cannot hold NULL.
    return sorted(key for key in keys if None not in key)


def split_points(sample: Sequence[Key], count: int) -> str | None:
    """YQL for the boundaries that cut a sorted sample of keys into `count` equal parts."""
    usable = [key for key in sample if all(map(_can_be_spelt, key))]
    if not usable:
        return None
    points = dict.fromkeys(usable[len(usable) * number // count] for number in range(1, count))
    if not points:
        return None
    texts = [", ".join(map(_literal, point)) for point in points]
    if len(usable[0]) > 1:
        texts = [f"({text})" for text in texts]
    return f"({', '.join(texts)})"


def _can_be_spelt(value: object) -> bool:
    """Whether PARTITION_AT_KEYS takes a value. It takes neither NULL nor a minus sign."""
    return value is not None and not (isinstance(value, int) and value < 0)


def _literal(value: object) -> str:
    if isinstance(value, int):
        return str(value)
    return bytes_literal(value if isinstance(value, bytes) else str(value).encode())
