"""`materializer demo`: a view kept up to date on the local server, before the user's eyes."""

import collections
import contextlib
import logging
import statistics
import time

import anyio
import click
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from materializer import Config, Materializer
from materializer.cli import shell
from materializer.cli.shell import execute, start_logging
from materializer.cli.shop import DEFINITIONS, VIEW_COLUMNS, Shop
from materializer.cli.tables import plain_table
from materializer.database import Key, open_database
from materializer.tasks import background

_TRADE_SECONDS = 0.03
_LOOK_SECONDS = 0.01


class _Display:
    """Delay is the time from an order's commit until a reader finds it in the view."""

    def __init__(self, shop: Shop) -> None:
        self._shop = shop
        self._written: collections.deque[tuple[int, float]] = collections.deque()
        self._delays: collections.deque[float] = collections.deque(maxlen=50)
        self._newest: list[Key] = []

    async def trade_until(self, deadline: float) -> None:
        while time.monotonic() < deadline:
            await self._shop.trade()
            self._written.append((self._shop.last_order, time.monotonic()))
            await anyio.sleep(_TRADE_SECONDS)

    async def look(self) -> None:
        while True:
            self._newest = await self._shop.view_rows("ORDER BY id DESC LIMIT 5")
            while self._newest and self._written and self._written[0][0] <= self._newest[0][0]:
                self._delays.append(time.monotonic() - self._written.popleft()[1])
            await anyio.sleep(_LOOK_SECONDS)

    async def show(self) -> None:
        console, start, before = Console(highlight=False), time.monotonic(), self._shop.changes
        with Live(console=console, auto_refresh=False) if console.is_terminal else contextlib.nullcontext() as live:
            while True:
                await anyio.sleep(0.2 if live else 0.9)
                rate = (self._shop.changes - before) / (time.monotonic() - start)
                delay = f"{statistics.median(self._delays) * 1000:.0f} ms" if self._delays else "unknown"
                line = f"{rate:.0f} changes/s, delay {delay}"
                if live:
                    table = plain_table(list(VIEW_COLUMNS), [list(row) for row in self._newest])
                    live.update(Group(Text(line, style="bold"), table), refresh=True)
                else:
                    click.echo(f"{line}, newest row {self._newest[0] if self._newest else None}")


async def _demo(seconds: float) -> int:
    from materializer.localdb import LocalServer  # Other commands should not pay for loading it.

    async with LocalServer() as server:
        config = Config(url=server.url, definitions=DEFINITIONS)
        async with open_database(config.connection) as db:
            shop, engine = Shop(db), Materializer(config)
            await shop.create()
            click.echo(f"A shop on a local server, {server.url}, with this view:\n{DEFINITIONS}")
            await engine.setup()
            async with engine.running():
                await engine.caught_up()
                display = _Display(shop)
                async with background(display.look, display.show):
                    await display.trade_until(time.monotonic() + seconds)
                await engine.caught_up()
                result, rows = await engine.verify("order_list"), await shop.view_rows()
    if not result.ok or set(rows) != shop.expected_view():
        click.echo(f"The view differs from its query in {len(set(rows) ^ shop.expected_view())} rows.")
        return 1
    click.echo(f"After {shop.changes:,} changes, the view equals its query: {len(rows):,} rows.")
    return 0


@click.command()
@click.option(
    "--seconds", type=shell.seconds, metavar="N", default=10, show_default=True, help="How long to keep writing."
)
def demo(seconds: float) -> None:
    """Watch a view follow a small shop, on a local server.

    The view joins three tables. The status is 1 if it differs from its query at the end.
    """
    start_logging(logging.WARNING)
    execute(lambda: _demo(seconds), daemon=True)


COMMANDS = (demo,)
