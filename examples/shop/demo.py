"""Runs the marketplace with no database: on a local server in this process, whose data is gone when it ends."""

import argparse
import asyncio
import contextlib
import socket
import tempfile
from pathlib import Path

import uvicorn
from app import HERE, create_app

from materializer import Config
from materializer.testing import LocalServer


class Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.config.app.state.live.close()  # Uvicorn would wait for the streams of open pages.
        await super().shutdown(sockets)


async def main(port: int, exports: Path) -> None:
    async with LocalServer() as database:
        await database.migrate(HERE / "migrations")
        await database.execute((HERE / "seed.sql").read_text(encoding="utf-8"))
        print(f"The database is {database.url}, and orders are exported to {exports}", flush=True)
        app = create_app(Config.load(HERE / "materializer.toml").replace(url=database.url), exports)
        await Server(uvicorn.Config(app, port=port, access_log=False)).serve()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="that of the page; 0 takes a free one")
    port = parser.parse_args().port
    with tempfile.TemporaryDirectory(prefix="shop-") as folder, contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main(port, Path(folder)))
