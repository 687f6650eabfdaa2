"""The command that shows two views being kept up to date on the local server: demo."""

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
from materializer.cli.demo_shop import DEFINITIONS, VIEW_COLUMNS, Shop
from materializer.cli.execution import execute, start_logging
from materializer.cli.formatting import plain_table
from materializer.cli.options import parse_seconds
from materializer.database import Key, open_database
from materializer.tasks import background

_WRITE_SECONDS = 0.03
_READ_SECONDS = 0.01
_REDRAW_SECONDS = 0.2
_LINE_SECONDS = 0.9


class _Display:
    """The display of the shop's rate of changes, the newest orders, their delay, and the best-selling products.

    Delay is the time from an order's commit until a reader finds it in `order_list`.
    """

    def __init__(self, shop: Shop) -> None:
        self._shop = shop
        self._awaited: collections.deque[tuple[int, float]] = collections.deque()  # Orders, with their commit times.
        self._delays: collections.deque[float] = collections.deque(maxlen=50)
        self._newest: list[Key] = []

    async def write_until(self, deadline: float) -> None:
        while time.monotonic() < deadline:
            await self._shop.trade()
            self._awaited.append((self._shop.last_order, time.monotonic()))
            await anyio.sleep(_WRITE_SECONDS)

    async def keep_reading(self) -> None:
        while True:
            self._newest = await self._shop.view_rows("order_list", "ORDER BY id DESC LIMIT 5")
            if self._newest:
                self._record_delays(newest_order=self._newest[0][0])
            await anyio.sleep(_READ_SECONDS)

    def _record_delays(self, newest_order: int) -> None:
        while self._awaited and self._awaited[0][0] <= newest_order:
            _, committed_at = self._awaited.popleft()
            self._delays.append(time.monotonic() - committed_at)

    async def keep_showing(self) -> None:
        console = Console(highlight=False)
        started_at = time.monotonic()
        changes_before = self._shop.changes
        with Live(console=console, auto_refresh=False) if console.is_terminal else contextlib.nullcontext() as live:
            while True:
                await anyio.sleep(_REDRAW_SECONDS if live else _LINE_SECONDS)
                rate = (self._shop.changes - changes_before) / (time.monotonic() - started_at)
                delay = f"{statistics.median(self._delays) * 1000:.0f} ms" if self._delays else "unknown"
                line = f"{rate:.0f} changes/s, delay {delay}"
                best = await self._shop.view_rows("product_sales", "ORDER BY revenue DESC LIMIT 5")
                if live:
                    orders = plain_table(VIEW_COLUMNS["order_list"], self._newest)
                    sales = plain_table(VIEW_COLUMNS["product_sales"], best)
                    live.update(Group(Text(line, style="bold"), orders, Text(), sales), refresh=True)
                else:
                    newest, best_seller = (rows[0] if rows else None for rows in (self._newest, best))
                    click.echo(f"{line}, newest row {newest}, best seller {best_seller}")


async def _demo(seconds: float) -> int:
    from materializer.localdb import LocalServer  # Other commands should not pay for loading it.

    async with LocalServer() as server:
        config = Config(url=server.url, definitions=DEFINITIONS)
        async with open_database(config.connection) as db:
            shop = Shop(db)
            engine = Materializer(config)
            await shop.create()
            click.echo(f"A shop on a local server, {server.url}, with these views:\n{DEFINITIONS}")
            await engine.setup()
            async with engine.running():
                await engine.caught_up()
                display = _Display(shop)
                async with background(display.keep_reading, display.keep_showing):
                    await display.write_until(time.monotonic() + seconds)
                await engine.caught_up()
                return await _compare(engine, shop)


async def _compare(engine: Materializer, shop: Shop) -> int:
    """Says whether the views are right, by `verify` and by the shop's own rows, and returns the exit status."""
    sizes = []
    for view, expected in (("order_list", shop.expected_orders()), ("product_sales", shop.expected_sales())):
        result = await engine.verify(view)
        rows = set(await shop.view_rows(view))
        if not result.ok or rows != expected:
            click.echo(f"The view {view} differs from its query in {len(rows ^ expected)} rows.")
            return 1
        sizes.append(f"{len(rows):,} rows in {view}")
    click.echo(f"After {shop.changes:,} changes, each view equals its query: {', '.join(sizes)}.")
    return 0


@click.command()
@click.option(
    "--seconds", type=parse_seconds, metavar="N", default=10, show_default=True, help="How long to keep writing."
)
def demo(seconds: float) -> None:
    """Watch two views follow a small shop, on a local server.

    One joins three tables, and the other adds up each product's sales. The status is 1 if either differs from its
    query at the end.
    """
    start_logging(logging.WARNING)
    execute(lambda: _demo(seconds), daemon=True)


COMMANDS = (demo,)
