"""A service that keeps its own views up to date, on its own driver."""

import asyncio
from pathlib import Path
from urllib.parse import urlsplit

import ydb

from materializer import Config, Materializer


async def main() -> None:
    config = Config.load(Path(__file__).with_name("materializer.toml"))
    url = urlsplit(config.url or "")
    credentials = ydb.AnonymousCredentials()
    driver = ydb.aio.Driver(endpoint=f"{url.scheme}://{url.netloc}", database=url.path, credentials=credentials)
    async with driver:
        await driver.wait(timeout=5, fail_fast=True)
        engine = Materializer(config, driver=driver)
        await engine.apply(wait=False)
        async with ydb.aio.QuerySessionPool(driver) as pool, engine.running():
            for status in ("new", "shipped"):
                await pool.execute_with_retries(
                    "DECLARE $status AS Utf8; UPDATE orders SET status = $status WHERE id = 11", {"$status": status}
                )
                await engine.caught_up()
                results = await pool.execute_with_retries("SELECT * FROM orders_by_status WHERE id = 11")
                print([(row.status, row.id, row.customer) for result in results for row in result.rows])


if __name__ == "__main__":
    asyncio.run(main())
