"""Two workers go through a rolling deploy under writes."""

import asyncio
import collections
import contextlib
import itertools
import os
import re
import sys
from pathlib import Path

import attrs
import pytest

from tests.fastapi.browser import process_group
from tests.fastapi.support import client
from tests.world import command, script, until

PLAIN = "SELECT o.id AS id, o.amount AS amount FROM orders AS o"
LABELLED = "SELECT o.id AS id, o.amount AS amount, {} AS label FROM orders AS o"
JOINED = (
    "SELECT o.id AS id, o.amount AS amount, c.name AS name FROM orders AS o JOIN customers AS c ON c.id = o.customer_id"
)
OLD = script(stays=PLAIN, changed=LABELLED.format("1"), dropped=PLAIN)
NEW = script(stays=PLAIN, changed=LABELLED.format("'one'u"), added=JOINED)


@attrs.define(eq=False)
class Worker:
    """A process behind the load balancer, with the views that its requests read."""

    http: object
    views: list
    life: contextlib.AsyncExitStack
    in_flight: int = 0


class Service:
    def __init__(self, world, folder, stack):
        self.world = world
        self.folder = folder
        self.stack = stack
        self.workers = []
        self.answers = collections.Counter()
        self.numbers = itertools.count(1)

    async def start(self, file, views):
        log = self.folder / f"worker{next(self.numbers)}.log"
        life = await self.stack.enter_async_context(contextlib.AsyncExitStack())
        env = os.environ | {"APP_YDB_URL": self.world.url, "APP_DEFINITIONS": str(self.folder / file)}
        uvicorn = (sys.executable, "-m", "uvicorn", "deployed_app:app", "--port", "0")
        process = await life.enter_async_context(process_group(log, *uvicorn, cwd=Path(__file__).parent, env=env))

        def address():
            assert process.returncode is None, log.read_text()
            return re.search(r"running on (http://127.0.0.1:\d+)", log.read_text())

        http = await life.enter_async_context(client((await until(address, 120))[1]))
        life.push_async_callback(process.wait)
        life.callback(process.terminate)
        self.workers.append(Worker(http, views, life))
        await self.until_all_have_answered()

    async def stop_oldest(self):
        worker = self.workers.pop(0)
        await until(lambda: not worker.in_flight, 90)
        await worker.life.aclose()
        await self.until_all_have_answered()

    async def until_all_have_answered(self):
        before = self.answers.copy()
        await until(lambda: all(self.answers[worker] > before[worker] for worker in self.workers), 90)

    async def write_for_ever(self, order):
        for amount in itertools.count():
            await until(lambda: self.workers, 120)
            worker = self.workers[(amount + order) % len(self.workers)]
            worker.in_flight += 1
            parameters = {"amount": amount, "views": ",".join(worker.views)}
            response = await worker.http.put(f"/orders/{order}", params=parameters, timeout=90)
            worker.in_flight -= 1
            assert (response.status_code, response.json()) == (200, {view: [amount] for view in worker.views})
            self.answers[worker] += 1
            await asyncio.sleep(0.05)  # The load is steady, and leaves the machine time for the rest.


@pytest.mark.timeout(400)
async def test_a_deploy_adds_changes_and_drops_a_view_and_no_request_to_one_that_stays_fails(world, tmp_path):
    await world.sql(
        "CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, amount Int64, PRIMARY KEY (id))",
        "CREATE TABLE customers (id Int64 NOT NULL, name Utf8, PRIMARY KEY (id))",
        "UPSERT INTO customers (id, name) VALUES (1, 'first'u)",
    )
    await world.fill("orders", 200, id="n", customer_id="1l", amount="n")
    (tmp_path / "old.sql").write_text(OLD)
    (tmp_path / "new.sql").write_text(NEW)
    staying = ["stays", "changed"]
    async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as group:
        service = Service(world, tmp_path, stack)
        writers = [group.create_task(service.write_for_ever(order)) for order in range(3)]
        await asyncio.gather(service.start("old.sql", staying), service.start("old.sql", staying))

        await service.start("new.sql", [*staying, "added"])
        await service.stop_oldest()
        # The view goes while an old worker still has it in its file.
        flags = ("--url", world.url, "--definitions", "new.sql")
        status, _, err = await command(tmp_path, "apply", "--prune", "--yes", *flags)
        assert status == 0, err
        await service.until_all_have_answered()
        await service.start("new.sql", [*staying, "added"])
        await service.stop_oldest()
        for writer in writers:
            writer.cancel()

    async with world.engine(NEW).running() as engine:
        await world.assert_converges(engine)
        assert [change.action for change in (await engine.plan()).changes] == ["nothing"] * 3
    tables = {entry.name for entry in (await world.driver.scheme_client.list_directory(world.database)).children}
    assert "dropped" not in tables
