"""The shop's database. Run this file once to create the tables, the view and its feed."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import urlsplit

import ydb

from materializer import Config, Materializer

URL = os.environ.get("SHOP_YDB_URL", "grpc://localhost:2136/local")
CONFIG = Config(url=URL, definitions_file=Path(__file__).with_name("views.sql"))

TABLES = (
    "CREATE TABLE IF NOT EXISTS customers (id Int64 NOT NULL, name Utf8, PRIMARY KEY (id))",
    "CREATE TABLE IF NOT EXISTS orders"
    " (id Uuid NOT NULL, customer_id Int64, item Utf8, status Utf8, placed_at Timestamp, PRIMARY KEY (id))",
    "UPSERT INTO customers (id, name) VALUES (1, 'Customer 1'u), (2, 'Customer 2'u)",
)


@contextlib.asynccontextmanager
async def open_pool() -> AsyncIterator[ydb.aio.QuerySessionPool]:
    url, credentials = urlsplit(URL), ydb.AnonymousCredentials()
    driver = ydb.aio.Driver(endpoint=f"{url.scheme}://{url.netloc}", database=url.path, credentials=credentials)
    async with driver:
        await driver.wait(timeout=30, fail_fast=True)
        async with ydb.aio.QuerySessionPool(driver) as pool:
            yield pool


async def main() -> None:
    async with open_pool() as pool:
        for statement in TABLES:
            await pool.execute_with_retries(statement)
    engine = Materializer(CONFIG)
    await engine.apply()
    await engine.setup_replica("order_list")
    print("The shop is set up.")


if __name__ == "__main__":
    asyncio.run(main())
