"""The example shop, run as its page in the manual says."""

import asyncio
import contextlib
import importlib
import re
import sys
from pathlib import Path

import pytest

from materializer.fastapi import http_replica
from tests.fastapi.browser import needs_browser, open_browser, process_group
from tests.fastapi.support import client, serving
from tests.world import until

SHOP = Path(__file__).parents[2] / "examples/shop"
MARKUP = "<img src=x onerror=\"document.title='run'\"> & '</td>"

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
async def shop(world, monkeypatch):
    """The shop's database is set up, and its modules can be imported."""
    monkeypatch.setenv("SHOP_YDB_URL", world.url)
    monkeypatch.syspath_prepend(SHOP)
    await importlib.import_module("store").main()
    yield
    for name in ("store", "app"):
        sys.modules.pop(name, None)


@contextlib.asynccontextmanager
async def uvicorn_workers(folder, workers):
    log = folder / "shop.log"
    flags = f"--port 0 --workers {workers} --timeout-graceful-shutdown 1 --timeout-worker-healthcheck 120"
    async with process_group(log, sys.executable, "-m", "uvicorn", "app:app", *flags.split(), cwd=SHOP) as server:

        def started():
            text = log.read_text()
            assert "Traceback" not in text, text
            return text.count("startup complete") == workers and re.search(r"http://127.0.0.1:\d+", text)

        yield (await until(started, 150))[0]
        server.terminate()
        await server.wait()
        assert log.read_text().count("Application shutdown complete") == workers


async def test_of_four_workers_one_runs_the_handler_and_all_are_ready_and_read_their_writes(world, shop, tmp_path):
    async with uvicorn_workers(tmp_path, 4) as url, contextlib.AsyncExitStack() as stack:
        await world.engine((SHOP / "views.sql").read_text()).caught_up()
        states = {}

        async def visit():
            """A connection stays with its worker."""
            async with client(url) as http:
                if (pid := (await http.get("/worker")).json()) not in states:
                    states[pid] = None
                    probes = [(await http.get(f"/views/{path}")).status_code for path in ("health", "ready")]
                    here = (await http.get("/views/status")).json().get("views", {}).get("order_list", {}).get("here")
                    order = (await http.post("/orders", json={"customer_id": 1, "item": "tea"})).json()
                    assert (probes, order["customer"], order["status"]) == ([200, 200], "Customer 1", "new")
                    states[pid] = here
                    if here is None or (await http.get("/worker")).json() != pid:
                        del states[pid]

        async def all_seen():
            await asyncio.gather(*(visit() for _ in range(8)))
            return len(states) == 4

        await until(all_seen, 120)
        assert sorted(states.values()) == ["running", "standby", "standby", "standby"]
        http = await stack.enter_async_context(client(url))
        orders = await stack.enter_async_context(http_replica("/views/replicas/orders", client=http))
        await orders.caught_up()
        assert sorted(orders) == sorted(await world.rows("orders", "id"))


@needs_browser
async def test_the_page_shows_orders_changing_and_text_stays_text(world, shop, tmp_path):
    async with serving(importlib.import_module("app").app) as http, open_browser(tmp_path) as browser:

        async def shows(*rows):
            cells = "[...row.cells].slice(0, 3).map(cell => cell.textContent)"
            script = f"return [...document.querySelectorAll('tbody tr')].map(row => {cells})"

            async def matches():
                return await browser.run(script) == list(rows)

            await until(matches, 60)

        await browser.call("url", url=str(http.base_url))
        await until(lambda: browser.run("return document.querySelector('#state').textContent === 'live'"), 60)
        await browser.act("input", "value", text=MARKUP)
        await browser.act("form button", "click")
        await shows(["Customer 1", MARKUP, "new"])
        await world.sql("UPDATE customers SET name = '<b>bold</b>'u WHERE id = 1")
        await shows(["<b>bold</b>", MARKUP, "new"])
        assert await browser.run("return [document.title, document.querySelectorAll('img, b').length]") == ["Orders", 0]
        await browser.act("tbody button", "click")
        await shows(["<b>bold</b>", MARKUP, "shipped"])
        await browser.act("tbody button", "click")
        await shows()
