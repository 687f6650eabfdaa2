"""Keeps Redis equal to a view of orders. Run any number of copies, and read with `HGET order:10 document`."""

import asyncio
import logging
import os
from pathlib import Path

from redis.asyncio import Redis, RedisError

from materializer import Config, Materializer, MaterializerError, RowChange

DELIVERY = "redis"
FLOOR = "orders:floor"  # The version of the last reset.

# A frozen owner may wake and send an old change. So a deleted order keeps its version, as a tombstone.
STORE = """
local floor, order, version, document = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
if tonumber(version) >= math.max(redis.call('GET', floor) or 0, redis.call('HGET', order, 'version') or 0) then
    redis.call('HSET', order, 'version', version)
    if document then redis.call('HSET', order, 'document', document) else redis.call('HDEL', order, 'document') end
end
"""
RAISE_FLOOR = """
if tonumber(ARGV[1]) > tonumber(redis.call('GET', KEYS[1]) or 0) then redis.call('SET', KEYS[1], ARGV[1]) end
"""
REMOVE_OLDER = """
for _, order in ipairs(KEYS) do
    if tonumber(redis.call('HGET', order, 'version') or 0) < tonumber(ARGV[1]) then redis.call('DEL', order) end
end
"""


class Cache:
    def __init__(self, redis: Redis) -> None:
        self.redis = redis
        self.store_script = redis.register_script(STORE)

    async def store(self, changes: list[RowChange[dict]]) -> None:
        async with self.redis.pipeline(transaction=False) as pipeline:
            for change in changes:
                document = [] if change.row is None else [change.row["document"]]
                await self.store_script([FLOOR, f"order:{change.key[0]}"], [change.version, *document], pipeline)
            await pipeline.execute()  # It raises if Redis has refused any of them.

    async def reset(self, version: int) -> None:
        await self.redis.eval(RAISE_FLOOR, 1, FLOOR, version)
        cursor = None
        while cursor != 0:
            cursor, keys = await self.redis.scan(cursor or 0, match="order:*", count=1000, _type="hash")
            await self.redis.eval(REMOVE_OLDER, len(keys), *keys, version)


async def refill_after_a_loss(engine: Materializer, redis: Redis) -> None:
    """A reset comes before every fill, so a Redis with no floor has lost its data."""
    while True:
        await asyncio.sleep(2)
        try:
            if not await redis.exists(FLOOR):
                await engine.restart_delivery(DELIVERY)
        except (RedisError, MaterializerError) as error:
            logging.warning("cannot make sure that Redis has its data: %s", error)


async def main() -> None:
    engine = Materializer(Config.load(Path(__file__).with_name("materializer.toml")))
    url = os.environ.get("REDIS_URL", "redis://localhost")
    async with Redis.from_url(url, socket_timeout=10, socket_connect_timeout=10) as redis:
        cache = Cache(redis)
        await engine.apply(wait=False)
        async with (
            engine.running(),
            engine.delivering("order_documents", cache.store, name=DELIVERY, on_reset=cache.reset),
        ):
            await refill_after_a_loss(engine, redis)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    asyncio.run(main())
