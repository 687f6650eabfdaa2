"""`DefinitionSource`: the user's definitions, from text, a file or the Java tool's table."""

import functools
from collections.abc import Collection

import anyio

from materializer.config import Config, definition_files
from materializer.database import Database
from materializer.definitions.statement_table import StatementTable
from materializer.errors import DefinitionError
from materializer.language import parse_files
from materializer.language.syntax import Definitions


class DefinitionSource:
    """The place that a configuration names for its definitions."""

    def __init__(self, config: Config, db: Database) -> None:
        self._config = config
        self._parse = functools.lru_cache(maxsize=1)(parse_files)  # A runner reads its definitions at most calls.
        self._table = StatementTable(db, config.definitions_table) if config.definitions_table else None

    @property
    def is_configured(self) -> bool:
        """False if the configuration names none, so that commands go by the stored definitions."""
        return self._config.has_definitions

    async def read(self, needed: Collection[str] | None = ()) -> Definitions:
        """The definitions, read afresh. In a table, a module with errors fails this only if it is `needed`.

        Modules are named after their handlers, and None stands for all.
        """
        if self._table:
            return await self._table.read(needed)
        return await anyio.to_thread.run_sync(lambda: self._parse(definition_files(self._config)))

    async def broken_modules(self) -> dict[str, DefinitionError]:
        """The modules that `read` leaves out, by name."""
        return await self._table.broken_modules() if self._table else {}


async def parse_file(config: Config) -> Definitions:
    # In a thread: the first parse builds the grammar's tables, which would stall the host's loop.
    return await anyio.to_thread.run_sync(lambda: parse_files(definition_files(config)))
