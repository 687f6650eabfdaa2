"""Writes the database of this folder through `dev-server --data`. `record.py` runs it on the release's own code."""

import asyncio
import contextlib
import subprocess
import sys
from pathlib import Path

import ydb

from materializer import Config, Materializer

DEFINITIONS = Path(__file__).with_name("views.sql").read_text()
REBUILT = DEFINITIONS.replace("o.amount AS total", "o.amount AS total, o.customer_id AS customer_id")
SETTINGS = {"view.tens.key": "k", "view.shared_tens.key": "k"}
EXCLUSIVE = ("plain", "parking", "pausing", "scanning", "rebuilding", "batching", "computing")
SHARED = ("sharing", "shared_computing")
EVENTS = 40
WRONG = -1

SOURCES = (
    "CREATE TABLE countries (id Int64 NOT NULL, name Utf8, PRIMARY KEY (id))",
    "CREATE TABLE customers (id Int64 NOT NULL, name Utf8, country_id Int64, PRIMARY KEY (id))",
    "ALTER TABLE customers ADD INDEX by_country GLOBAL SYNC ON (country_id)",
    "CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, amount Int64, PRIMARY KEY (id))",
    "CREATE TABLE events (id Int64 NOT NULL, n Int64, PRIMARY KEY (id))",
    "UPSERT INTO countries (id, name) VALUES (1, 'Peru'u), (2, 'Siam'u), (3, 'Persia'u)",
    "UPSERT INTO customers (id, name, country_id) VALUES (1, 'Ada'u, 1), (2, 'Bo'u, 2), (3, 'Cy'u, 3)",
    "UPSERT INTO orders (id, customer_id, amount) VALUES (10, 1, 1), (20, 2, 2), (30, 3, 3), (40, 1, 4), (50, 2, 5)",
    f"UPSERT INTO events (id, n) VALUES {', '.join(f'({n}, {n})' for n in range(EVENTS))}",
)
UNREAD_CHANGES = (
    "UPSERT INTO orders (id, customer_id, amount) VALUES (60, 3, 6)",
    "DELETE FROM orders WHERE id = 40",
    "UPDATE customers SET name = 'Ada L.'u WHERE id = 1",
    "UPDATE countries SET name = 'Perú'u WHERE id = 1",
)


def engine(url, definitions=DEFINITIONS, settings=None):
    return Materializer(Config(url, definitions, settings=SETTINGS | (settings or {})))


async def until(condition):
    async with asyncio.timeout(120):
        while not await condition():
            await asyncio.sleep(0.05)


async def leave_jobs(url):
    async with engine(url).running_cluster() as runner:
        await runner.start_job("started_job", settings={"applyThreads": 2})
        await runner.start_job("stopped_job")
        await runner.caught_up()
        await runner.stop_job("stopped_job")


async def leave_shared_handlers(url):
    async with engine(url, settings={"job.shared": True}).running(SHARED) as owner:
        await owner.caught_up()


async def leave_exclusive_handlers(url, sql):
    async def is_logged():
        [history] = await sql("SELECT * FROM `mv/dict_hist`")
        return len(history.rows) == 2

    async def is_half_scanned():
        return (await owner.status()).views["event_list"].scan.done >= EVENTS // 4

    async with engine(url, settings={"job.batch.select": 2}).running(EXCLUSIVE) as owner:
        await owner.caught_up()
        await sql("UPDATE orders SET amount = NULL WHERE id = 30")
        await sql("UPDATE countries SET name = 'Thailand'u WHERE id = 2")
        await owner.caught_up()
        await owner.pause("pausing")
        await engine(url, REBUILT).rebuild("rebuilt_list", hold=True)

        # The history gets this change, and no check of the dictionary follows.
        await sql("UPDATE countries SET name = 'Iran'u WHERE id = 3")
        await until(is_logged)

        await owner.scan("event_list", rate=2, wait=False)
        await until(is_half_scanned)
    # A scan that goes on mends only the last row. One that starts again mends the first too.
    await sql(f"UPDATE event_list SET n = {WRONG} WHERE id IN (0, {EVENTS - 1})")


async def outlast_retention(driver, sql):
    """A feed keeps what an important consumer has not read. Losing that would rightly cause a scan."""
    for table in "countries", "customers", "orders", "events":
        for consumer in (await driver.topic_client.describe_topic(f"/local/{table}/feed")).consumers:
            await sql(f"ALTER TOPIC `{table}/feed` ALTER CONSUMER `{consumer.name}` SET (important = true)")


async def populate(url):
    credentials = ydb.AnonymousCredentials()
    driver = ydb.aio.Driver(endpoint=url.removesuffix("/local"), database="/local", credentials=credentials)
    async with driver, ydb.aio.QuerySessionPool(driver) as pool:
        await driver.wait(30)
        sql = pool.execute_with_retries
        for statement in SOURCES:
            await sql(statement)
        await engine(url).setup()
        await engine(url).setup_replica("order_list")
        await outlast_retention(driver, sql)
        await leave_jobs(url)
        await leave_shared_handlers(url)
        await leave_exclusive_handlers(url, sql)
        for statement in UNREAD_CHANGES:
            await sql(statement)


@contextlib.contextmanager
def dev_server(data):
    command = [sys.executable, "-m", "materializer", "dev-server", "--port", "0", "--data", data]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


if __name__ == "__main__":
    with dev_server(sys.argv[1]) as url:
        asyncio.run(populate(url))
