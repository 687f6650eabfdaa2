"""Settings, feeds without tables, and waits that the tests of the database layer share."""

import asyncio
import socket

from materializer.config import ConnectionSettings
from materializer.localdb.namespace import Kind
from materializer.planning.yql import Query
from tests.localdb.wire import publish

NODE = "mv/locks"


def settings_for(server, **changes):
    address = {
        "endpoint": f"127.0.0.1:{server.port}",
        "database": "/local",
        "secure": server.endpoint.startswith("grpcs:"),
    }
    return ConnectionSettings(**{**address, "pool_size": 4, **changes})


def make_feed(server, *, partitions=1, records=0):
    """The feed `t/f` with the consumer `c`. Its records are whatever `publish` is given."""
    if server.state.namespace.find("t") is None:
        server.state.namespace.create("t", Kind.TABLE)
    topic = server.state.broker.create("t/f", partitions=partitions)
    topic.add_consumer("c")
    publish(topic, range(records))
    for partition in topic.partitions:
        partition.deliver_all()
    return topic


async def take(session, count):
    """Batches until they hold `count` messages."""
    batches = []
    async with asyncio.timeout(10):
        while sum(len(batch.messages) for batch in batches) < count:
            batches.append(await anext(session))
    return batches


def numbers(batches):
    return sorted(int(message) for batch in batches for message in batch.messages)


def count_calls(server, method):
    """Its `hits` are the calls of this method from now on."""
    return server.faults.delay_calls(method, 0, times=None)


def our_tasks():
    codes = ((task, getattr(task.get_coro(), "cr_code", None)) for task in asyncio.all_tasks())
    return [task for task, code in codes if code and "materializer/database" in code.co_filename.replace("\\", "/")]


def closed_port():
    """A socket that keeps a port to itself and refuses connections to it."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder


async def make_table(db, name="t", columns="k Int32 NOT NULL, v Utf8", key="k", options=""):
    await db.ddl(f"CREATE TABLE `{name}` ({columns}, PRIMARY KEY ({key})) {options and f'WITH ({options})'}")
    return await db.describe_table(name)


def upsert(table):
    return Query(f"UPSERT INTO `{table.path}` SELECT * FROM AS_TABLE($rows)", {"rows": table.columns})


async def rows_of(db, table):
    names = ", ".join(f"`{column.name}`" for column in table.columns)
    [rows] = await db.read(Query(f"SELECT {names} FROM `{table.path}` ORDER BY {', '.join(table.key)}"))
    return rows.tuples()
