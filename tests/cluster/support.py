"""A few small handlers, and ways to wait for a cluster."""

import asyncio

from tests.world import script

HOUR = 3_600_000
# With polls this rare, whatever happens in a test happens because a notification came or a session ended.
# The time-out is long, so that a slow machine ends no session and cuts no start short.
SETTINGS = {"mv.scan.period.ms": HOUR, "mv.coord.startup.ms": 0, "job.coordination.timeout": 30}
POLLING = SETTINGS | {"mv.scan.period.ms": 200}
QUERY = "SELECT o.id AS id, o.amount AS amount FROM orders AS o"


def handlers(count):
    return "".join(script(handler=f"h{n}", **{f"v{n}": QUERY}) for n in range(count))


async def set_up(world, definitions, settings=SETTINGS, start=(), rows=3):
    await world.sql("CREATE TABLE orders (id Int64 NOT NULL, amount Int64, PRIMARY KEY (id))")
    await world.fill("orders", rows, id="n", amount="n")
    engine = world.engine(definitions, settings)
    await engine.setup()
    for name in start:
        await engine.start_job(name)
    return engine


async def eventually(read, condition=bool):
    """Like `until`, at a pace that suits a query, and a failure shows the last value."""
    value = None
    try:
        async with asyncio.timeout(45):
            while not condition(value := await read()):
                await asyncio.sleep(0.1)
    except TimeoutError:
        raise AssertionError(f"still {value}") from None
    return value


def placement(cluster):
    return {name: job.runners for name, job in cluster.jobs.items() if job.state == "running"}


def loads(cluster):
    return sorted(len(each.jobs) for each in cluster.runners.values() if each.alive)


async def commands(world, columns="command_type, job_name, command_status"):
    rows = await world.sql("SELECT * FROM `mv/commands` ORDER BY command_no")
    return [tuple(row[name.strip()] for name in columns.split(",")) for row in rows]
