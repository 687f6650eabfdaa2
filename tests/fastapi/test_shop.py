"""The example shop, run as its page in the manual says, and a smaller app that starts as it does, in four workers."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from materializer.fastapi import http_replica
from materializer.testing import LocalServer
from tests.fastapi.browser import needs_browser, open_browser, process_group
from tests.fastapi.support import client
from tests.manual.pages import steps_of
from tests.world import until

ROOT = Path(__file__).parents[2]
SHOP = ROOT / "examples/shop"
MARKUP = "<img src=x onerror=\"document.title='run'\"> & '</td>"
ENTER = "\ue007"

pytestmark = pytest.mark.timeout(300)


def python(log, *arguments, **variables):
    """A process in the shop's folder."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment = own | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT}/tests/fastapi/startup"} | variables
    return process_group(log, sys.executable, *arguments, cwd=SHOP, env=environment)


@contextlib.asynccontextmanager
async def serving(folder, *arguments, workers=1, **variables):
    """Yields the URL of a program that runs uvicorn. Ctrl-C must then end it cleanly."""
    log = folder / "shop.log"
    async with python(log, *arguments, "--port", "0", **variables) as server:

        def started():
            text = log.read_text()
            assert "Traceback" not in text, text
            return text.count("startup complete") == workers and re.search(r"http://127.0.0.1:\d+", text)

        yield (await until(started, 200))[0]
        server.send_signal(signal.SIGINT)
        await server.wait()
        assert log.read_text().count("Application shutdown complete") == workers


def blocks_of(page, *languages):
    return [step.text for step in steps_of(ROOT / "docs/how-to" / page) if step.language in languages]


def test_the_tour_quotes_its_files():
    files = (SHOP / "views.sql").read_text() + (SHOP / "api.py").read_text()
    assert [block in files for block in blocks_of("marketplace.md", "sql", "python")] == [True, True]


async def test_its_own_tests_pass(tmp_path):
    log = tmp_path / "pytest.log"
    plugins = ["-p", "no:cacheprovider", "-p", "no:hypothesispytest", "-p", "no:xdist", "-p", "rare_barriers"]
    async with python(log, "-m", "pytest", *plugins, f"--basetemp={tmp_path / 'base'}") as tests:
        assert await tests.wait() == 0, log.read_text()


async def test_of_four_workers_one_runs_the_handler_and_all_are_ready_and_read_their_writes(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        database = await stack.enter_async_context(LocalServer())
        await database.execute("CREATE TABLE products (id Int64 NOT NULL, title Text, PRIMARY KEY (id))")
        await database.execute("INSERT INTO products (id, title) VALUES (1, 'Tea'u), (2, 'Mug'u)")
        flags = "--workers 4 --timeout-graceful-shutdown 1 --timeout-worker-healthcheck 120"
        command = ["-m", "uvicorn", "tests.fastapi.worker_app:app", *flags.split()]
        url = await stack.enter_async_context(serving(tmp_path, *command, workers=4, MATERIALIZER_URL=database.url))
        states, turn = {}, asyncio.Lock()

        async def visit():
            """A connection stays with its worker."""
            async with client(url) as http:
                if (pid := (await http.get("/worker")).json()) not in states:
                    states[pid] = None
                    probes = [(await http.get(f"/views/{path}")).status_code for path in ("health", "ready")]
                    here = (await http.get("/views/status")).json().get("views", {}).get("cards", {}).get("here")
                    async with turn:
                        await database.execute(f"UPDATE products SET title = 'Tea {pid}'u WHERE id = 1")
                        card = (await http.get("/products/1")).json()
                    assert (probes, card["title"]) == ([200, 200], f"Tea {pid}")
                    states[pid] = here
                    if here in (None, "starting") or (await http.get("/worker")).json() != pid:
                        del states[pid]

        async def all_seen():
            await asyncio.gather(*(visit() for _ in range(8)))
            return len(states) == 4

        await until(all_seen, 120)
        assert sorted(states.values()) == ["running", "standby", "standby", "standby"]
        http = await stack.enter_async_context(client(url))
        cards = await stack.enter_async_context(http_replica("/views/replicas/products", client=http))
        await cards.caught_up()
        products = await database.execute("SELECT id, title FROM products")
        assert {key: card["title"] for key, card in cards.items()} == {(row["id"],): row["title"] for row in products}


@needs_browser
async def test_the_page_shows_every_view_changing_by_keyboard_and_text_stays_text(tmp_path):
    async with open_browser(tmp_path) as browser, serving(tmp_path, "demo.py") as url, client(url) as elsewhere:

        async def shows(selector, *texts):
            script = f"return [...document.querySelectorAll({selector!r})].map(each => each.textContent)"

            async def matches():
                return await browser.run(script) == list(texts)

            await until(matches, 60)

        async def press(selector, keys=ENTER):
            await browser.act(selector, "value", text=keys)

        async def document_has(text):
            script = "return JSON.parse(document.querySelector('#document').textContent || '{}')"

            async def matches():
                order = await browser.run(script)
                return text in [order.get("customer"), order.get("status")]

            await until(matches, 60)

        narrow = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": False}
        await browser.call("goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=narrow)
        await browser.call("url", url=url)
        await shows("#state", "live")
        await shows("#orders .badge", "placed", "paid")

        # The manual's client of the library's own stream runs beside the page's.
        [follow] = blocks_of("fastapi.md", "js")
        noted = "class EventSource extends window.EventSource { constructor(url) { window.stream = super(url); } }"
        await browser.run(noted + follow + "follow('views/replicas/products', rows => { window.cards = rows; })")

        await press("#products [data-key='6'] .add")
        await press("#products [data-key='3'] .add")
        await press("#order")
        await shows("#orders strong", "2 items, €32.00", "3 items, €30.00", "3 items, €35.00")
        await shows("#sold-out strong", "Teapot", "Wall calendar")
        await press("#orders .pay")
        await shows("#revenue [data-text=revenue]", "€18.00", "€14.00", "€8.50", "€42.00", "€17.00", "€18.00")
        await shows("#latest [data-text=total]", "€32.00", "€50.50", "")
        await document_has("paid")
        await press("#sold-out .restock")
        await shows("#sold-out strong", "Wall calendar")

        await press("#products [data-key='6'] .rename")
        await browser.act("#name", "clear")
        await press("#name", MARKUP + ENTER)
        await shows("#sold-out strong", MARKUP)
        await press("#products [data-key='6'] [data-stars='4']")
        await shows("#products [data-key='6'] :is(h3, [data-text=rating])", MARKUP, "★ 4.0 from 1 review")

        await until(lambda: browser.run("return window.cards?.get('[6]').reviews === 1 && cards.size === 6"), 60)
        await browser.run("stream.close()")  # The server's shutdown would wait a minute for it.

        # What someone else does shows too, and leaves the focus where it was.
        await elsewhere.patch("/customers/1", json={"name": "<b>bold</b>"})
        await shows("#latest [data-text=customer]", "<b>bold</b>", "night_owl", "just_looking")
        await document_has("<b>bold</b>")
        older = (await elsewhere.get("/customers/1/orders")).json()[1]["id"]
        await elsewhere.post(f"/orders/{older}/cancel")
        await shows("#orders .badge", "paid", "cancelled", "paid")
        assert await browser.run(
            """return {
                title: document.title,
                markup: document.querySelectorAll('img, b').length,
                focus: document.activeElement.ariaLabel,
                problem: document.querySelector('#problem').textContent,
                fits: document.documentElement.scrollWidth <= document.documentElement.clientWidth,
                origins: [...new Set(performance.getEntriesByType('resource').map(each => new URL(each.name).origin))],
            }"""
        ) == {
            "title": "Marketplace",
            "markup": 0,
            "focus": f"Give {MARKUP} 4 stars",
            "problem": "",
            "fits": True,
            "origins": [url],
        }
    assert "Traceback" not in (tmp_path / "shop.log").read_text()  # Though the page's stream was open.
