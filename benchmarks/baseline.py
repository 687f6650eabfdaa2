"""The loop that anyone would write on the public SDK. It deletes nothing, and has no lock and no fence."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator

import ydb

from benchmarks.workloads import CONSUMER, Workload

BATCH = 1000
UPSERT_ROWS = 10_000
"""Only a fan-out gives more, and one request could not hold them all."""


class Baseline:
    def __init__(self, driver: ydb.aio.Driver, pool: ydb.aio.QuerySessionPool, workload: Workload) -> None:
        self.driver = driver
        self.pool = pool
        self.workload = workload
        self.row_type = ydb.StructType()

    async def prepare(self) -> None:
        for column in (await self.driver.table_client.describe_table("/local/v")).columns:
            self.row_type.add_member(column.name, column.type)

    async def copy(self, select: str, parameters: dict[str, object]) -> list[dict[str, object]]:
        rows = [row for part in await self.pool.execute_with_retries(select, parameters) for row in part.rows]
        for start in range(0, len(rows), UPSERT_ROWS):
            some = (rows[start : start + UPSERT_ROWS], ydb.ListType(self.row_type))
            await self.pool.execute_with_retries("UPSERT INTO v SELECT * FROM AS_TABLE($rows)", {"$rows": some})
        return rows

    async def follow(self, table: str, select: str) -> None:
        async with self.driver.topic_client.reader(f"{table}/feed", CONSUMER) as reader:
            while True:
                batch = await reader.receive_batch(max_messages=BATCH)
                records = [json.loads(message.data) for message in batch.messages]
                if keys := self.workload.keys_to_select(records):
                    await self.copy(select, {"$keys": [*keys]})
                reader.commit(batch)

    async def fill(self, page: str) -> None:
        after = -1
        while rows := await self.copy(page, {"$after": after}):
            after = max(row["id"] for row in rows)


@contextlib.asynccontextmanager
async def running(url: str, workload: Workload) -> AsyncIterator[Baseline]:
    endpoint, credentials = url.removesuffix("/local"), ydb.AnonymousCredentials()
    async with ydb.aio.Driver(endpoint=endpoint, database="/local", credentials=credentials) as driver:
        await driver.wait(30)
        async with ydb.aio.QuerySessionPool(driver) as pool, asyncio.TaskGroup() as group:
            baseline = Baseline(driver, pool, workload)
            await baseline.prepare()
            await pool.execute_with_retries("SELECT 1")
            for table, select in workload.selects.items():
                group.create_task(baseline.follow(table, select))
            yield baseline
