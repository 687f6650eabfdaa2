"""A receiver that remembers what it was given, and tables to deliver. Any table will do in place of a view."""

import asyncio
import contextlib

from materializer.metrics import Metrics
from materializer.operations.connection import SharedConnection
from materializer.store.deliveries import DeliveryTable, Stage
from tests.world import until

FEED = "t/mv_deliveries"
CONSUMER = "ydbmv_delivery_search"
JOB = "ydbmv$delivery:search"


class Index:
    """It keeps the highest version of each key, as the manual advises. `identity` is what it takes a key for.

    While it is `down` every call fails, and so does one with a change that it `refuses`. `gate` holds calls back.
    """

    def __init__(self, identity=tuple):
        self.rows = {}
        self.versions = {}
        self.calls = []
        self.taken = []
        self.ignored = []
        self.resets = 0
        self.floor = 0
        self.down = False
        self.refuses = lambda change: False
        self.gate = asyncio.Event()
        self.gate.set()
        self._identity = identity

    async def __call__(self, changes):
        self.calls.append(changes)
        await self.gate.wait()
        if self.down:
            raise ConnectionError("it is down")
        if refused := [each.key for each in changes if self.refuses(each)]:
            raise ValueError(f"no good: {refused[0]}")
        for change in changes:
            key = self._identity(change.key)
            if change.version < max(self.floor, self.versions.get(key, 0)):
                self.ignored.append(change)
                continue
            self.versions[key] = change.version
            self.taken.append(change)
            if change.row is None:
                self.rows.pop(key, None)
            else:
                self.rows[key] = change.row

    async def reset(self, version):
        if self.down:
            raise ConnectionError("it is down")
        self.resets += 1
        self.floor = max(self.floor, version)
        self.rows = {key: row for key, row in self.rows.items() if self.versions[key] > version}

    def options(self, resets):
        return {"name": "search", "on_reset": self.reset if resets else None}

    async def comes_to_equal(self, world, table="t", but=()):
        """Waits until it has just the table's rows, leaving aside the keys in `but`."""

        async def is_equal():
            rows = await world.sql(f"SELECT * FROM `{table}`")
            wanted = {self._identity(tuple(row[name] for name in key)): row for row in rows}
            differing[:] = [k for k in {*wanted, *self.rows} - set(but) if wanted.get(k) != self.rows.get(k)]
            return not differing

        key = (await world.describe(table)).primary_key
        differing = []
        try:
            await until(is_equal)
        except TimeoutError:
            raise AssertionError(f"these keys differ: {differing[:10]}") from None


async def stock(world, rows=10):
    await world.sql("CREATE TABLE t (id Int64 NOT NULL, name Text, PRIMARY KEY (id))")
    await world.fill("t", rows, id="n", name="'a'u")


async def put(world, key, name):
    await world.sql(f"UPSERT INTO t (id, name) VALUES ({key}, '{name}'u)")


async def delete(world, key):
    await world.sql(f"DELETE FROM t WHERE id = {key}")


def is_bad(change):
    return change.row is not None and change.row["name"] == "bad"


def total(registry, name):
    return sum(each.value for family in registry.collect() for each in family.samples if each.name == f"ydbmv_{name}")


class Stored:
    """What another process, with no definitions, reads of the delivery `search`."""

    def __init__(self, connection):
        self.connection = connection
        self.db = connection.resources.store.db
        self.table = DeliveryTable(connection.resources.store.main)

    async def progress(self):
        return (await self.table.named("search")).progress

    async def is_live(self):
        delivery = await self.table.named("search")
        return delivery.progress and delivery.progress.stage is Stage.LIVE and not delivery.gap

    async def parked(self):
        return {each.key: each.error for each in await self.table.parked(await self.table.named("search"), 1000)}

    async def has_parked(self, *keys):
        async def is_so():
            return (await self.parked()).keys() == set(keys)

        await until(is_so)

    async def partitions(self, table="t"):
        return (await self.db.describe_topic(table, "mv_deliveries", CONSUMER)).partitions

    async def settles(self, table="t"):
        """Waits until the fill has ended, and all that the feed has now is committed."""
        await until(self.is_live)
        ends = {each.id: each.end for each in await self.partitions(table)}

        async def is_committed():
            return all(each.committed >= ends.get(each.id, 0) for each in await self.partitions(table))

        await until(is_committed)

    async def has_unread(self, count=1):
        async def is_so():
            return sum(each.end - each.committed for each in await self.partitions()) >= count

        await until(is_so)


@contextlib.asynccontextmanager
async def looking(world):
    async with SharedConnection(world.config(), Metrics(None), None, world.tuning)() as connection:
        yield Stored(connection)
