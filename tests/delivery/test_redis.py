"""`examples/redis_cache` in two real processes, with a real Redis. `ROUNDS` and `SEED` give more rounds, and others."""

import asyncio
import contextlib
import json
import os
import random
import runpy
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
from redis.asyncio import Redis, RedisError

from materializer import RowChange
from materializer.store.deliveries import job_name
from tests.manual.pages import ROOT, steps_of
from tests.world import installed, spawned, until

EXAMPLE = Path(__file__).parents[2] / "examples/redis_cache"
ROUNDS = int(os.environ.get("ROUNDS", 4))
SEED = int(os.environ.get("SEED", 1))
VIEW = "order_documents"
ORDERS, PRODUCTS = 60, 20
PATIENCE = 90


class RedisServer:
    """A Redis with the example's settings, which comes back at the same port."""

    def __init__(self, stack, folder):
        self._stack = stack
        self._folder = folder
        self._program = installed("redis-server", "REQUIRE_REDIS")
        # A socket that is bound and does not listen keeps others off the port while Redis is down.
        holder = stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self._port = holder.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self._port}"
        self.client = Redis.from_url(self.url, decode_responses=True)
        stack.push_async_callback(self.client.aclose)

    async def start(self):
        async def answers():
            assert self._process.child.returncode is None, self._process.out + self._process.err
            with contextlib.suppress(RedisError):
                return await self.client.dbsize() >= 0

        self._folder.mkdir(exist_ok=True)
        started = spawned(self._folder, EXAMPLE / "redis.conf", "--port", self._port, program=[self._program])
        self._process = await self._stack.enter_async_context(started)
        await until(answers)

    async def kill(self, *, with_its_files=False):
        self._process.child.kill()
        await self._process.wait()
        if with_its_files:
            shutil.rmtree(self._folder)

    async def documents(self):
        keys = [key async for key in self.client.scan_iter("order:*", count=1000, _type="hash")]
        found = {int(key.removeprefix("order:")): await self.client.hget(key, "document") for key in keys}
        return {order: json.loads(text) for order, text in found.items() if text is not None}


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def redis(stack, tmp_path):
    server = RedisServer(stack, tmp_path / "redis")
    await server.start()
    return server


class Rounds:
    """In each round, one event befalls the example and one befalls Redis, side by side and under writes."""

    def __init__(self, world, stored, redis, stack, folder):
        self.world, self.stored, self.redis, self.stack, self.folder = world, stored, redis, stack, folder
        self.store = stored.connection.resources.store
        self.random = random.Random(SEED)
        self.processes = {}
        self.writes = 0

    async def begin(self):
        shutil.copytree(EXAMPLE, self.folder)
        settings = f'ydb.url = "{self.world.url}"\njob.input.file = "views.sql"\njob.coordination.timeout = 5\n'
        (self.folder / "materializer.toml").write_text(settings)
        await self.world.sql(*(EXAMPLE / "schema.sql").read_text().split(";")[:-1])
        await self.world.fill("products", PRODUCTS, id="n", title="'tea'u")
        await self.world.fill("orders", ORDERS, id="n", status="'new'u")
        await self.world.fill("lines", ORDERS, order_id="n", n="0", product_id=f"n % {PRODUCTS}", qty="1")
        await self.start_a_process()
        await self.start_a_process()
        await self.comes_to_equal()

    async def start_a_process(self):
        started = spawned(self.folder, "app.py", program=[sys.executable], env={"REDIS_URL": self.redis.url})
        process = await self.stack.enter_async_context(started)
        self.processes[process.child.pid] = process

    async def owner(self, but=None):
        """The id of the process that holds the delivery's lock, once that is a living one."""

        async def find():
            holder = await self.store.lock_holder(job_name("redis"))
            pid = holder and int(holder.split(":")[-2])
            return pid != but and pid in self.processes and pid

        return await until(find, PATIENCE)

    def dealt(self, *events):
        """First in the given order, in which no fill hides what a kill has lost, and then shuffled again and again."""
        yield from events
        while True:
            yield from self.random.sample(events, len(events))

    async def play(self, rounds):
        takeovers = [self.kill_the_owner, self.freeze_the_owner]
        ours = self.dealt(*takeovers, self.rebuild, self.some_writes, *takeovers, *takeovers)
        theirs = self.dealt(self.kill_redis, self.refuse_rows, self.refuse_rows, self.kill_redis_and_its_files)
        for number, *events in zip(range(rounds), ours, theirs, strict=False):
            print(f"seed {SEED}, round {number + 1}, after {self.writes} writes:", *(each.__name__ for each in events))
            is_over = asyncio.Event()
            async with asyncio.TaskGroup() as group:
                group.create_task(self.write(random.Random(self.random.random()), is_over))
                async with asyncio.TaskGroup() as befalling:
                    for event in events:
                        befalling.create_task(self.amid_writes(event, random.Random(self.random.random())))
                is_over.set()
            await self.comes_to_equal()

    async def write(self, chance, is_over):
        while not is_over.is_set():
            order, product, n = chance.randrange(ORDERS), chance.randrange(PRODUCTS), chance.randrange(3)
            self.writes += 1
            line = f"{order}, {n}, {product}, {self.writes}"
            weights = {
                f"UPSERT INTO orders (id, status) VALUES ({order}, 'état {self.writes}'u)": 3,
                f"DELETE FROM orders WHERE id = {order}": 2,
                f"UPSERT INTO lines (order_id, n, product_id, qty) VALUES ({line})": 4,
                f"DELETE FROM lines WHERE order_id = {order} AND n = {n}": 2,
                f"UPSERT INTO products (id, title) VALUES ({product}, 'tea {self.writes}'u)": 2,
                f"DELETE FROM products WHERE id = {product}": 1,
            }
            await self.world.sql(*chance.choices(list(weights), list(weights.values())))
            await asyncio.sleep(chance.uniform(0, 0.15))

    async def some_writes(self, chance):
        enough = self.writes + chance.randint(2, 8)
        await until(lambda: self.writes >= enough, PATIENCE)

    async def amid_writes(self, event, chance):
        await self.some_writes(chance)
        await event(chance)
        await self.some_writes(chance)

    async def kill_the_owner(self, chance):
        self.processes.pop(await self.owner()).child.kill()
        await self.start_a_process()
        await self.owner()

    async def freeze_the_owner(self, chance):
        frozen = await self.owner()
        os.kill(frozen, signal.SIGSTOP)
        await self.owner(but=frozen)
        await self.some_writes(chance)
        os.kill(frozen, signal.SIGCONT)

    async def rebuild(self, chance):
        engine = self.world.engine()
        assert (await engine.rebuild(VIEW)).phase == "done"
        await engine.drop_old_tables(VIEW)

    async def kill_redis(self, chance, with_its_files=False):
        await self.redis.kill(with_its_files=with_its_files)
        await self.some_writes(chance)
        await self.redis.start()

    async def kill_redis_and_its_files(self, chance):
        await self.kill_redis(chance, with_its_files=True)

    async def refuse_rows(self, chance):
        """The orders are beyond the writer's, so only a retry can bring them."""

        async def are_parked():
            return {(order,) for order in orders} <= await self.parked()

        orders = chance.sample(range(ORDERS, ORDERS + 5), 2)
        for order in orders:
            await self.redis.client.set(f"order:{order}", "no hash")
            await self.world.sql(f"UPSERT INTO orders (id, status) VALUES ({order}, 'refused {self.writes}'u)")
        await until(are_parked, PATIENCE)
        await self.some_writes(chance)
        await self.redis.client.delete(*(f"order:{order}" for order in orders))

    async def parked(self):
        table = self.stored.table
        return {each.key for each in await table.parked(await table.named("redis"), 1000)}

    async def view(self):
        rows = await self.world.sql(f"SELECT id, CAST(document AS Utf8) AS document FROM {VIEW}")
        return {row["id"]: json.loads(row["document"]) for row in rows}

    async def expected(self):
        titles = dict(await self.world.rows("products", "id, title"))
        orders = {
            order: {"status": status, "lines": []} for order, status in await self.world.rows("orders", "id, status")
        }
        for order, _, product, qty in sorted(await self.world.rows("lines", "order_id, n, product_id, qty")):
            if order in orders and product in titles:
                orders[order]["lines"].append({"qty": qty, "product": {"id": product, "title": titles[product]}})
        return orders

    async def comes_to_equal(self):
        """Redis and the view both hold just what the sources give, and nothing is parked."""

        async def is_equal():
            for process in self.processes.values():
                assert process.child.returncode is None, process.err
            return (
                await self.redis.documents() == expected and await self.view() == expected and not await self.parked()
            )

        expected = await self.expected()
        try:
            await until(is_equal, PATIENCE)
        except TimeoutError:
            assert await self.view() == expected
            assert (await self.redis.documents(), await self.parked()) == (expected, set())
            raise


@pytest.mark.timeout(120 + 60 * ROUNDS)
async def test_redis_ends_equal_to_the_view_after_each_round(world, stored, redis, stack, tmp_path):
    rounds = Rounds(world, stored, redis, stack, tmp_path / "example")
    await rounds.begin()
    await rounds.play(ROUNDS)
    assert len(await rounds.expected()) > 10
    assert [log.name for log in rounds.folder.glob("*.err") if "Traceback" in log.read_text()] == []


async def test_what_a_frozen_owner_sends_late_is_ignored(redis):
    def change(order, document, version):
        return RowChange((order,), document and {"document": f'"{document}"'}, 2**53 - 100 + version)

    cache = runpy.run_path(str(EXAMPLE / "app.py"))["Cache"](redis.client)
    await cache.store([change(1, "new", 2), change(2, None, 2), change(3, "old", 1)])
    await cache.store([change(1, "old", 1), change(1, None, 1), change(2, "old", 1), change(3, "new", 2)])
    assert await redis.documents() == {1: "new", 3: "new"}
    await cache.reset(change(0, None, 4).version)
    await cache.store([change(1, "newer", 5)])
    await cache.reset(change(0, None, 2).version)
    await cache.store([change(3, "old", 3)])
    assert await redis.documents() == {1: "newer"}


def test_the_manual_shows_the_receiver_that_is_tested_here():
    [step] = [step for step in steps_of(ROOT / "docs/how-to/deliveries.md") if step.remark.startswith("tested in")]
    assert step.text in (EXAMPLE / "app.py").read_text()
