"""`Project`: a user's migrations, views and settings on local servers, for one test."""

import asyncio
import contextlib
import functools
import inspect
import posixpath
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import anyio.to_thread
import attrs

from materializer.config import Config, definition_paths
from materializer.config.config import config_from_layer, file_layer, layer_of, with_layer
from materializer.config.connection import is_connection_key, same_database
from materializer.config.entries import Entry, by_setting, flatten
from materializer.database import open_database
from materializer.definitions.source import parse_file
from materializer.engine import Materializer
from materializer.errors import ConfigError, DatabaseError
from materializer.localdb.namespace import absolute
from materializer.planning.yql import quote
from materializer.testing.files import Paths
from materializer.testing.loading import load_migrations
from materializer.testing.offline_database import OfflineDatabase
from materializer.testing.offline_server import OfflineServer
from materializer.testing.server import LocalServer, ledger_of
from materializer.testing.tokens import name_of

Schema = Paths | Callable[[LocalServer], object]
"""Migrations, or a function that makes the tables."""

_URL = "ydb.url"
_ALTERED = re.compile(r"\bALTER\s+(TABLE|TOPIC)\s+(`[^`]+`|\w+)", re.IGNORECASE)
# A wait lasts until the next barrier. In a feed that has none it lasts the grace period, which must exceed the delay.
_CDC_DELAY = 0.002
_BARRIER_SECONDS = 0.05
_QUICK = {"job.grace.seconds": 0.1}


@attrs.frozen
class Project:
    """The servers of one test, and the configuration that names them.

    Attributes:
        servers: By the key that names each, such as `ydb.url` or `far.ydb.url`.
        destinations: Each view's DESTINATION.
    """

    config: Config
    servers: Mapping[str, LocalServer]
    destinations: Mapping[str, str | None]

    @property
    def server(self) -> LocalServer:
        return self.servers[_URL]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Materializer]:
        """An engine with filled views. It runs all handlers, since there are no other processes to share them."""
        async with Materializer(self.config.replace(settings={"job.handlers": None})).running() as engine:
            await engine.caught_up()
            yield engine

    async def rows(self, view: str) -> list[dict[str, Any]]:
        """The rows of a view's table, in the order of its key."""
        destination = self.destinations.get(view)
        server = self.servers[f"{destination.strip().lower()}.{_URL}"] if destination else self.server
        if (table := server.state.catalog.find(absolute(view))) is None:
            raise ConfigError(f"There is no table {view}")
        key = ", ".join(quote(table.columns[at].name) for at in table.key)
        return await server.execute(f"SELECT * FROM {quote(view)} ORDER BY {key}")


@contextlib.asynccontextmanager
async def local_project(
    file: Path, settings: Mapping[str, object] | Config, schema: Schema, set_variable: Callable[[str, str], object]
) -> AsyncIterator[Project]:
    """Starts a server for each database, and applies the migrations and the views.

    `settings` are laid over those of `file`, or used in its place if they are a `Config`. `set_variable` gets each
    environment variable from which a URL may be read, with the local URL, before any code of the user's runs.
    """
    layer = _layer(file, settings)
    urls = {_URL: Entry(_URL, None)} | {key: entry for key, entry in layer.items() if f".{key}".endswith(f".{_URL}")}
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(_without_stray_completions())
        servers: dict[str, LocalServer] = {}
        for key, entry in urls.items():
            same = next((server for other, server in servers.items() if _is_same(urls[other], entry)), None)
            servers[key] = same or await stack.enter_async_context(
                LocalServer(cdc_delay=_CDC_DELAY, barrier_interval=_BARRIER_SECONDS)
            )
        set_variable("MATERIALIZER_URL", servers[_URL].url)
        for key, entry in urls.items():
            if entry.key != key and (name := str(entry.value).strip()).isidentifier():
                set_variable(name, servers[key].url)
        # What is left out is never read, so its variables and files need not exist.
        local = {key: each for key, each in layer.items() if not (is_connection_key(key) or key.startswith("metrics."))}
        local |= {key: Entry(key, server.url) for key, server in servers.items()}
        config = (
            with_layer(settings, local) if isinstance(settings, Config) else config_from_layer(local, file, None, None)
        )
        await _migrate(servers[_URL], config, schema)
        engine = Materializer(config)
        await engine.setup()
        destinations = {name: view.destination for name, view in (await engine.parse()).views.items()}
        yield Project(config, servers, destinations)


@contextlib.contextmanager
def _without_stray_completions() -> Iterator[None]:
    """Keeps two harmless errors of gRPC from the running loop's handler, since anyio would fail the test for them.

    All loops of a process share gRPC's queue of finished calls. So this one may find a call of an earlier test, whose
    loop is closed, or find that another loop has emptied the queue.
    """
    loop = asyncio.get_running_loop()
    usual = loop.get_exception_handler()

    def handle(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        is_stray = isinstance(error, BlockingIOError) or str(error) == "Event loop is closed"
        if not (is_stray and "PollerCompletionQueue" in context["message"]):
            (usual or type(loop).default_exception_handler)(loop, context)

    loop.set_exception_handler(handle)
    try:
        yield
    finally:
        loop.set_exception_handler(usual)


def _layer(file: Path, settings: Mapping[str, object] | Config) -> dict[str, Entry]:
    quick = by_setting(flatten(_QUICK))
    if isinstance(settings, Config):
        return layer_of(settings) | quick
    if not isinstance(settings, Mapping):
        raise ConfigError(f"materializer_settings must give a dict of settings or a Config, not {settings!r}")
    return file_layer(file) | quick | by_setting(flatten(settings))


def _is_same(first: Entry, second: Entry) -> bool:
    """Whether two URL settings name one database, as far as that shows without reading a variable."""
    return first.value == second.value or same_database(str(first.value), str(second.value))


async def _migrate(server: LocalServer, config: Config, schema: Schema) -> None:
    if callable(schema):
        # A blocking tool such as Alembic would stop the loop that the server answers in.
        if inspect.isawaitable(result := await anyio.to_thread.run_sync(schema, server)):
            await result
    elif config.definitions_table:
        await server.migrate(schema)
    else:
        execute = functools.partial(_execute_among_views, server, config)
        await load_migrations(schema, execute, ledger_of(server), *definition_paths(config))


async def _execute_among_views(server: LocalServer, config: Config, yql: str) -> None:
    """Runs a migration's statement. One that alters a view's table or a feed was written after `setup` had made it."""
    try:
        await server.execute(yql)
    except DatabaseError:
        altered = _ALTERED.search(yql)
        if altered is None:
            raise
        path = absolute(name_of(altered[2]))
        async with open_database(config.connection) as db:
            offline = OfflineServer(OfflineDatabase(db, None), OfflineDatabase(db, None))
            table = posixpath.dirname(path) if altered[1].upper() == "TOPIC" else path
            await offline.set_up(offline.resources(config), await parse_file(config), table)
        await server.execute(yql)
