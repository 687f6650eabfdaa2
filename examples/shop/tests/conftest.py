from pathlib import Path

import api
import httpx
import pytest
from app import from_environment


@pytest.fixture
async def seeded(materializer_server):
    await materializer_server.execute((Path(__file__).parents[1] / "seed.sql").read_text(encoding="utf-8"))


@pytest.fixture
async def client(seeded, tmp_path, monkeypatch):
    """A client of the app, which runs on the plugin's database and exports its orders to `tmp_path`."""
    monkeypatch.setattr(api, "PATIENCE", 120)  # A busy machine must not fail a test.
    monkeypatch.setenv("SHOP_EXPORTS", str(tmp_path))
    app = from_environment()  # The plugin has set MATERIALIZER_URL.
    async with app.router.lifespan_context(app) as state:  # httpx runs no lifespan.

        async def with_state(scope, receive, send):
            await app(scope | {"state": dict(state)}, receive, send)

        async with httpx.AsyncClient(transport=httpx.ASGITransport(with_state), base_url="http://shop") as client:
            yield client
