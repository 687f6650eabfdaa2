"""The release's examples and its README's program, run on today's code."""

import asyncio
import importlib
import shutil
import sys
from pathlib import Path

import pytest

from materializer.fastapi import http_replica
from tests.fastapi.support import serving
from tests.world import command

EXAMPLES = Path(__file__).with_name("examples")
DOCUMENTED_URL = "grpc://localhost:2136/local"


@pytest.fixture
async def examples(world, tmp_path):
    """A copy that names the test's database."""
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples")
    for name in "minimal/config.toml", "readme/app.py", "shop/store.py":
        (folder / name).write_text((folder / name).read_text().replace(DOCUMENTED_URL, world.url))
    return folder


async def python(folder, *arguments):
    child = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=folder, stdout=asyncio.subprocess.PIPE)
    printed, _ = await child.communicate()
    assert child.returncode == 0
    return printed.decode()


async def test_the_minimal_example(world, examples):
    folder = examples / "minimal"
    await python(folder, "yql.py", "schema.sql", "data.sql")
    assert await python(folder, "app.py") == "[('new', 11, 'Bo')]\n[('shipped', 11, 'Bo')]\n"
    status, out, err = await command(folder, "check", "-c", "config.toml")
    assert status == 0, out + err
    assert await world.differences((folder / "views.sql").read_text()) == {}


async def test_the_readme_program(world, examples):
    await python(examples / "minimal", "yql.py", "schema.sql", "data.sql")
    assert await python(examples / "readme", "app.py") == "2 rows, all right\n"
    assert await world.differences((examples / "readme/views.sql").read_text()) == {}


@pytest.fixture
async def shop(examples, monkeypatch):
    monkeypatch.delenv("SHOP_YDB_URL", raising=False)
    monkeypatch.syspath_prepend(examples / "shop")
    try:
        await importlib.import_module("store").main()
        yield importlib.import_module("app").app
    finally:
        for name in "store", "app":
            sys.modules.pop(name, None)


async def test_the_shop(world, shop):
    async with serving(shop) as http:
        order = (await http.post("/orders", json={"customer_id": 1, "item": "tea"})).json()
        assert (order["customer"], order["status"]) == ("Customer 1", "new")
        assert (await http.post(f"/orders/{order['id']}/ship")).json()["status"] == "shipped"
        async with http_replica("/views/replicas/orders", client=http) as orders:
            assert list(orders) == await world.rows("orders", "id")
        assert (await http.delete(f"/orders/{order['id']}")).status_code == 204
        assert (await http.get(f"/orders/{order['id']}")).status_code == 404
